"""SB3's actor-critic policies with ACER's critics. Saved subclasses name them by their path, so they must stay here."""

from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticCnnPolicy, BasePolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_extra.common import policies
from sb3_extra.data.actions import ActionLayout, policy_layout
from sb3_extra.data.observations import count

#: The paper's σ, as a share of half of an action's range.
_RELATIVE_STD = 0.3


class MlpPolicy(policies.MlpPolicy):
    """
    SB3's ``ActorCriticPolicy`` with a critic for Q.

    With Discrete actions ``value_net`` gives Q for each action, and V is Σ π·Q. With others it gives V, and
    ``advantage_net`` gives the stochastic dueling network's A from the critic's features and an action.

    :param activation_fn: By default tanh with Discrete actions, and ReLU with the dueling network.
    :param log_std_init: The logarithm of σ at the start. By default σ is 0.3 of half of each action's range.
    :param advantage_arch: The hidden layers of ``advantage_net``; by default the critic's, or [64, 64] if it has none.
    :param kwargs: ``ActorCriticPolicy``'s arguments.
    """

    advantage_net: nn.Sequential
    #: The modules that only this policy's critic can use.
    critic_heads = ("value_net", "advantage_net")
    #: Masks act after whatever a subclass does to the logits, as they do in ACER's update.
    masks_its_distribution = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        activation_fn: type[nn.Module] | None = None,
        log_std_init: float | None = None,
        advantage_arch: list[int] | None = None,
        **kwargs: Any,
    ) -> None:
        if advantage_arch is not None and len(advantage_arch) == 0:
            raise ValueError(
                f"advantage_arch={advantage_arch!r} is not allowed: it must be at least one layer, "
                "or the best action could not depend on the state"
            )
        self.advantage_arch = advantage_arch
        kwargs["activation_fn"] = activation_fn or (nn.Tanh if isinstance(action_space, spaces.Discrete) else nn.ReLU)
        super().__init__(observation_space, action_space, lr_schedule, log_std_init=log_std_init or 0.0, **kwargs)
        if isinstance(self.action_dist, DiagGaussianDistribution):
            self._start_within(policy_layout(self), scale_std=log_std_init is None)

    @th.no_grad()
    def _start_within(self, layout: ActionLayout, scale_std: bool) -> None:
        """Centre the first actions on their range: a small σ would never find a range that is far from zero."""
        low, high = (th.as_tensor(bound).to(self.log_std) for bound in (layout.low, layout.high))
        self.action_net.bias[-layout.n_amounts :] += (low + high) / 2  # type: ignore[index, operator]
        if scale_std:
            self.log_std.copy_(th.log(_RELATIVE_STD * th.where(high > low, (high - low) / 2, 1.0)))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "advantage_arch": self.advantage_arch}

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        if isinstance(self.action_space, spaces.Discrete):
            head = self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, int(self.action_space.n))
        else:
            critic_arch = self.net_arch.get("vf") if isinstance(self.net_arch, dict) else self.net_arch
            n_inputs = (
                getattr(self, "lstm_output_dim", self.features_dim) + ActionLayout(self.env_action_space).n_outputs
            )
            hidden = list(self.advantage_arch or critic_arch or [64, 64])
            self.advantage_net = nn.Sequential(*create_mlp(n_inputs, 1, hidden, self.activation_fn))
            if self.ortho_init:
                self.advantage_net.apply(partial(self.init_weights, gain=np.sqrt(2)))
            head = self.advantage_net[-1]  # type: ignore[assignment]
        if self.ortho_init:
            # Small, because differences between actions go straight into the policy's gradient.
            self.init_weights(head, gain=0.01)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _as_values(self, critic_outputs: th.Tensor) -> th.Tensor:
        """Return V, just after a pass that has set ``action_dist`` for the same observations."""
        if not isinstance(self.action_space, spaces.Discrete):
            return critic_outputs
        return (self.action_dist.distribution.probs * critic_outputs).sum(dim=1, keepdim=True)  # type: ignore[union-attr]

    def forward(self, obs: th.Tensor, *args: Any, **kwargs: Any) -> Any:
        """Return actions, V and the actions' log-probabilities, and with memory the next states."""
        actions, critic_outputs, *rest = super().forward(obs, *args, **kwargs)
        return actions, self._as_values(critic_outputs), *rest

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor, *args: Any, **kwargs: Any) -> Any:
        """Return V, the actions' log-probabilities and the entropy."""
        critic_outputs, log_probs, entropy = super().evaluate_actions(obs, actions, *args, **kwargs)
        return self._as_values(critic_outputs), log_probs, entropy

    def predict_values(self, obs: PyTorchObs, *args: Any, **kwargs: Any) -> th.Tensor:
        """Return V. With memory and Discrete actions it needs the actor's states too: pass whole ``RNNStates``."""
        if not isinstance(self.action_space, spaces.Discrete):
            return super().predict_values(obs, *args, **kwargs)
        any_actions = th.zeros(count(obs), dtype=th.long, device=self.device)  # type: ignore[arg-type]
        return self.evaluate_actions(obs, any_actions, *args, **kwargs)[0]


class CnnPolicy(MlpPolicy, ActorCriticCnnPolicy):
    """SB3's ``ActorCriticCnnPolicy`` with the critics of ACER's ``MlpPolicy``."""


class MultiInputPolicy(MlpPolicy, MultiInputActorCriticPolicy):
    """SB3's ``MultiInputActorCriticPolicy`` with the critics of ACER's ``MlpPolicy``."""


class MlpLstmPolicy(MlpPolicy, policies.MlpLstmPolicy):  # type: ignore[misc]
    """sb3-contrib's ``RecurrentActorCriticPolicy`` with the critics of ACER's ``MlpPolicy``."""


class CnnLstmPolicy(MlpLstmPolicy, policies.CnnLstmPolicy):  # type: ignore[misc]
    """The same with SB3's CNN."""


class MultiInputLstmPolicy(MlpLstmPolicy, policies.MultiInputLstmPolicy):  # type: ignore[misc]
    """The same for Dict observations."""


POLICY_ALIASES: dict[str, type[BasePolicy]] = {
    each.__name__: each
    for each in (MlpPolicy, CnnPolicy, MultiInputPolicy, MlpLstmPolicy, CnnLstmPolicy, MultiInputLstmPolicy)
}
