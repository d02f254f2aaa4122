"""``compare`` and ``tune``: train many runs, each in a process of its own, score them, and report."""
