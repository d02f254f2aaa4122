"""Segments of experience, in the form that collection, replay and the update share."""

from typing import NamedTuple

import numpy as np

from sb3_extra.common.rollout import Rollout
from sb3_extra.data.observations import Observations, map_observations, stack, take


class Transitions(NamedTuple):
    """
    Segments laid end to end, one row per transition. A row's successor is the next row, unless it ends there.

    :param actions: As drawn, not clipped, and counted from zero.
    :param behaviour: The parameters of the distribution μ that each action was drawn from.
    :param terminated: Where the episode terminated, so that there is no successor.
    :param cut: Where a time limit or the segment's end came first, so that the successor is in ``finals``.
    :param finals: One observation for each row that is cut, in their order.
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    behaviour: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    finals: Observations

    @property
    def continues(self) -> np.ndarray:
        return ~(self.terminated | self.cut)

    def states(self) -> Observations:
        """Every observation whose value is needed: the rows', then the final ones."""
        return map_observations(lambda *parts: np.concatenate(parts), self.observations, self.finals)

    def next_values(self, values: np.ndarray) -> np.ndarray:
        """Return V of each row's successor, or zero where it has none, given V of ``states()``."""
        size = len(self.rewards)
        following = np.zeros(size, dtype=values.dtype)
        following[:-1] = values[1:size]
        following[self.cut] = values[size:]
        following[self.terminated] = 0
        return following


def by_env(array: np.ndarray) -> np.ndarray:
    """Copy a ``(n_steps, n_envs, ...)`` array into rows, env after env."""
    return array.swapaxes(0, 1).copy().reshape(-1, *array.shape[2:])


def segments_of(rollout: Rollout) -> Transitions:
    """Return a rollout as one segment per env."""
    n_steps, n_envs = rollout.dones.shape
    last = {(n_steps - 1, env): take(rollout.last_observations, np.array(env)) for env in range(n_envs)}
    successors = {place: final for place, final in last.items() if not rollout.dones[place]} | rollout.truncations
    cut = np.zeros_like(rollout.dones)
    for place in successors:
        cut[place] = True

    observations = map_observations(by_env, rollout.observations)
    finals = take(observations, slice(0))
    if successors:
        ordered = stack([successors[place] for place in sorted(successors, key=lambda place: place[::-1])])
        finals = map_observations(
            lambda rows, new: new.reshape(-1, *rows.shape[1:]).astype(rows.dtype, copy=False), observations, ordered
        )
    arrays = rollout.actions, rollout.rewards, rollout.parameters, rollout.dones & ~cut, cut
    actions, rewards, behaviour, terminated, cut = map(by_env, arrays)
    return Transitions(observations, actions, rewards, behaviour, terminated, cut, finals)
