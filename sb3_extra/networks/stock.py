"""Running a stock policy's layers on torch, down to the parameters of its distribution."""

from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.masks import mask_logits
from sb3_extra.data.observations import Observations
from sb3_extra.data.rollout import Decision
from sb3_extra.networks.autograd import TorchBackend, TorchPass
from sb3_extra.networks.customisation import SAMPLING, overridden
from sb3_extra.networks.distributions import Family
from sb3_extra.networks.extractors import STOCK_EXTRACTORS
from sb3_extra.networks.masking import masked_distribution
from sb3_extra.networks.memory import Recall, from_rnn_states
from sb3_extra.networks.sb3_distributions import (
    bases_of,
    draw_exploration,
    family_of,
    geometry_of,
    parameters_of,
)
from sb3_extra.networks.tensors import to_numpy, to_tensors


class StockBackend(TorchBackend):
    """The critic's outputs are those of ``value_net``."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__(policy)
        # Convolutions run faster on this layout. Only for SB3's own CNN: a custom one may call ``view``.
        self._channels_last = type(policy.features_extractor) is NatureCNN

    @cached_property
    def family(self) -> Family:  # type: ignore[override]
        return family_of(self.policy.action_dist)

    def prepare(self, inputs: Inputs, for_kl: bool = True) -> None:
        is_plain = type(self.policy.features_extractor) in (*STOCK_EXTRACTORS, NatureCNN)
        super().prepare(inputs.take(slice(2)) if is_plain else inputs)

    def _observations(self, inputs: Inputs) -> Any:
        tensors = to_tensors(inputs.observations, self._device)
        return tensors.contiguous(memory_format=th.channels_last) if self._channels_last else tensors

    def _bases(self, latent: th.Tensor) -> list[Any]:
        return bases_of(self.policy._get_action_dist_from_latent(latent))

    def _parameters(self, latent: th.Tensor, inputs: Inputs) -> th.Tensor:
        with masked_distribution(self.policy, inputs.masks):
            return parameters_of(self._bases(latent))

    def _recall(self, inputs: Inputs) -> Recall | None:
        return None if inputs.state is None else Recall(self.policy, inputs, self._device)  # type: ignore[arg-type]

    def _features(self, inputs: Inputs, extractor: Any) -> th.Tensor:
        return BaseModel.extract_features(self.policy, self._observations(inputs), extractor)

    def _actor_outputs(self, inputs: Inputs) -> th.Tensor:
        features = self._features(inputs, self.policy.pi_features_extractor)
        if recall := self._recall(inputs):
            features = recall.actor(features)
        return self._parameters(self.policy.mlp_extractor.forward_actor(features), inputs)

    def _critic_outputs(self, inputs: Inputs) -> th.Tensor:
        features = self._features(inputs, self.policy.vf_features_extractor)
        if recall := self._recall(inputs):
            features = recall.critic(features)
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(features))

    def _both_features(self, inputs: Inputs, recall: Recall | None) -> tuple[th.Tensor, th.Tensor]:
        features = self.policy.extract_features(self._observations(inputs))
        actor, critic = features if isinstance(features, tuple) else (features, features)
        return (actor, critic) if recall is None else (recall.actor(actor), recall.critic(critic))

    def _all_outputs(self, inputs: Inputs) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """The actor's and the critic's outputs, and the critic's features, by the steps of SB3's ``forward``."""
        body, (features, own) = self.policy.mlp_extractor, self._both_features(inputs, self._recall(inputs))
        actor, critic = body(own) if own is features else (body.forward_actor(features), body.forward_critic(own))
        return self._parameters(actor, inputs), self.policy.value_net(critic), own

    def run(self, inputs: Inputs) -> TorchPass:
        return TorchPass(self, *self._all_outputs(inputs))

    def explore(self, rng: np.random.Generator, n_envs: int) -> None:
        draw_exploration(self.policy, rng, n_envs)

    @th.no_grad()
    def act(self, inputs: Inputs, noise: np.ndarray, use_sde: bool = False) -> Decision:
        if recall := self._recall(inputs):  # the critic's memory must move on too
            latent = self.policy.mlp_extractor.forward_actor(self._both_features(inputs, recall)[0])
            outputs, state = to_numpy(self._parameters(latent, inputs)), from_rnn_states(recall.states)
        else:
            outputs, state = to_numpy(self._actor_outputs(inputs)), None
        actions = to_numpy(self.policy.action_dist.sample()) if use_sde else self.family.sample(outputs, noise)
        return Decision(actions, outputs, state=state)


class SteppedBackend(StockBackend):
    """For a policy with its own steps towards a stock distribution. SB3's ``get_distribution`` skips some of them."""

    def prepare(self, inputs: Inputs, for_kl: bool = True) -> None:
        TorchBackend.prepare(self, inputs)

    def extractor_inputs(self, inputs: Inputs) -> Observations:
        return self._captured_extractor_inputs(inputs)

    def _observations(self, inputs: Inputs) -> Any:
        return to_tensors(inputs.observations, self._device)

    def _parameters(self, latent: th.Tensor, inputs: Inputs) -> th.Tensor:
        parameters = super()._parameters(latent, inputs)
        if inputs.masks is None:
            return parameters
        return mask_logits(parameters, to_tensors(inputs.masks, self._device), th)  # of a new distribution object

    def _bases(self, latent: th.Tensor) -> list[Any]:
        distribution = self.policy._get_action_dist_from_latent(latent)
        bases = bases_of(distribution)
        method = overridden(distribution, SAMPLING)
        if method or family_of(distribution) != self.family or type(geometry_of(bases)) is not type(self.family):
            raise ValueError(
                f"{method or type(distribution).__name__ + '.proba_distribution'} cannot be honoured: this algorithm "
                "needs the distribution that SB3 has for the action space. Use PPO or the TRPO family"
            )
        return bases

    def _actor_outputs(self, inputs: Inputs) -> th.Tensor:
        return self._all_outputs(inputs)[0]

    def _critic_outputs(self, inputs: Inputs) -> th.Tensor:
        return self._all_outputs(inputs)[1]
