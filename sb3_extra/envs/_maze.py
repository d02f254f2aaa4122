"""A maze in which getting closer to the goal leads away from reaching it."""

import math
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

START = (-0.2, -0.1)
GOAL = (0.0, 0.55)
GOAL_RADIUS = 0.15
#: Left, bottom, right, top: a cup that is upside down over the start. Each is thicker than a step is long.
WALLS = ((-0.6, 0.25, 0.6, 0.4), (-0.6, -0.5, -0.45, 0.4), (0.45, -0.5, 0.6, 0.4))
STEP_LENGTH = 0.125
EPISODE_STEPS = 40

_PIXELS = 256
_AGENT_RADIUS = 0.04


def _is_free(x: float, y: float) -> bool:
    if not (-1 <= x <= 1 and -1 <= y <= 1):
        return False
    return not any(left < x < right and bottom < y < top for left, bottom, right, top in WALLS)


class DeceptiveMaze(gym.Env[np.ndarray, np.ndarray]):
    """
    A point in the square [-1, 1]² starts inside a cup whose closed end faces the goal.

    The observation is its position, and the action its velocity; it slides along walls. An episode is terminated at the
    goal, or truncated after 40 steps. Only its last step is rewarded, with minus the distance to the goal, and
    ``info["is_success"]`` says whether that was reached. Nothing is random.

    :param render_mode: None or "rgb_array".
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode={render_mode!r} is not allowed: it must be 'rgb_array' or None")
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._position = START
        self._n_steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._n_steps = START, 0
        return np.array(START, dtype=np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        velocity = np.ravel(action).tolist()
        if len(velocity) != 2 or any(map(math.isnan, velocity)):
            raise ValueError(f"the action must be two numbers, not {action!r}")
        dx, dy = (STEP_LENGTH * min(max(each, -1.0), 1.0) for each in velocity)
        x, y = self._position
        if _is_free(x + dx, y):
            x += dx
        if _is_free(x, y + dy):
            y += dy
        self._position = x, y
        self._n_steps += 1

        observation, distance = np.array(self._position, dtype=np.float32), math.dist(self._position, GOAL)
        reached = distance <= GOAL_RADIUS
        if reached or self._n_steps >= EPISODE_STEPS:
            return observation, -distance, reached, not reached, {"is_success": reached}
        return observation, 0.0, False, False, {}

    def render(self) -> Any:
        """Return the maze as an image: walls dark, the goal green, the agent red."""
        if self.render_mode is None:
            return None
        centres = (np.arange(_PIXELS) + 0.5) * 2 / _PIXELS - 1
        x, y = np.meshgrid(centres, centres[::-1])
        image = np.full((_PIXELS, _PIXELS, 3), 255, dtype=np.uint8)
        for left, bottom, right, top in WALLS:
            image[(left < x) & (x < right) & (bottom < y) & (y < top)] = 60, 60, 60
        image[np.hypot(x - GOAL[0], y - GOAL[1]) <= GOAL_RADIUS] = 150, 215, 150
        image[np.hypot(x - self._position[0], y - self._position[1]) <= _AGENT_RADIUS] = 210, 50, 50
        return image
