"""All that reaches into a VecEnv."""

from sb3_extra.vec_env._batched import BatchedVecEnv

__all__ = ["BatchedVecEnv"]
