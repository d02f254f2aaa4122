"""Importing this registers ``DeceptiveMaze-v0`` and ``Parking-v0`` with Gymnasium."""

import gymnasium

from sb3_extra.envs._maze import DeceptiveMaze
from sb3_extra.envs._parking import Parking

__all__ = ["DeceptiveMaze", "Parking"]

gymnasium.register("DeceptiveMaze-v0", entry_point="sb3_extra.envs:DeceptiveMaze")
gymnasium.register("Parking-v0", entry_point="sb3_extra.envs:Parking")
