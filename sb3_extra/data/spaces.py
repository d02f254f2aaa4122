"""Which spaces are supported, and the translation between an env's values and a network's."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extra.data.observations import WHOLE

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def space_parts(space: spaces.Space) -> dict[Any, spaces.Space]:
    """Return an observation space's parts, named as ``by_key`` names those of an observation."""
    return space.spaces if isinstance(space, spaces.Dict) else {WHOLE: space}


def check_spaces(algorithm: str, observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Raise a ``ValueError`` that names a space that ``algorithm`` cannot use."""
    if not isinstance(action_space, ARRAY_SPACES):
        names = ", ".join(kind.__name__ for kind in ARRAY_SPACES)
        raise ValueError(f"{algorithm} does not support {type(action_space).__name__} actions; it supports {names}")
    if isinstance(action_space, spaces.MultiDiscrete | spaces.MultiBinary) and (
        len(action_space.shape) != 1 or not isinstance(getattr(action_space, "n", 0), int)
    ):
        raise ValueError(f"{algorithm} does not support the multi-dimensional action space {action_space}; flatten it")
    if isinstance(action_space, spaces.Box):
        if not np.issubdtype(action_space.dtype, np.floating):  # type: ignore[arg-type]
            raise ValueError(f"{algorithm} does not support the integer actions of {action_space}; use MultiDiscrete")
        if not action_space.is_bounded():
            raise ValueError(f"{algorithm} does not support the unbounded action space {action_space}")
    for part in space_parts(observation_space).values():
        if not isinstance(part, ARRAY_SPACES) or (isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim != 1):
            raise ValueError(f"{algorithm} does not support {type(part).__name__} observations such as {part}")


def batch_size(space: spaces.Space, observations: Any) -> int:
    """The number of observations in one, or in a batch of them."""
    if isinstance(space, spaces.Dict):
        return max(batch_size(part, observations[key]) for key, part in space.spaces.items())
    return np.size(observations) // math.prod(space.shape or ())


def _start(space: spaces.Space) -> Any:
    """The ``start`` of a space, by key for a Dict, or None where it is zero throughout."""
    if isinstance(space, spaces.Dict):
        return {key: start for key, part in space.spaces.items() if (start := _start(part)) is not None} or None
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
        return space.start
    return None


class SpaceAdapter:
    """Translates between an env and a network, which counts from zero and knows no bounds."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._action_space = action_space
        self._action_shape = (-1, *(action_space.shape or ()))
        self._observation_start = _start(observation_space)
        self._action_start = _start(action_space)

    @property
    def has_offsets(self) -> bool:
        return self._observation_start is not None or self._action_start is not None

    def observations(self, observations: Any) -> Any:
        """Return the env's observations, counted from zero."""
        start = self._observation_start
        if start is None:
            return observations
        if isinstance(start, dict):
            return {key: value - start[key] if key in start else value for key, value in observations.items()}
        return observations - start

    def offset(self, actions: np.ndarray) -> np.ndarray:
        """Return actions that were counted from zero, counted from the space's ``start``."""
        return actions if self._action_start is None else actions + self._action_start

    def actions(self, actions: np.ndarray, squashed: bool = False) -> np.ndarray:
        """
        Return a batch of a network's actions as the env takes them, in a new array: an env may write into it.

        :param squashed: Whether Box actions lie in [-1, 1], and not in the space's bounds.
        """
        space = self._action_space
        actions = actions.reshape(self._action_shape)
        if not isinstance(space, spaces.Box):
            return self.offset(actions).astype(space.dtype)
        if squashed:
            actions = space.low + 0.5 * (actions + 1.0) * (space.high - space.low)
        return np.minimum(np.maximum(actions, space.low), space.high)
