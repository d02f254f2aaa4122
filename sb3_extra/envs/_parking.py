"""A car that must stop on a target, with actions in which each choice has an amount of its own."""

import cmath
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DRIVE, TURN, BRAKE = range(3)
TARGET_RADIUS = 0.1
EPISODE_STEPS = 100

_ACCELERATION, _DECELERATION, _TOP_SPEED = 0.02, 0.04, 0.1
_LARGEST_TURN = math.pi / 3
_STEP_COST = 0.005
_FARTHEST = 3.0


class Parking(gym.Env[np.ndarray, dict[str, Any]]):
    """
    A car stands at a distance of 0.5 to 1.5 from a target, and faces in any direction. It must stop within 0.1 of it.

    At each step the car does one thing, which the action's "choice" names:

    - 0 speeds it up by "throttle", in [0, 1].
    - 1 turns it by "steering", in [-1, 1], times 60 degrees.
    - 2 slows it down by "brake", in [0, 1].

    The observation is its speed, the distance to the target, and the cosine and sine of the target's bearing. A step
    pays the distance gained, less a small cost. Stopping on the target pays 1 more, ends the episode, and sets
    ``info["is_success"]``. Driving farther than 3 away ends it too, and it is truncated after 100 steps.
    """

    def __init__(self) -> None:
        low, high = np.float32([0, 0, -1, -1]), np.float32([_TOP_SPEED, _FARTHEST + _TOP_SPEED, 1, 1])  # type: ignore[arg-type]
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Dict(
            choice=spaces.Discrete(3),
            throttle=spaces.Box(0, 1, (1,)),
            steering=spaces.Box(-1, 1, (1,)),
            brake=spaces.Box(0, 1, (1,)),
        )
        #: Where the target lies as seen from the car, which faces along the real axis.
        self._target = 1 + 0j
        self._speed, self._n_steps = 0.0, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._target = cmath.rect(self.np_random.uniform(0.5, 1.5), self.np_random.uniform(-math.pi, math.pi))
        self._speed, self._n_steps = 0.0, 0
        return self._observation(), {}

    def step(self, action: dict[str, Any]) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action["choice"] == DRIVE:
            self._speed = min(self._speed + _ACCELERATION * float(action["throttle"][0]), _TOP_SPEED)
        elif action["choice"] == TURN:
            self._target *= cmath.rect(1, -_LARGEST_TURN * float(action["steering"][0]))
        else:
            self._speed = max(self._speed - _DECELERATION * float(action["brake"][0]), 0.0)
        distance_before = abs(self._target)
        self._target -= self._speed
        self._n_steps += 1

        distance = abs(self._target)
        is_parked = distance <= TARGET_RADIUS and self._speed == 0
        reward = distance_before - distance - _STEP_COST + float(is_parked)
        terminated, truncated = is_parked or distance > _FARTHEST, self._n_steps >= EPISODE_STEPS
        info = {"is_success": is_parked} if terminated or truncated else {}
        return self._observation(), reward, terminated, truncated, info

    def _observation(self) -> np.ndarray:
        distance, bearing = cmath.polar(self._target)
        return np.array([self._speed, distance, math.cos(bearing), math.sin(bearing)], dtype=np.float32)

    def get_snapshot(self) -> tuple[complex, float, int]:
        return self._target, self._speed, self._n_steps

    def restore_snapshot(self, snapshot: tuple[complex, float, int]) -> None:
        self._target, self._speed, self._n_steps = snapshot
