"""Running a stock policy's layers on torch, down to the parameters of its distribution."""

from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.rollout import Decision
from sb3_extra.networks.autograd import TorchNetworks, TorchPass
from sb3_extra.networks.customisation import SAMPLING, overridden
from sb3_extra.networks.distributions import Family
from sb3_extra.networks.sb3_distributions import bases_of, family_of, geometry_of, parameters_of
from sb3_extra.networks.tensors import to_numpy, to_tensors


class StockNetworks(TorchNetworks):
    """The critic's outputs are those of ``value_net``."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__(policy)
        # Convolutions run faster on this layout. Only for SB3's own CNN: a custom one may call ``view``.
        self._channels_last = type(policy.features_extractor) is NatureCNN

    @cached_property
    def family(self) -> Family:  # type: ignore[override]
        return family_of(self.policy.action_dist)

    def prepare(self, inputs: Inputs) -> None:
        is_plain = type(self.policy.features_extractor) in (FlattenExtractor, NatureCNN, CombinedExtractor)
        super().prepare(inputs.take(slice(2)) if is_plain else inputs)

    def _observations(self, inputs: Inputs) -> Any:
        tensors = to_tensors(inputs.observations, self._device)
        return tensors.contiguous(memory_format=th.channels_last) if self._channels_last else tensors

    def _parameters(self, latent: th.Tensor) -> th.Tensor:
        return parameters_of(bases_of(self.policy._get_action_dist_from_latent(latent)))

    def _actor_outputs(self, inputs: Inputs) -> th.Tensor:
        features = BaseModel.extract_features(
            self.policy, self._observations(inputs), self.policy.pi_features_extractor
        )
        return self._parameters(self.policy.mlp_extractor.forward_actor(features))

    def _critic_outputs(self, inputs: Inputs) -> th.Tensor:
        features = BaseModel.extract_features(
            self.policy, self._observations(inputs), self.policy.vf_features_extractor
        )
        return self.policy.value_net(self.policy.mlp_extractor.forward_critic(features))

    def _all_outputs(self, inputs: Inputs) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """The actor's and the critic's outputs, and the critic's features, by the steps of SB3's ``forward``."""
        body, features = self.policy.mlp_extractor, self.policy.extract_features(self._observations(inputs))
        if isinstance(features, tuple):
            actor, critic, features = body.forward_actor(features[0]), body.forward_critic(features[1]), features[1]
        else:
            actor, critic = body(features)
        return self._parameters(actor), self.policy.value_net(critic), features

    def run(self, inputs: Inputs) -> TorchPass:
        return TorchPass(self.policy, *self._all_outputs(inputs))

    def act(self, inputs: Inputs, noise: np.ndarray, use_sde: bool = False) -> Decision:
        outputs = self.actor.outputs(inputs)
        if use_sde:
            return Decision(to_numpy(self.policy.action_dist.sample()), outputs)
        return Decision(self.family.sample(outputs, noise), outputs)


class SteppedNetworks(StockNetworks):
    """For a policy with its own steps towards a stock distribution. SB3's ``get_distribution`` skips some of them."""

    def prepare(self, inputs: Inputs) -> None:
        TorchNetworks.prepare(self, inputs)

    def _observations(self, inputs: Inputs) -> Any:
        return to_tensors(inputs.observations, self._device)

    def _parameters(self, latent: th.Tensor) -> th.Tensor:
        distribution = self.policy._get_action_dist_from_latent(latent)
        bases = bases_of(distribution)
        method = overridden(distribution, SAMPLING)
        if method or family_of(distribution) != self.family or type(geometry_of(bases)) is not type(self.family):
            raise ValueError(
                f"{method or type(distribution).__name__ + '.proba_distribution'} cannot be honoured: this algorithm "
                "needs the distribution that SB3 has for the action space. Use PPO or the TRPO family"
            )
        return parameters_of(bases)

    def _actor_outputs(self, inputs: Inputs) -> th.Tensor:
        return self._all_outputs(inputs)[0]

    def _critic_outputs(self, inputs: Inputs) -> th.Tensor:
        return self._all_outputs(inputs)[1]
