"""RL Zoo's experiment manager, in three layers: envs, runs that survive a stop, and our own algorithms."""
