"""SB3's preprocessing and flattening of observations that hold no image."""

from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces


@cache
def _one_hot_columns(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each column of joined one-hot codes: the part of the observation that it reads, and the value it marks."""
    return np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])


def features(space: spaces.Space, observations: Any) -> np.ndarray:
    """Return a batch of observations, counted from zero, as an MLP's float32 input."""
    if type(space) is spaces.Box and observations.ndim == 2:  # the usual case, at every env step
        return observations.astype(np.float32, copy=False)
    if isinstance(space, spaces.Dict):
        return np.concatenate([features(part, observations[key]) for key, part in space.spaces.items()], axis=1)
    rows = observations.reshape(len(observations), -1)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        parts, values = _one_hot_columns(tuple(space.nvec.tolist()) if space.shape else (space.n,))  # type: ignore[union-attr]
        codes = rows.take(parts, axis=1) == values
        if np.count_nonzero(codes) != rows.size:
            raise ValueError(f"an observation is not in {space}")
        rows = codes
    return rows.astype(np.float32, copy=False)
