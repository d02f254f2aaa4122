"""All that a policy is given."""

from collections.abc import Callable
from itertools import pairwise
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
    :param masks: Which actions are legal.
    :param state: A recurrent policy's memory before it sees the observation. It is zero where an episode ``starts``.
    :param sequences: The number of each row's sequence, over which the memory is run anew from its first row's
        ``state``. Without these, each row stands alone.
    :param features: The observations normalised and flattened, if the fast path has done that once for a whole update.
    """

    observations: Observations
    actions: Any = None
    masks: Any = None
    state: Any = None
    starts: Any = None
    sequences: Any = None
    features: Any = None

    @property
    def size(self) -> int:
        return count(self.observations)

    def take(self, rows: Rows) -> "Inputs":
        return Inputs(*[field if field is None else take(field, rows) for field in self])  # type: ignore[arg-type]

    def chunks(self, size: int) -> list[slice]:
        """Split the rows into consecutive pieces of about this size. Sequences, which must lie together, stay whole."""
        if self.sequences is None:
            return slices(self.size, size)
        firsts = np.flatnonzero(np.diff(self.sequences, prepend=-1, append=-1))
        cuts = np.unique(firsts[np.searchsorted(firsts, [*range(0, self.size, size), self.size])])
        return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]

    def shuffled_rows(self, rng: np.random.Generator) -> np.ndarray:
        if self.sequences is None:
            return rng.permutation(self.size)
        return np.argsort(rng.permutation(self.sequences.max() + 1)[self.sequences], kind="stable")

    def sampled_rows(self, factor: int, rng: np.random.Generator) -> np.ndarray:
        """One row, or sequence, in ``factor``. At random: a stride that divides the number of envs would miss some."""
        if self.sequences is None:
            return rng.permutation(self.size)[::factor]
        return np.flatnonzero(np.isin(self.sequences, rng.permutation(self.sequences.max() + 1)[::factor]))


def slices(n_rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def map_arrays(function: Callable[..., Any], *records: Any) -> Any:
    """Apply ``function`` to the matching arrays of records that are nested from named tuples, dicts and None."""
    if not isinstance(first := records[0], tuple):
        return None if first is None else map_observations(function, *records)
    return first._make(  # type: ignore[attr-defined]
        [
            None if each[0] is None else function(*each) if type(each[0]) is np.ndarray else map_arrays(function, *each)
            for each in zip(*records, strict=True)
        ]
    )


def arrays_in(record: Any) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    map_arrays(arrays.append, record)
    return arrays


def join(records: list[Record]) -> Record:
    return map_arrays(lambda *arrays: np.concatenate(arrays), *records)
