"""Segments of experience, in the form that collection, replay and the update share."""

from typing import NamedTuple

import numpy as np

from sb3_extra.data.inputs import Inputs, join, map_arrays
from sb3_extra.data.rollout import Rollout
from sb3_extra.data.sequences import numbered


class Transitions(NamedTuple):
    """
    Segments laid end to end, one row per transition. A row's successor is the next row, unless it ends there.

    :param inputs: The states, and the actions as they were drawn there.
    :param behaviour: The parameters of the distribution μ that each action was drawn from.
    :param terminated: Where the episode terminated, so that there is no successor.
    :param cut: Where a time limit or the segment's end came first, so that the successor is in ``finals``.
    :param finals: One state for each row that is cut, in their order.
    :param as_seen: Where the reward was changed after ``VecNormalize``, and so cannot be normalised anew.
    """

    inputs: Inputs
    rewards: np.ndarray
    behaviour: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    finals: Inputs
    as_seen: np.ndarray

    @property
    def continues(self) -> np.ndarray:
        return ~(self.terminated | self.cut)

    def states(self) -> Inputs:
        """Every state whose value is needed: the rows', then the final ones."""
        return join([self.inputs._replace(actions=None), self.finals])

    def in_sequences(self, longest: int | None) -> "Transitions":
        """Have a recurrent policy run over each segment anew, and on into the final state that follows it."""
        if self.inputs.state is None:
            return self
        numbers = numbered(np.roll(~self.continues, 1), longest)
        inputs, finals = self.inputs._replace(sequences=numbers), self.finals._replace(sequences=numbers[self.cut])
        return self._replace(inputs=inputs, finals=finals)

    def without_last_steps(self, dropped: np.ndarray) -> "Transitions":
        """Leave out some rows that are ``cut``. The row before each then bootstraps from the state that it led to."""
        size, kept = len(self.rewards), np.flatnonzero(~dropped)
        cut = (self.cut & ~dropped) | (self.continues & np.roll(dropped, -1))
        successors = np.where(self.cut, size + np.cumsum(self.cut) - 1, np.arange(size) + 1)
        rows = map_arrays(lambda array: array[kept], self._replace(cut=cut, finals=None))  # type: ignore[arg-type]
        return rows._replace(finals=self.states().take(successors[cut]))

    def next_values(self, values: np.ndarray) -> np.ndarray:
        """Return V of each row's successor, or zero where it has none, given V of ``states()``."""
        size = len(self.rewards)
        following = np.zeros(size, dtype=values.dtype)
        following[:-1] = values[1:size]
        following[self.cut] = values[size:]
        following[self.terminated] = 0
        return following


def segments_of(rollout: Rollout, as_seen: np.ndarray | None = None) -> Transitions:
    """Return a rollout as one segment per env."""
    rows = np.arange(rollout.dones.size).reshape(rollout.dones.shape)
    order, goes_on = rows.T.ravel(), np.flatnonzero(~rollout.dones[-1])
    # Where each row's successor is, among the final states followed by the last ones; or -1.
    successors = np.full(rows.shape, -1)
    successors[rollout.truncated] = np.arange(rollout.finals.size)
    successors[-1, goes_on] = rollout.finals.size + goes_on
    cut = successors.T.ravel() >= 0
    return Transitions(
        rollout.inputs.take(order),
        rollout.rewards.T.flatten(),
        rollout.decisions.outputs.take(order, axis=0),
        rollout.dones.T.ravel() & ~cut,
        cut,
        join([rollout.finals, rollout.last]).take(successors.T.ravel()[cut]),
        np.zeros_like(cut) if as_seen is None else as_seen.T.ravel(),
    )
