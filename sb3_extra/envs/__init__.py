"""Importing this registers ``DeceptiveMaze-v0`` with Gymnasium."""

import gymnasium

from sb3_extra.envs._maze import DeceptiveMaze

__all__ = ["DeceptiveMaze"]

gymnasium.register("DeceptiveMaze-v0", entry_point="sb3_extra.envs:DeceptiveMaze")
