"""Batches of observations: an array, or a dict of arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Observations: TypeAlias = np.ndarray | dict[str, np.ndarray]


def map_observations(function: Callable[..., np.ndarray], *observations: Any) -> Observations:
    """Apply ``function`` to arrays, or key by key to dicts of arrays."""
    if isinstance(observations[0], dict):
        return {key: function(*(each[key] for each in observations)) for key in observations[0]}
    return function(*observations)


def take(observations: Observations, rows: slice | np.ndarray) -> Observations:
    if isinstance(observations, dict):
        return map_observations(lambda array: array[rows], observations)
    # ``take`` is several times faster than indexing by an array.
    return observations[rows] if isinstance(rows, slice) else observations.take(rows, axis=0)


def count(observations: Observations) -> int:
    return len(next(iter(observations.values())) if isinstance(observations, dict) else observations)


def stack(observations: list[Any]) -> Observations:
    return map_observations(lambda *arrays: np.stack(arrays), *observations)
