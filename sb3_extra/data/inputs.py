"""All that a policy is given."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sb3_extra.data.observations import Observations, count, map_observations, take

Rows: TypeAlias = slice | np.ndarray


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
        return Inputs(*[field if field is None else take(field, rows) for field in self])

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


def map_inputs(function: Any, *inputs: Inputs) -> Inputs:
    """Apply ``function`` to each array of the fields that are present."""
    fields = zip(*inputs, strict=True)
    return Inputs._make(None if each[0] is None else map_observations(function, *each) for each in fields)


def join(inputs: list[Inputs]) -> Inputs:
    return map_inputs(lambda *arrays: np.concatenate(arrays), *inputs)
