"""A rollout as an update reads it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_extra.data.inputs import Inputs, Rows, slices
from sb3_extra.data.sequences import numbered


@dataclass
class Batch:
    """
    Transitions, one row each.

    :param inputs: The states, and the actions taken there.
    :param log_probs: log π_old of those actions.
    :param values: V_old.
    :param old: The distributions π_old, for an algorithm that measures a KL from them.
    """

    inputs: Inputs
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    values: np.ndarray
    old: Any = None

    def __len__(self) -> int:
        return len(self.returns)

    def __getitem__(self, rows: Rows) -> "Batch":
        old = None if self.old is None else self.old[rows]
        inputs, log_probs = self.inputs.take(rows), self.log_probs[rows]
        return Batch(inputs, log_probs, self.advantages[rows], self.returns[rows], self.values[rows], old)


def in_sequences(batch: Batch, n_envs: int, longest: int | None) -> Batch:
    """Reorder a rollout by env and then by step, and cut it into sequences that cross no episode's start."""
    batch = batch[np.arange(len(batch)).reshape(-1, n_envs).T.ravel()]
    restarts = batch.inputs.starts | (np.arange(len(batch)) % (len(batch) // n_envs) == 0)
    batch.inputs = batch.inputs._replace(sequences=numbered(restarts, longest))
    return batch


def minibatches(batch: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """One epoch of shuffled minibatches. The last may be smaller."""
    order = batch.inputs.shuffled_rows(rng)
    # Gathering several minibatches at once and slicing them is faster. Gathering all would hold images twice.
    for block in slices(len(batch), size * max(1, 512 // size)):
        gathered = batch[order[block]]
        for rows in slices(len(gathered), size):
            yield gathered[rows]


def standardize(advantages: np.ndarray) -> np.ndarray:
    """Shift and scale to mean 0 and sample standard deviation 1, as SB3 does. A single value is left alone."""
    size = len(advantages)
    if size < 2:
        return advantages
    centred = advantages - float(np.add.reduce(advantages)) / size
    deviation = (float(centred.dot(centred)) / (size - 1)) ** 0.5
    # After an overflow, dividing by infinity would give zeros, which look like an update with nothing to learn.
    return centred / (deviation + 1e-8 if deviation < math.inf else math.nan)
