"""All that reaches into a VecEnv."""
