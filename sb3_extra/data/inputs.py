"""All that a policy is given."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from sb3_extra.data.observations import Observations, count, map_observations, take

Rows: TypeAlias = slice | np.ndarray
Record = TypeVar("Record", bound=tuple)


class Inputs(NamedTuple):
    """
    What a policy needs to act in some states, or to judge actions there. Each field has a row per state, or is None.

    :param observations: Counted from zero, where they are discrete.
    :param actions: The actions to judge, as ``(rows, action dimensions)``.
    """

    observations: Observations
    actions: Any = None

    @property
    def size(self) -> int:
        return count(self.observations)

    def take(self, rows: Rows) -> "Inputs":
        return Inputs._make([field if field is None else take(field, rows) for field in self])

    def chunks(self, size: int) -> list[slice]:
        """Split the rows into consecutive pieces."""
        return slices(self.size, size)

    def shuffled_rows(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self.size)

    def sampled_rows(self, factor: int, rng: np.random.Generator) -> np.ndarray:
        """One row in ``factor``. At random: a stride that divides the number of envs would see some envs only."""
        return self.shuffled_rows(rng)[::factor]


def slices(n_rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def map_arrays(function: Callable[..., Any], *records: Any) -> Any:
    """Apply ``function`` to the matching arrays of records that are nested from named tuples, dicts and None."""
    if isinstance(first := records[0], tuple):
        return first._make([map_arrays(function, *each) for each in zip(*records, strict=True)])  # type: ignore[attr-defined]
    return None if first is None else map_observations(function, *records)


def arrays_in(record: Any) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    map_arrays(arrays.append, record)
    return arrays


def join(records: list[Record]) -> Record:
    return map_arrays(lambda *arrays: np.concatenate(arrays), *records)
