"""Which spaces are supported, and the translation between an env's values and a network's."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extra.data.actions import ActionLayout, leaves, subspaces
from sb3_extra.data.observations import WHOLE

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def space_parts(space: spaces.Space) -> dict[Any, spaces.Space]:
    """Return an observation space's parts, named as ``by_key`` names those of an observation."""
    return space.spaces if isinstance(space, spaces.Dict) else {WHOLE: space}


def _check_action_leaf(algorithm: str, space: spaces.Space) -> None:
    if not isinstance(space, ARRAY_SPACES):
        names = ", ".join(kind.__name__ for kind in ARRAY_SPACES)
        raise ValueError(
            f"{algorithm} does not support {type(space).__name__} actions; it supports {names}, and Tuples and Dicts "
            "of those"
        )
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary) and (
        len(space.shape) != 1 or not isinstance(getattr(space, "n", 0), int)
    ):
        raise ValueError(f"{algorithm} does not support the multi-dimensional action space {space}; flatten it")
    if isinstance(space, spaces.Box):
        if not np.issubdtype(space.dtype, np.floating):  # type: ignore[arg-type]
            raise ValueError(f"{algorithm} does not support the integer actions of {space}; use MultiDiscrete")
        if not space.is_bounded():
            raise ValueError(f"{algorithm} does not support the unbounded action space {space}")


def check_spaces(algorithm: str, observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Raise a ``ValueError`` that names a space that ``algorithm`` cannot use."""
    action_leaves = [leaf for _, leaf in leaves(action_space)]
    if not action_leaves:
        raise ValueError(f"{algorithm} does not support the empty action space {action_space}")
    for leaf in action_leaves:
        _check_action_leaf(algorithm, leaf)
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
    """Translates between an env and a network, which counts from zero and knows neither bounds nor parts."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._action_space = action_space
        self._action_shape = (-1, *(action_space.shape or ()))
        self._observation_start = _start(observation_space)
        self._parts = None if subspaces(action_space) is None else ActionLayout(action_space)
        self._action_start = None if self._parts else _start(action_space)

    @property
    def is_needed(self) -> bool:
        """Whether the spaces have a ``start`` or parts, which SB3's policies know nothing of."""
        return any(each is not None for each in (self._observation_start, self._action_start, self._parts))

    def observations(self, observations: Any) -> Any:
        """Return the env's observations, counted from zero."""
        start = self._observation_start
        if start is None:
            return observations
        if isinstance(start, dict):
            return {key: value - start[key] if key in start else value for key, value in observations.items()}
        return observations - start

    def predicted(self, actions: np.ndarray) -> Any:
        """Return the flat action or actions of SB3's ``predict`` as the env takes them."""
        if self._parts is not None:
            return self._parts.unflatten(actions) if actions.ndim == 2 else self._parts.unflatten(actions[None])[0]
        return actions if self._action_start is None else actions + self._action_start

    def flat_rows(self, actions: Any) -> np.ndarray:
        """Undo ``predicted``, and return a row for each action."""
        if self._parts is not None:
            batch = actions if isinstance(actions, np.ndarray) else [actions]
            return np.stack([self._parts.flatten(action) for action in batch])
        counted = actions if self._action_start is None else actions - self._action_start
        return np.reshape(counted, (-1, math.prod(self._action_shape[1:])))

    def actions(self, actions: np.ndarray, squashed: bool = False) -> np.ndarray:
        """
        Return a batch of a network's actions as the env takes them, in a new array: an env may write into it.

        :param squashed: Whether Box actions lie in [-1, 1], and not in the space's bounds.
        """
        if self._parts is not None:
            return self._parts.unflatten(self._parts.unsquashed(actions) if squashed else actions)
        space = self._action_space
        actions = actions.reshape(self._action_shape)
        if not isinstance(space, spaces.Box):
            return self.predicted(actions).astype(space.dtype)
        if squashed:
            actions = space.low + 0.5 * (actions + 1.0) * (space.high - space.low)
        return np.minimum(np.maximum(actions, space.low), space.high)
