"""SB3's rollout buffer, through which a rollout passes so that callbacks and subclasses can read and change it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_extra.data.batch import Batch
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.normalization import RewardScaler
from sb3_extra.data.observations import by_key, map_observations, with_parts
from sb3_extra.data.rollout import Decision, Rollout, merge_leading
from sb3_extra.data.spaces import space_parts
from sb3_extra.networks.customisation import overridden
from sb3_extra.networks.tensors import to_numpy

_STOCK_BUFFERS = ("stable_baselines3.", "sb3_contrib.common.maskable.buffers", __name__)


class MaskedBuffer(MaskableRolloutBuffer):
    """
    sb3-contrib's buffer, whose samples carry ``action_masks``, for any action space.

    :param n_mask_entries: The size of a mask.
    """

    def __init__(self, *args: Any, n_mask_entries: int, **kwargs: Any) -> None:
        self.mask_dims = n_mask_entries
        super().__init__(*args, **kwargs)

    def reset(self) -> None:
        self.action_masks = np.ones((self.buffer_size, self.n_envs, self.mask_dims), dtype=np.float32)
        super(MaskableRolloutBuffer, self).reset()

    def add(self, *args: Any, action_masks: np.ndarray | None = None, **kwargs: Any) -> None:
        super().add(*args, action_masks=_required(action_masks), **kwargs)


class MaskedDictBuffer(MaskableDictRolloutBuffer):
    """The same for Dict observations."""

    def __init__(self, *args: Any, n_mask_entries: int, **kwargs: Any) -> None:
        self.mask_dims = n_mask_entries
        super().__init__(*args, **kwargs)

    def reset(self) -> None:
        self.action_masks = np.ones((self.buffer_size, self.n_envs, self.mask_dims), dtype=np.float32)
        super(MaskableDictRolloutBuffer, self).reset()

    def add(self, *args: Any, action_masks: np.ndarray | None = None, **kwargs: Any) -> None:
        super().add(*args, action_masks=_required(action_masks), **kwargs)


def _required(action_masks: np.ndarray | None) -> np.ndarray:
    if action_masks is None:
        raise ValueError(
            "collect_rollouts added a step without action_masks. Give the masks to the policy and to the buffer's add, "
            "as MaskablePPO does, or pass use_masking=False"
        )
    return action_masks


#: What stands in for each of SB3's and sb3-contrib's buffers in a model with masks.
WITH_MASKS: dict[type, type[RolloutBuffer]] = {
    **dict.fromkeys([RolloutBuffer, MaskableRolloutBuffer], MaskedBuffer),
    **dict.fromkeys([DictRolloutBuffer, MaskableDictRolloutBuffer], MaskedDictBuffer),
}


def needs_replacing(buffer: RolloutBuffer, use_masking: bool) -> bool:
    """Tell whether masks were turned on or off since ``buffer`` was made."""
    return type(buffer) in (WITH_MASKS if use_masking else WITH_MASKS.values())


class BufferWriter:
    """
    Fills a rollout buffer as SB3's loop does, but only when someone is about to look.

    Computing the values of a whole rollout at once is much faster than computing them step by step. So a step writes
    only its observations and rewards, and ``catch_up`` writes the rest. A subclass's own ``add`` is called at each
    step.

    :param state_values: Gives V for a batch of states.
    :param log_probs: Gives log π of the actions in a batch of decisions.
    :param scaler: Scales the rewards, under ``norm_reward``.
    """

    def __init__(
        self,
        buffer: RolloutBuffer,
        rollout: Rollout,
        state_values: Callable[[Inputs], np.ndarray],
        log_probs: Callable[[Decision], np.ndarray],
        gamma: float,
        scaler: RewardScaler | None,
    ) -> None:
        self._buffer, self._rollout, self._gamma, self._scaler = buffer, rollout, gamma, scaler
        self._state_values, self._log_probs = state_values, log_probs
        self._has_own_add = overridden(buffer, ["add"], _STOCK_BUFFERS) is not None
        self._n_written = 0

    def add_rewards(self, rewards: np.ndarray) -> None:
        """Enter the step that the rollout has just ended."""
        self._buffer.rewards[self._rollout.n_steps - 1] = rewards
        if self._has_own_add:
            self.catch_up()
        else:
            self._buffer.pos = self._rollout.n_steps

    def catch_up(self) -> RolloutBuffer:
        """Write all that is missing of the steps taken so far, and return the buffer."""
        buffer, rollout = self._buffer, self._rollout
        steps, self._n_written = slice(self._n_written, rollout.n_steps), rollout.n_steps
        if steps.start == steps.stop:
            return buffer
        inputs, decisions, finals = rollout.rows_since(steps.start)
        rewards = self._rewards(steps, finals)
        values = self._state_values(inputs) if decisions.values is None else decisions.values
        values, log_probs = values.reshape(rewards.shape), self._log_probs(decisions).reshape(rewards.shape)
        actions = decisions.actions.reshape(*rewards.shape, -1)
        masks = inputs.masks if carries_masks(buffer) else None

        buffer.observations = rollout.observations  # type: ignore[assignment]
        if not np.array_equal(actions.astype(buffer.actions.dtype), actions):
            buffer.actions = buffer.actions.astype(actions.dtype)
        if self._has_own_add:
            self._call_add(steps.start, actions[0], rewards[0], values[0], log_probs[0], masks)
            return buffer
        buffer.actions[steps], buffer.rewards[steps] = actions, rewards
        buffer.values[steps], buffer.log_probs[steps] = values, log_probs
        buffer.episode_starts[steps] = rollout.episode_starts[steps]
        if masks is not None:
            buffer.action_masks[steps] = masks.reshape(*rewards.shape, -1)  # type: ignore[attr-defined]
        buffer.full = steps.stop == buffer.buffer_size
        return buffer

    def _rewards(self, steps: slice, finals: Inputs) -> np.ndarray:
        """Return the steps' rewards, scaled, and with the value that a time limit has cut off."""
        rollout = self._rollout
        rewards = rollout.rewards[steps]
        rewards[:] = self._buffer.rewards[steps]
        if self._scaler is not None:
            rewards = self._scaler.scale_steps(rewards, rollout.episode_starts[steps], self._gamma)
        if finals.size:
            rollout.final_values[steps][rollout.truncated[steps]] = self._state_values(finals)
        return rewards + self._gamma * rollout.final_values[steps]

    def _call_add(
        self,
        step: int,
        actions: np.ndarray,
        rewards: np.ndarray,
        values: np.ndarray,
        log_probs: np.ndarray,
        masks: np.ndarray | None,
    ) -> None:
        """Call ``add`` with the shapes and types that SB3 and sb3-contrib give it."""
        buffer, stored = self._buffer, by_key(self._rollout.observations)
        parts = space_parts(buffer.observation_space)
        shaped = {key: stored[key][step].reshape(buffer.n_envs, *part.shape).copy() for key, part in parts.items()}  # type: ignore[misc]
        if not isinstance(buffer.action_space, spaces.Discrete):
            actions = actions.reshape(buffer.n_envs, *buffer.action_space.shape)  # type: ignore[misc]
        buffer.add(
            with_parts(self._rollout.observations, shaped),  # type: ignore[arg-type]
            actions.copy(),
            rewards,
            self._rollout.episode_starts[step].copy(),
            th.tensor(values[:, None], device=buffer.device),
            th.tensor(log_probs, device=buffer.device),
            **({} if masks is None else {"action_masks": masks}),
        )


def compute_advantages(buffer: RolloutBuffer, last_values: np.ndarray, dones: np.ndarray) -> None:
    """Do as the buffer's ``compute_returns_and_advantage``, to the bit, and call that if it is not SB3's."""
    if estimates_itself(buffer):
        tensor = th.tensor(last_values[:, None], device=buffer.device)
        buffer.compute_returns_and_advantage(last_values=tensor, dones=dones)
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
    """Return what a full buffer's arrays hold, ordered by step and then by env."""

    def rows(array: np.ndarray) -> np.ndarray:
        if buffer.generator_ready:  # a call to the buffer's ``get`` has reordered it by env
            array = array.reshape(buffer.n_envs, buffer.buffer_size, *array.shape[1:]).swapaxes(0, 1)
        return merge_leading(array)

    scalars = (rows(each).ravel() for each in (buffer.log_probs, buffer.advantages, buffer.returns, buffer.values))
    actions: np.ndarray = rows(buffer.actions).astype(action_dtype, copy=False)
    masks = rows(buffer.action_masks).astype(bool) if carries_masks(buffer) else None  # type: ignore[attr-defined]
    return Batch(Inputs(map_observations(rows, buffer.observations), actions, masks), *scalars)


def samples(buffer: RolloutBuffer, size: int | None, action_dtype: type) -> Iterator[Batch]:
    """Yield what the buffer's ``get`` does."""
    for each in buffer.get(size):
        masks = to_numpy(each.action_masks).astype(bool) if carries_masks(buffer) else None  # type: ignore[attr-defined]
        inputs = Inputs(
            map_observations(to_numpy, each.observations), to_numpy(each.actions).astype(action_dtype), masks
        )
        yield Batch(inputs, *map(to_numpy, (each.old_log_prob, each.advantages, each.returns, each.old_values)))


def carries_masks(buffer: RolloutBuffer) -> bool:
    """Tell whether this is one of sb3-contrib's buffers, which store masks and put them into their samples."""
    return isinstance(buffer, MaskableRolloutBuffer | MaskableDictRolloutBuffer)


def estimates_itself(buffer: RolloutBuffer) -> str | None:
    """Name the method by which a subclass computes advantages its own way, if it has one."""
    return overridden(buffer, ["compute_returns_and_advantage"], _STOCK_BUFFERS)


def samples_itself(buffer: RolloutBuffer) -> str | None:
    """Name the method by which a subclass chooses or changes what an update sees, if it has one."""
    return overridden(buffer, ("get", "_get_samples"), _STOCK_BUFFERS)
