"""``DummyVecEnv`` deep-copies its observations and infos at every step, which costs as much as a small env does."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_extra.vec_env._resets import vec_layers

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int32, np.int64, np.float32, np.float64})


class _Observations(OrderedDict[Any, np.ndarray]):
    def __deepcopy__(self, memo: dict[int, Any]) -> OrderedDict[Any, np.ndarray]:
        return OrderedDict([(key, array.__deepcopy__(memo)) for key, array in self.items()])


class _Infos(list[Any]):
    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        return [
            info.copy()
            if type(info) is dict and _IMMUTABLE.issuperset(map(type, info.values()))
            else deepcopy(info, memo)
            for info in self
        ]


@contextmanager
def quick_copies(env: VecEnv) -> Iterator[None]:
    """Within the block, a ``DummyVecEnv`` under ``env`` gives the same copies by a shorter way."""
    base = vec_layers(env)[-1]
    if type(base) is not DummyVecEnv:
        yield
        return
    base.buf_obs, base.buf_infos = _Observations(base.buf_obs), _Infos(base.buf_infos)
    try:
        yield
    finally:
        base.buf_obs, base.buf_infos = OrderedDict(base.buf_obs), list(base.buf_infos)
