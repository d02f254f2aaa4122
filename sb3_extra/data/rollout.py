"""The record of a rollout."""

from typing import Any, NamedTuple

import numpy as np

from sb3_extra.data.inputs import Inputs, join
from sb3_extra.data.observations import Observations, map_observations, widened


class Decision(NamedTuple):
    """
    A policy's answer to some inputs. Each field has a row per state, or is None.

    :param actions: Counted from zero and not yet clipped, as ``(rows, action dimensions)``.
    :param outputs: The parameters of the distributions that the actions were drawn from, if this package drew them.
    :param values: V, if the policy's own ``forward`` drew the actions.
    :param log_probs: log π of the actions, likewise.
    :param state: A recurrent policy's memory afterwards.
    """

    actions: np.ndarray
    outputs: np.ndarray = None  # type: ignore[assignment]
    values: np.ndarray | None = None
    log_probs: np.ndarray = None  # type: ignore[assignment]
    state: np.ndarray | None = None


def merge_leading(array: np.ndarray) -> np.ndarray:
    """View a ``(n_steps, n_envs, ...)`` array as ``(n_steps * n_envs, ...)``."""
    return array.reshape(-1, *array.shape[2:])


class Rollout:
    """
    All that an update needs beyond SB3's rollout buffer: masks, LSTM states, the behaviour policy and final states.

    Arrays are ``(n_steps, n_envs, ...)``. The rows of ``Inputs`` and ``Decision`` are ordered by step and then by env.

    :param observations: The rollout buffer's arrays, which are written in place so that images are held once.
    :param length: The number of steps that each env will take.
    :param episode_starts: In which envs the first step starts an episode.
    :param family: The kind of distribution that the decisions' ``outputs`` describe.
    """

    #: Once finished: the inputs and the decision of every row.
    inputs: Inputs
    decisions: Decision
    #: Once finished: the true final state of each row that is ``truncated``.
    finals: Inputs
    #: Once finished: the states after the last step, and their values.
    last: Inputs
    last_values: np.ndarray

    def __init__(self, observations: Observations, length: int, episode_starts: np.ndarray, family: object) -> None:
        self.observations, self.family = observations, family
        #: The steps that have been taken so far.
        self.n_steps = 0
        boundaries = np.zeros((length + 1, len(episode_starts)), dtype=bool)
        boundaries[0] = episode_starts
        self.episode_starts, self.dones = boundaries[:-1], boundaries[1:]
        #: Where a time limit cut an episode short, so that it has a future value.
        self.truncated = np.zeros_like(self.dones)
        #: As the env and the callbacks gave them: not scaled, and without that future value.
        self.rewards = np.zeros(self.dones.shape, dtype=np.float32)
        #: V of the final state where an episode is ``truncated``, and zero elsewhere.
        self.final_values = np.zeros_like(self.rewards)
        #: Whether the policy is still the one that acted. An update ends that, and so do the first statistics.
        self.is_fresh = True
        #: Whether the observations' statistics were empty until this rollout was added to them.
        self.gave_first_statistics = False
        #: What an algorithm has derived from the rollout for its update.
        self.extra: Any = None
        self._decisions: list[Decision] = []
        self._masks_and_states: list[Inputs] = []
        self._finals: dict[int, Inputs] = {}

    def add_decision(self, inputs: Inputs, decision: Decision) -> None:
        """Begin a step."""
        self.observations = map_observations(self._write, self.observations, inputs.observations)
        if inputs.masks is not None or inputs.state is not None:
            self._masks_and_states.append(inputs._replace(observations=None))  # type: ignore[arg-type]
            decision = decision._replace(state=None)  # the next inputs hold it
        self._decisions.append(decision)

    def _write(self, store: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new.dtype != store.dtype:  # a wrapper may give floats, and leave an integer space as it is
            store = widened(store, new.dtype)
        store[self.n_steps] = new.reshape(store.shape[1:])
        return store

    def add_ends(self, dones: np.ndarray, truncations: tuple[list[int], Inputs] | None) -> None:
        """End a step. ``truncations`` are the envs that reached a time limit, and their final states."""
        self.dones[self.n_steps] = dones
        if truncations is not None:
            envs, finals = truncations
            self.truncated[self.n_steps, envs] = True
            self._finals[self.n_steps] = self._like_rows(finals)
        self.n_steps += 1

    def _like_rows(self, inputs: Inputs) -> Inputs:
        def shaped(store: np.ndarray, new: np.ndarray) -> np.ndarray:
            return new.reshape(-1, *store.shape[2:]).astype(store.dtype)

        return inputs._replace(observations=map_observations(shaped, self.observations, inputs.observations))

    def rows_since(self, start: int) -> tuple[Inputs, Decision, Inputs]:
        """Return the inputs, the decisions and the final states of the steps from ``start`` on."""
        if start == 0 and hasattr(self, "last"):
            return self.inputs, self.decisions, self.finals
        steps = slice(start, self.n_steps)
        decisions = join(self._decisions[steps])
        observations = map_observations(lambda array: merge_leading(array[steps]), self.observations)
        inputs = join(self._masks_and_states[steps]) if self._masks_and_states else Inputs(observations)
        inputs = inputs._replace(observations=observations, actions=decisions.actions)
        finals = [self._finals[step] for step in range(start, self.n_steps) if step in self._finals]
        return inputs, decisions, join(finals) if finals else inputs._replace(actions=None).take(slice(0))

    def finish(self, last: Inputs) -> None:
        self.inputs, self.decisions, self.finals = self.rows_since(0)
        self.last = self._like_rows(last)

    def release_steps(self) -> None:
        """Free the single steps, once their rows are all that is needed."""
        self._decisions, self._masks_and_states, self._finals = [], [], {}
