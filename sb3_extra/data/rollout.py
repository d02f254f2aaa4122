"""A rollout as it is collected."""

from typing import Any, NamedTuple

import numpy as np

from sb3_extra.data.inputs import Inputs, join
from sb3_extra.data.observations import Observations, map_observations, widened


class Decision(NamedTuple):
    """
    A policy's answer to some inputs. Each field has a row per state, or is None.

    :param actions: Counted from zero and not yet clipped, as ``(rows, action dimensions)``.
    :param outputs: The parameters of the distributions that they were drawn from, if this package drew them.
    :param values: V, if the policy's own ``forward`` drew them.
    :param log_probs: Likewise.
    :param state: A recurrent policy's memory afterwards.
    """

    actions: np.ndarray
    outputs: Any = None
    values: Any = None
    log_probs: Any = None
    state: Any = None


class Ends(NamedTuple):
    """
    Where a rollout's returns go on as the critic's estimates.

    :param truncated: The steps, as ``(n_steps, n_envs)``, at which a time limit cut an episode short.
    :param finals: The true final state of each.
    :param final_values: V of those, as it is counted in the buffer's rewards.
    :param last: The states after the last step.
    :param last_values: V of those.
    :param dones: Whether that step ended an episode.
    """

    truncated: np.ndarray
    finals: Inputs
    final_values: np.ndarray
    last: Inputs
    last_values: np.ndarray
    dones: np.ndarray


def merge_leading(array: np.ndarray) -> np.ndarray:
    """View a ``(n_steps, n_envs, ...)`` array as ``(n_steps * n_envs, ...)``."""
    return array.reshape(-1, *array.shape[2:])


class Rollout:
    """
    The steps of one collection. Arrays are ``(n_steps, n_envs, ...)``, and rows are ordered by step and then by env.

    :param observations: The rollout buffer's arrays, which are written in place so that images are held once.
    :param rewards: Likewise, so that a callback can change an earlier step's.
    """

    #: Once finished: the rows' inputs and decisions, and the inputs after the last step.
    inputs: Inputs
    decisions: Decision
    last: Inputs
    #: Once finished: the true final state of each row that is ``truncated``.
    finals: Inputs

    def __init__(self, observations: Observations, rewards: np.ndarray, episode_starts: np.ndarray) -> None:
        self.observations, self.rewards = observations, rewards
        boundaries = np.zeros((len(rewards) + 1, len(episode_starts)), dtype=bool)
        boundaries[0] = episode_starts
        self.episode_starts, self.dones = boundaries[:-1], boundaries[1:]
        #: Where a time limit cut an episode short, so that it has a future value.
        self.truncated = np.zeros_like(self.dones)
        self._decisions: list[Decision] = []
        self._contexts: list[Inputs] = []
        self._finals: list[Inputs] = []

    def add_decision(self, inputs: Inputs, decision: Decision) -> None:
        self.observations = map_observations(self._write, self.observations, inputs.observations)
        if inputs.masks is not None or inputs.state is not None:
            self._contexts.append(inputs._replace(observations=None))  # type: ignore[arg-type]
            decision = decision._replace(state=None)  # the next inputs hold it
        self._decisions.append(decision)

    def _write(self, store: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new.dtype != store.dtype:  # ``VecNormalize`` gives floats, and leaves an integer space as it is
            store = widened(store, new.dtype)
        store[len(self._decisions)] = new.reshape(store.shape[1:])
        return store

    def add_truncations(self, step: int, envs: list[int], finals: Inputs) -> None:
        self.truncated[step, envs] = True
        self._finals.append(self._like_rows(finals))

    def _like_rows(self, inputs: Inputs) -> Inputs:
        def shaped(store: np.ndarray, new: np.ndarray) -> np.ndarray:
            return new.reshape(-1, *store.shape[2:]).astype(store.dtype)

        return inputs._replace(observations=map_observations(shaped, self.observations, inputs.observations))

    def finish(self, last: Inputs) -> None:
        self.decisions = join(self._decisions)
        observations = map_observations(merge_leading, self.observations)
        context = join(self._contexts) if self._contexts else Inputs(observations)
        self.inputs = context._replace(observations=observations, actions=self.decisions.actions)
        self.last = self._like_rows(last)
        self.finals = join(self._finals) if self._finals else self.last.take(slice(0))
        del self._decisions, self._contexts, self._finals
