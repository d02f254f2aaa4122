"""The public way to add a term to an algorithm's loss."""

from types import SimpleNamespace

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra.common.actor_critic import ActorCriticAlgorithm
from sb3_extra.data.inputs import Inputs
from sb3_extra.networks.memory import to_rnn_states
from sb3_extra.networks.tensors import action_tensor, to_tensors


class WithExtraLoss(ActorCriticAlgorithm):
    """For an algorithm that descends one loss with the policy's optimiser."""

    _takes_extra_loss = True

    def extra_loss(self, batch: SimpleNamespace) -> th.Tensor | None:
        """
        Return a scalar to add to the loss of one gradient step, or None. Overriding this selects torch.

        :param batch: The step's transitions, as tensors on the policy's device. ``observations`` and ``actions`` are as
            ``policy.evaluate_actions`` takes them. PPO adds ``old_values``, ``old_log_prob``, ``advantages`` and
            ``returns``; ACER adds ``rewards``, ``dones`` and the Retrace targets as ``returns``. Where they are used,
            there are ``action_masks``, and each row's ``lstm_states`` and ``episode_starts``.
        """
        return None

    @property
    def _has_extra_loss(self) -> bool:
        return getattr(self.extra_loss, "__func__", None) is not WithExtraLoss.extra_loss

    def _obstacle(self, policy: ActorCriticPolicy) -> str | None:
        return "extra_loss is overridden" if self._has_extra_loss else super()._obstacle(policy)

    def _extra_term(self, inputs: Inputs, **rows: np.ndarray) -> th.Tensor | None:
        """Call ``extra_loss``, if there is one, with copies of ``inputs`` and of these further arrays."""
        if not self._has_extra_loss:
            return None
        arrays = {name: array.astype(np.float32) for name, array in rows.items()}
        batch = SimpleNamespace(
            observations=to_tensors(inputs.take(np.arange(inputs.size)).observations, self.device),
            actions=action_tensor(self.policy, inputs.actions.copy()),
            **to_tensors(arrays, self.device),
        )
        if inputs.masks is not None:
            batch.action_masks = to_tensors(inputs.masks.copy(), self.device)
        if inputs.state is not None:
            batch.lstm_states = to_rnn_states(inputs.state, self.device)
            batch.episode_starts = to_tensors(inputs.starts.astype(np.float32), self.device)
        term = self.extra_loss(batch)
        if term is not None and not (isinstance(term, th.Tensor) and term.numel() == 1):
            found = f"a tensor of shape {tuple(term.shape)}" if isinstance(term, th.Tensor) else repr(term)
            raise ValueError(f"{type(self).__name__}.extra_loss returned {found}: it must be a scalar tensor, or None")
        if term is not None:
            self.logger.record_mean("train/extra_loss", term.item())
        return None if term is None else term.reshape(())
