"""``sb3-extra compare``: train a matrix of runs, score them, and report."""
