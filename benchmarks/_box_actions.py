"""The usual way to give SB3 an action with parts: one Box, with an argmax for the choice."""

from typing import Any

import gymnasium as gym
import numpy as np


class BoxWithArgmax(gym.ActionWrapper):
    """For ``Parking-v0``: three scores for the choice, and then the three amounts, all in [-1, 1]."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = gym.spaces.Box(-1, 1, (6,), np.float32)

    def action(self, action: np.ndarray) -> dict[str, Any]:
        halves = (action + 1) / 2
        return {"choice": action[:3].argmax(), "throttle": halves[3:4], "steering": action[4:5], "brake": halves[5:6]}
