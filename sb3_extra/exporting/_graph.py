"""The torch module that is exported: all that ``predict`` does, with no NumPy and no ``torch.distributions``."""

from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import distributions
from torch import nn

from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.masks import MASK_KEY, OBSERVATION
from sb3_extra.data.observations import by_key
from sb3_extra.data.spaces import space_parts
from sb3_extra.exporting._interface import NEXT_STATE, Interface, Transposing
from sb3_extra.networks.lstm import lstm_step
from sb3_extra.networks.masking import masking
from sb3_extra.networks.tensors import copy_without_graph


class Actor(nn.Module):
    """
    Maps a batch of inputs to the named outputs, through a copy of the policy's own ``_predict``.

    So a user's layers and methods are traced as they are written.
    """

    def __init__(self, policy: Any, interface: Interface) -> None:
        super().__init__()
        self.interface, self.layout = interface, ActionLayout(interface.action_space)
        self.policy = _traceable_copy(policy, self.layout)
        self.eval()

    def forward(self, observation: Any, action_masks: Any = None, state: Any = None) -> dict[str, th.Tensor]:
        parts = dict(by_key(observation))
        if self.interface.mask_source == OBSERVATION:
            action_masks = parts[MASK_KEY].flatten(start_dim=1) != 0
        observation = self._for_policy(parts)
        with masking(self.policy, action_masks):
            if state is None:
                return self._for_env(self.policy._predict(observation, deterministic=True))
            h_and_c, no_starts = state.permute(1, 2, 0, 3).unbind(), state.new_zeros(state.shape[0])
            actions, h_and_c = self.policy._predict(observation, h_and_c, no_starts, deterministic=True)
            return {**self._for_env(actions), NEXT_STATE: th.stack(h_and_c).permute(2, 0, 1, 3)}

    def _for_policy(self, parts: dict[Any, th.Tensor]) -> Any:
        """Do the wrappers' work, and count discrete observations from zero."""
        for stage in self.interface.stages:
            if isinstance(stage, Transposing):
                parts[stage.key] = parts[stage.key].permute(0, 3, 1, 2)
            else:
                scaled = (parts[stage.key].double() - th.tensor(stage.mean)) / th.tensor(stage.deviation)
                parts[stage.key] = scaled.float().clamp(-stage.limit, stage.limit)
        for key, space in space_parts(self.interface.observation_space).items():
            if np.any(start := getattr(space, "start", 0)):
                parts[key] = parts[key].long() - th.tensor(start).long()
        return self.interface.as_observation(parts)

    def _for_env(self, actions: th.Tensor) -> dict[str, th.Tensor]:
        """Split flat rows into the parts of the action, each in its space's type and range."""
        rows, outputs = actions.reshape(-1, self.layout.n_choices + self.layout.n_amounts), {}
        for path, name in self.interface.action_names.items():
            space, columns = self.layout.columns[path]
            values = rows[:, columns].reshape(-1, *space.shape).to(getattr(th, space.dtype.name))
            if isinstance(space, spaces.Box):
                low, high = th.tensor(space.low), th.tensor(space.high)
                if self.policy.squash_output:
                    values = low + 0.5 * (values + 1.0) * (high - low)
                values = th.minimum(th.maximum(values, low), high)
            elif np.any(start := getattr(space, "start", 0)):
                values = values + th.tensor(start)
            outputs[name] = values
        return outputs


class _Mode:
    """Stands for one of SB3's distributions, of which only the most likely action is wanted."""

    def __init__(self, layout: ActionLayout, is_squashed: bool, *arguments: th.Tensor, **named: th.Tensor) -> None:
        self._layout, self._is_squashed = layout, is_squashed
        # The first argument of each ``proba_distribution``.
        self._outputs: Any = arguments[0] if arguments else named.get("action_logits", named.get("mean_actions"))

    def mode(self) -> th.Tensor:
        if isinstance(self._layout.space, spaces.MultiBinary):
            return (self._outputs > 0).float()
        columns, start = [], 0
        for size in self._layout.choices:
            columns.append(self._outputs[:, start : start + size].argmax(dim=1, keepdim=True))
            start += size
        if self._layout.n_amounts:
            amounts = self._outputs[:, start:]
            columns = [*(each.float() for each in columns), amounts.tanh() if self._is_squashed else amounts]
        actions = th.cat(columns, dim=1)
        return actions[:, 0] if isinstance(self._layout.space, spaces.Discrete) else actions

    def get_actions(self, deterministic: bool = True) -> th.Tensor:
        return self.mode()


def _traceable_copy(policy: Any, layout: ActionLayout) -> Any:
    """Return a copy on the CPU, without the two parts of SB3's policies that branch on the values of tensors."""
    policy = copy_without_graph(policy, policy, {}).cpu().requires_grad_(False)
    for parameter in policy.parameters():  # On the fast path they are views of one array.
        parameter.data = parameter.data.clone()
    if (distribution := getattr(policy, "action_dist", None)) is not None:
        has_tanh = isinstance(distribution, distributions.SquashedDiagGaussianDistribution)
        has_tanh |= getattr(distribution, "bijector", None) is not None
        distribution.proba_distribution = partial(_Mode, layout, has_tanh)
    if hasattr(policy, "_process_sequence"):
        policy._process_sequence = lambda features, state, _starts, lstm: lstm_step(lstm, features, state)
    return policy
