"""An env whose task depends on globals and class attributes, and that imports no torch."""

import os
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from tests.vec_env import tunable_prices


@dataclass
class Weather:
    wind: float = 0.0


class Config:
    def __init__(self):
        self.level = 0


def dense():
    return 0


def sparse():
    return 8


GRAVITY, WEATHER, MAP, REWARD = 1.0, Weather(), np.zeros(5), dense
CONFIG = Config()
GENERATOR = np.random.default_rng()
connected = False
_n_open = 0


class Base(gym.Env):
    drag = 0

    class Terrain:
        slope = 0


class Tunable(Base):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    mass = 1.0

    def __init__(self):
        global connected, _n_open
        _n_open += 1
        if not connected:
            os.environ["TUNABLE_PID"], connected = str(os.getpid()), True
        self.weight = GRAVITY * self.mass

    def bonus(self):
        return 0

    def task(self):
        return self.weight, WEATHER.wind, MAP.sum(), tunable_prices.PRICES["fuel"], self.bonus()

    def rules(self):
        return REWARD(), self.drag, self.Terrain.slope, CONFIG.level

    def n_open(self):
        return _n_open

    def close(self):
        global _n_open
        _n_open -= 1

    def own_parts(self):
        return GENERATOR.random(), os.environ["TUNABLE_PID"] == str(os.getpid())
