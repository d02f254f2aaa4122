"""A rollout as it is collected, and as an update reads it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_extra.data.observations import Observations, map_observations, take
from sb3_extra.networks.distributions import Distribution, Family
from sb3_extra.networks.linearization import chunks


class Rollout:
    """
    The steps of one collection, in ``(n_steps, n_envs, ...)`` arrays. Discrete values are counted from zero.

    Observations are written straight into the buffer's array, so that images are held once.
    """

    #: The actor's outputs, and the actions drawn from them, not yet clipped.
    parameters: np.ndarray
    actions: np.ndarray
    #: The observations after the last step.
    last_observations: Observations

    def __init__(self, buffer: RolloutBuffer, episode_starts: np.ndarray) -> None:
        self.observations: Observations = buffer.observations
        self.rewards = np.zeros((buffer.buffer_size, buffer.n_envs), dtype=np.float32)
        self._boundaries = np.zeros((buffer.buffer_size + 1, buffer.n_envs), dtype=bool)
        self._boundaries[0] = episode_starts
        self.episode_starts, self.dones = self._boundaries[:-1], self._boundaries[1:]
        #: The true final observation at each (step, env) where a time limit cut an episode short.
        self.truncations: dict[tuple[int, int], Any] = {}

    def add_decision(self, step: int, observations: Any, parameters: np.ndarray, actions: np.ndarray) -> None:
        if step == 0:
            self.parameters = np.empty((len(self.rewards), *parameters.shape), dtype=parameters.dtype)
            self.actions = np.empty((len(self.rewards), *actions.shape), dtype=actions.dtype)
        self.parameters[step] = parameters
        self.actions[step] = actions
        if isinstance(self.observations, dict):
            for key, array in self.observations.items():
                array[step] = observations[key].reshape(array.shape[1:])
        else:
            self.observations[step] = observations.reshape(self.observations.shape[1:])

    def write_to(self, buffer: RolloutBuffer, rewards: np.ndarray, values: np.ndarray, log_probs: np.ndarray) -> None:
        """Fill ``buffer`` as calling its ``add`` at each step would, and by doing so if a subclass overrides it."""
        if type(buffer).add in (RolloutBuffer.add, DictRolloutBuffer.add):
            buffer.actions[:] = self.actions
            buffer.rewards[:] = rewards
            buffer.episode_starts[:] = self.episode_starts
            buffer.values[:] = values
            buffer.log_probs[:] = log_probs
            buffer.pos, buffer.full = buffer.buffer_size, True
            return
        for step in range(buffer.buffer_size):
            observations: Any = take(self.observations, np.array(step))
            tensors = th.as_tensor(values[step]), th.as_tensor(log_probs[step])
            buffer.add(observations, self.actions[step], rewards[step], self.episode_starts[step], *tensors)


def time_limit_observations(dones: np.ndarray, infos: list[dict[str, Any]]) -> dict[int, Any]:
    """Return the true final observation of each env whose episode was just cut short, and so has a future value."""
    return {
        index: infos[index]["terminal_observation"]
        for index in np.flatnonzero(dones).tolist()
        if infos[index].get("TimeLimit.truncated", False) and infos[index].get("terminal_observation") is not None
    }


def merge_leading(array: np.ndarray) -> np.ndarray:
    """View a ``(n_steps, n_envs, ...)`` array as ``(n_steps * n_envs, ...)``."""
    return array.reshape(-1, *array.shape[2:])


class BufferRows(NamedTuple):
    observations: Observations
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    values: np.ndarray


def buffer_rows(buffer: RolloutBuffer, family: Family) -> BufferRows:
    """Return a full buffer's contents with one row per transition, ordered by step and then by env."""

    def rows(array: np.ndarray) -> np.ndarray:
        if buffer.generator_ready:  # a call to the buffer's ``get`` has reordered it by env
            array = array.reshape(buffer.n_envs, buffer.buffer_size, *array.shape[1:]).swapaxes(0, 1)
        return merge_leading(array)

    scalars = (rows(each).ravel() for each in (buffer.log_probs, buffer.advantages, buffer.returns, buffer.values))
    actions: np.ndarray = rows(buffer.actions).astype(family.action_dtype, copy=False)
    return BufferRows(map_observations(rows, buffer.observations), actions, *scalars)


@dataclass
class Batch:
    """Transitions for an update. ``old`` is the distribution that chose each action."""

    observations: Observations
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    values: np.ndarray
    old: Distribution

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return Batch(
            take(self.observations, rows),
            self.actions[rows],
            self.log_probs[rows],
            self.advantages[rows],
            self.returns[rows],
            self.values[rows],
            self.old[rows],
        )


def minibatches(batch: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """One epoch of shuffled minibatches. The last may be smaller."""
    order = rng.permutation(len(batch))
    # Gathering several minibatches at once and slicing them is faster. Gathering all would hold images twice.
    for block in chunks(len(batch), size * max(1, 512 // size)):
        gathered = batch[order[block]]
        for rows in chunks(len(gathered), size):
            yield gathered[rows]


def standardize(advantages: np.ndarray) -> np.ndarray:
    """Shift and scale to mean 0 and sample standard deviation 1, as SB3 does. A single value is left alone."""
    size = len(advantages)
    if size < 2:
        return advantages
    centred = advantages - float(np.add.reduce(advantages)) / size
    return centred / ((float(centred.dot(centred)) / (size - 1)) ** 0.5 + 1e-8)
