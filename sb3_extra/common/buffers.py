"""SB3's rollout buffer, through which a rollout passes so that callbacks and subclasses can change it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_extra.data.batch import Batch
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import map_observations, take
from sb3_extra.data.rollout import Rollout, merge_leading
from sb3_extra.networks.customisation import overridden
from sb3_extra.networks.tensors import to_numpy


def fill(buffer: RolloutBuffer, rollout: Rollout, rewards: np.ndarray, values: np.ndarray, log_probs: Any) -> None:
    """Fill ``buffer`` as calling its ``add`` at each step would, and by doing so if a subclass overrides it."""
    actions = rollout.decisions.actions.reshape(*rewards.shape, -1)
    values, log_probs = values.reshape(rewards.shape), log_probs.reshape(rewards.shape)
    buffer.observations = rollout.observations  # type: ignore[assignment]
    if not np.array_equal(actions.astype(buffer.actions.dtype), actions):
        buffer.actions = buffer.actions.astype(actions.dtype)
    if type(buffer).add in (RolloutBuffer.add, DictRolloutBuffer.add):
        buffer.actions[:] = actions
        buffer.rewards[:] = rewards
        buffer.episode_starts[:] = rollout.episode_starts
        buffer.values[:] = values
        buffer.log_probs[:] = log_probs
        buffer.pos, buffer.full = buffer.buffer_size, True
        return
    buffer.pos = 0
    for step in range(buffer.buffer_size):
        observations: Any = take(rollout.observations, np.array(step))
        tensors = th.as_tensor(values[step]), th.as_tensor(log_probs[step])
        buffer.add(observations, actions[step], rewards[step], rollout.episode_starts[step], *tensors)


def compute_advantages(buffer: RolloutBuffer, last_values: np.ndarray, dones: np.ndarray) -> None:
    """Do as the buffer's ``compute_returns_and_advantage``, to the bit, and call that if it is not SB3's."""
    if estimates_itself(buffer):
        buffer.compute_returns_and_advantage(last_values=th.as_tensor(last_values), dones=dones)
        return
    goes_on = 1.0 - np.vstack([buffer.episode_starts[1:], dones.astype(np.float32)])
    errors = buffer.rewards + buffer.gamma * np.vstack([buffer.values[1:], last_values]) * goes_on - buffer.values
    later: Any = 0
    for step, decay in zip(
        range(len(errors) - 1, -1, -1), buffer.gamma * buffer.gae_lambda * goes_on[::-1], strict=True
    ):
        buffer.advantages[step] = later = errors[step] + decay * later
    buffer.returns = buffer.advantages + buffer.values


def contents(buffer: RolloutBuffer, action_dtype: type) -> Batch:
    """Return a full buffer's transitions, ordered by step and then by env unless it ``samples_itself``."""
    if samples_itself(buffer):
        return next(samples(buffer, None, action_dtype))

    def rows(array: np.ndarray) -> np.ndarray:
        if buffer.generator_ready:  # a call to the buffer's ``get`` has reordered it by env
            array = array.reshape(buffer.n_envs, buffer.buffer_size, *array.shape[1:]).swapaxes(0, 1)
        return merge_leading(array)

    scalars = (rows(each).ravel() for each in (buffer.log_probs, buffer.advantages, buffer.returns, buffer.values))
    actions: np.ndarray = rows(buffer.actions).astype(action_dtype, copy=False)
    return Batch(Inputs(map_observations(rows, buffer.observations), actions), *scalars)


def estimates_itself(buffer: RolloutBuffer) -> str | None:
    """Name the method by which a subclass computes advantages its own way, if it has one."""
    return overridden(buffer, ["compute_returns_and_advantage"])


def samples_itself(buffer: RolloutBuffer) -> str | None:
    """Name the method by which a subclass chooses or changes what an update sees, if it has one."""
    return overridden(buffer, ("get", "_get_samples"))


def samples(buffer: RolloutBuffer, size: int | None, action_dtype: type) -> Iterator[Batch]:
    """Yield what the buffer's ``get`` does."""
    for each in buffer.get(size):
        inputs = Inputs(map_observations(to_numpy, each.observations), to_numpy(each.actions).astype(action_dtype))
        yield Batch(inputs, *map(to_numpy, (each.old_log_prob, each.advantages, each.returns, each.old_values)))
