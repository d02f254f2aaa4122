"""The public way to add a term to an algorithm's loss."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th

from sb3_extra.data.inputs import Inputs
from sb3_extra.networks.memory import to_rnn_states
from sb3_extra.networks.tensors import action_tensor, to_tensors


class ExtraLoss:
    """A mixin for an algorithm that minimises one loss with the policy's optimiser."""

    def extra_loss(self, batch: SimpleNamespace) -> th.Tensor | None:
        """
        Return a scalar to add to the loss of one gradient step, or None. Overriding this selects torch.

        :param batch: The step's transitions, as tensors on the policy's device. ``observations`` and ``actions`` are as
            ``policy.evaluate_actions`` takes them. PPO adds ``old_values``, ``old_log_prob``, ``advantages`` and
            ``returns``; ACER adds ``rewards``, ``dones`` and the Retrace targets as ``returns``. Where they are used,
            there are ``action_masks``, and each row's ``lstm_states`` and ``episode_starts``.
        """
        return None


def has_extra_loss(model: object) -> bool:
    """Tell whether the user has given the model an ``extra_loss``, in a subclass or on the object."""
    method = getattr(model, "extra_loss", None)
    return callable(method) and getattr(method, "__func__", None) is not ExtraLoss.extra_loss


def extra_term(model: Any, inputs: Inputs, **rows: np.ndarray) -> th.Tensor | None:
    """Call the model's ``extra_loss`` with copies of ``inputs`` and of these further arrays, and log the result."""
    arrays = {name: array.astype(np.float32) for name, array in rows.items()}
    batch = SimpleNamespace(
        observations=to_tensors(inputs.take(np.arange(inputs.size)).observations, model.device),
        actions=action_tensor(model.policy, inputs.actions.copy()),
        **to_tensors(arrays, model.device),
    )
    if inputs.masks is not None:
        batch.action_masks = to_tensors(inputs.masks.copy(), model.device)
    if inputs.state is not None:
        batch.lstm_states = to_rnn_states(inputs.state, model.device)
        batch.episode_starts = to_tensors(inputs.starts.astype(np.float32), model.device)
    term = model.extra_loss(batch)
    if term is None:
        return None
    if not (isinstance(term, th.Tensor) and term.numel() == 1):
        found = f"a tensor of shape {tuple(term.shape)}" if isinstance(term, th.Tensor) else repr(term)
        raise ValueError(f"{type(model).__name__}.extra_loss returned {found}: it must be a scalar tensor, or None")
    model.logger.record_mean("train/extra_loss", term.item())
    return term.reshape(())
