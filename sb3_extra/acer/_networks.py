"""The seam, extended by the advantage network and by averaging."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import polyak_update
from torch import nn

from sb3_extra.acer._policies import MlpPolicy
from sb3_extra.data.observations import Observations
from sb3_extra.networks.fast.mlp import Mlp
from sb3_extra.networks.fast.networks import FastNetworks, layer_parameters
from sb3_extra.networks.sb3_distributions import parameters_of
from sb3_extra.networks.seam import Networks
from sb3_extra.networks.torch_networks import TorchNetworks, to_numpy


class AcerNetworks(Networks):
    """``forward`` gives the outputs of ``value_net``: Q for each Discrete action, or else V."""

    @abstractmethod
    def advantages(self, actions: np.ndarray, learn: bool) -> np.ndarray:
        """
        Return A, as ``(samples, rows)``, at the first states of the last ``forward``.

        :param actions: Encoded actions, as ``(samples, rows, size)``.
        :param learn: Whether to remember the pass for ``descend``.
        """

    @abstractmethod
    def descend(
        self,
        actor_cotangent: np.ndarray,
        critic_cotangent: np.ndarray,
        max_grad_norm: float,
        advantage_cotangent: np.ndarray | None = None,
    ) -> bool:
        """As for any networks. An actor's cotangent without columns for log σ leaves σ as it is."""

    @abstractmethod
    def move_towards(self, other: Any, share: float) -> None:
        """Move all weights this share of the way to those of other networks of the same class."""


class FastAcerNetworks(FastNetworks, AcerNetworks):
    known_policies = (MlpPolicy,)

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__(policy)
        for modules, parameters in self._stacks(policy)[2:]:
            self._advantage = Mlp(modules)
            self._advantage_gradients = self.flat.split(self.flat.gradient)[-len(parameters) :]

    @classmethod
    def _stacks(cls, policy: ActorCriticPolicy) -> list[tuple[list[nn.Module], list[th.Tensor]]]:
        stacks = super()._stacks(policy)
        if (network := policy._modules.get("advantage_net")) is not None:
            layers = list(network) if type(network) is nn.Sequential else [network]
            stacks.append((layers, layer_parameters(layers)))
        return stacks

    def forward(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        parameters, critic_outputs = super().forward(observations)
        self._n_parameters = parameters.shape[1]
        return parameters, critic_outputs

    def advantages(self, actions: np.ndarray, learn: bool) -> np.ndarray:
        n_samples, n_rows, size = actions.shape
        features = self._critic_trace[0]
        inputs = np.empty((n_samples, n_rows, features.shape[1] + size), dtype=np.float32)
        inputs[..., :-size], inputs[..., -size:] = features[:n_rows], actions
        outputs, trace = self._advantage.forward(inputs.reshape(n_samples * n_rows, -1))
        if learn:
            self._advantage_trace = trace
        return outputs.reshape(n_samples, n_rows)

    def descend(
        self,
        actor_cotangent: np.ndarray,
        critic_cotangent: np.ndarray,
        max_grad_norm: float,
        advantage_cotangent: np.ndarray | None = None,
    ) -> bool:
        if advantage_cotangent is not None:
            trace, cotangent = self._advantage_trace, advantage_cotangent.reshape(-1, 1)
            self._advantage.vjp(trace, self._advantage.slopes(trace), cotangent, self._advantage_gradients)
        if actor_cotangent.shape[1] < self._n_parameters:
            actor_cotangent = np.hstack((actor_cotangent, np.zeros_like(actor_cotangent)))
        return super().descend(actor_cotangent, critic_cotangent, max_grad_norm)

    def move_towards(self, other: "FastAcerNetworks", share: float) -> None:
        self.flat.values += share * (other.flat.values - self.flat.values)


class TorchAcerNetworks(TorchNetworks, AcerNetworks):
    policy: MlpPolicy

    def both(self, observations: Observations) -> tuple[th.Tensor, th.Tensor]:
        distribution, critic_outputs, self._features = self.policy._heads(self.tensors(observations))
        self._distribution: Any = distribution.distribution
        return parameters_of(distribution), critic_outputs

    def advantages(self, actions: np.ndarray, learn: bool) -> np.ndarray:
        n_samples, n_rows, _ = actions.shape
        with th.set_grad_enabled(learn):
            features = self._features[:n_rows].expand(n_samples, -1, -1)
            inputs = th.cat((features, th.as_tensor(actions).to(features)), dim=2)
            outputs = self.policy.advantage_net(inputs.flatten(0, 1)).view(n_samples, n_rows)
        if learn:
            self._advantages = outputs
        return to_numpy(outputs)

    def descend(
        self,
        actor_cotangent: np.ndarray,
        critic_cotangent: np.ndarray,
        max_grad_norm: float,
        advantage_cotangent: np.ndarray | None = None,
    ) -> bool:
        outputs, cotangents = list(self._outputs), [actor_cotangent, critic_cotangent]
        if actor_cotangent.shape[1] < outputs[0].shape[1]:
            outputs[0] = self._distribution.loc  # no gradient, not a zero one, so that weight decay skips σ too
        if advantage_cotangent is not None:
            outputs.append(self._advantages)
            cotangents.append(advantage_cotangent)
        return self.descend_from(outputs, cotangents, max_grad_norm)

    def move_towards(self, other: "TorchAcerNetworks", share: float) -> None:
        polyak_update(other.policy.parameters(), self.policy.parameters(), share)
        # Batch norm's statistics are running averages already.
        for own, given in zip(self.policy.buffers(), other.policy.buffers(), strict=True):
            own.copy_(given)
