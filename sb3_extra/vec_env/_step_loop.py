"""Stepping a list of envs by the rules of SB3's VecEnvs, into arrays with a row for each."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Info = dict[str, Any]

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int32, np.int64, np.float32, np.float64})


class StepArrays(NamedTuple):
    """
    Where a step's results go.

    :param observations: By the keys of ``parts_of``.
    """

    observations: Mapping[Any, Any]
    rewards: np.ndarray
    dones: np.ndarray


def parts_of(space: spaces.Space) -> dict[Any, spaces.Space]:
    """Return a Dict's parts by key, a Tuple's by position, or any other space under the key None, as SB3 does."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {None: space}


def joined(space: spaces.Space, parts: dict[Any, np.ndarray]) -> Any:
    """Return a batch in the form in which ``DummyVecEnv`` gives it."""
    if None in parts:
        return parts[None]
    return tuple(parts.values()) if isinstance(space, spaces.Tuple) else OrderedDict(parts)


def write_observation(parts: Mapping[Any, Any], row: int, observation: Any) -> None:
    for key, part in parts.items():
        part[row] = observation if key is None else observation[key]


def step_envs(
    envs: Sequence[gym.Env], actions: Any, out: StepArrays, reset_ended: bool = True
) -> tuple[list[Info], dict[int, Info]]:
    """
    Step each env, and return the infos, and by row the infos of the resets.

    The values in an info may still be the env's own objects: pass them through ``detached``, or pickle them.

    :param reset_ended: Whether to reset an env whose episode ends, or else leave it at its final observation.
    """
    parts, rewards, dones = out
    whole = parts.get(None)
    infos, reset_infos = [], {}
    dones.fill(False)
    for row, env in enumerate(envs):
        observation, rewards[row], terminated, truncated, info = env.step(actions[row])
        info = {**info, "TimeLimit.truncated": truncated and not terminated}
        if terminated or truncated:
            dones[row] = True
            # Copied before the reset, which may write into the same arrays.
            info = deepcopy({**info, "terminal_observation": observation})
            if reset_ended:
                observation, reset_infos[row] = env.reset()
        if whole is None:
            write_observation(parts, row, observation)
        else:
            whole[row] = observation
        infos.append(info)
    return infos, reset_infos


def detached(infos: list[Info]) -> list[Info]:
    """Return ``step_envs``'s infos with no value that a later step could change. Most need no copy for that."""
    # One with a single entry has only "TimeLimit.truncated".
    return [
        info if len(info) == 1 or _IMMUTABLE.issuperset(map(type, info.values())) else deepcopy(info) for info in infos
    ]
