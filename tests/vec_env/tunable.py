"""An env whose task depends on globals and class attributes, and that imports no torch."""

import os
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from tests.vec_env import tunable_prices


@dataclass
class Weather:
    wind: float = 0.0


GRAVITY, WEATHER, MAP = 1.0, Weather(), np.zeros(3)
GENERATOR = np.random.default_rng()
connected = False


class Tunable(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    mass = 1.0

    def __init__(self):
        global connected
        if not connected:
            os.environ["TUNABLE_PID"], connected = str(os.getpid()), True
        self.weight = GRAVITY * self.mass

    def bonus(self):
        return 0

    def task(self):
        return self.weight, WEATHER.wind, MAP.sum(), tunable_prices.PRICES["fuel"], self.bonus()

    def own_parts(self):
        return GENERATOR.random(), os.environ["TUNABLE_PID"] == str(os.getpid())
