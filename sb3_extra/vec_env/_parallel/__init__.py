"""``ParallelVecEnv``. Its workers import only ``worker`` and what that needs, which is neither SB3 nor torch."""
