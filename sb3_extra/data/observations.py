"""Batches of observations: an array, or a dict of arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Observations: TypeAlias = np.ndarray | dict[str, np.ndarray]

#: The key of an observation that is no dict, where parts are named by their keys.
WHOLE = ""


def by_key(observations: Any) -> dict[Any, Any]:
    """Return a dict as it is, and anything else under the key ``WHOLE``."""
    return observations if isinstance(observations, dict) else {WHOLE: observations}


def with_parts(observations: Observations, parts: Any) -> Observations:
    """Return ``observations`` with some parts replaced, which are named as ``by_key`` names them."""
    return {**observations, **parts} if isinstance(observations, dict) else parts.get(WHOLE, observations)


def map_observations(function: Callable[..., np.ndarray], *observations: Any) -> Observations:
    """Apply ``function`` to arrays, or key by key to dicts of arrays."""
    if isinstance(observations[0], dict):
        return {key: function(*(each[key] for each in observations)) for key in observations[0]}
    return function(*observations)


def take(observations: Observations, rows: slice | np.ndarray) -> Observations:
    if isinstance(observations, dict):
        return {key: array[rows] for key, array in observations.items()}
    # ``take`` is several times faster than indexing by an array.
    return observations[rows] if isinstance(rows, slice) else observations.take(rows, axis=0)


def count(observations: Observations) -> int:
    return len(next(iter(observations.values())) if isinstance(observations, dict) else observations)


def stack(observations: list[Any]) -> Observations:
    return map_observations(lambda *arrays: np.stack(arrays), *observations)


def widened(store: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return ``store``, or a copy of it in a type in which values of ``dtype`` stay the same to a network."""
    if np.can_cast(dtype, store.dtype) or np.can_cast(np.float32, store.dtype):
        return store
    return store.astype(np.float32 if dtype.kind == "f" else np.promote_types(dtype, store.dtype))
