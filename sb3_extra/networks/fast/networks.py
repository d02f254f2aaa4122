"""The seam's NumPy side, for plain MLP policies on the CPU."""

from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiagGaussianDistribution,
    MultiCategoricalDistribution,
)
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_extra.common.policies import MlpPolicy
from sb3_extra.networks.fast.adam import FlatAdam
from sb3_extra.networks.fast.flat import FlatParameters, split_like
from sb3_extra.networks.fast.mlp import Mlp, column_sums
from sb3_extra.networks.fast.obstacles import (
    features,
    input_obstacle,
    mlp_obstacle,
    module_obstacle,
    optimizer_obstacle,
)
from sb3_extra.networks.linearization import Linearization
from sb3_extra.networks.seam import Networks, Part

_DISTRIBUTIONS = (
    CategoricalDistribution,
    MultiCategoricalDistribution,
    BernoulliDistribution,
    DiagGaussianDistribution,
)


def layer_parameters(modules: list[nn.Module]) -> list[th.Tensor]:
    return [parameter for module in modules for parameter in module._parameters.values() if parameter is not None]


class LazyAdam:
    """A ``FlatAdam`` that binds at its first step, so that parameters that it never steps get no state."""

    def __init__(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor], values: np.ndarray) -> None:
        self._bind = partial(FlatAdam, optimizer, parameters, values)
        self._adam: FlatAdam | None = None

    def refresh(self) -> None:
        if self._adam is not None and not self._adam.is_bound():
            self._adam = None

    def step(self, gradient: np.ndarray, max_norm: float = np.inf) -> bool:
        if self._adam is None:
            self._adam = self._bind()
        return self._adam.step(gradient, max_norm)


class FastPart(Part):
    """
    An MLP, with the Gaussian's log standard deviations as further outputs where it has them.

    :param policy: The policy, for its observation space and optimiser.
    :param modules: The MLP's layers.
    :param parameters: The layers' parameters, then the log standard deviations if any.
    :param values: The array that ``parameters`` view.
    """

    def __init__(
        self, policy: ActorCriticPolicy, modules: list[nn.Module], parameters: list[th.Tensor], values: np.ndarray
    ) -> None:
        self.features = partial(features, policy.observation_space)
        self.adam = LazyAdam(policy.optimizer, parameters, values)
        self.mlp = Mlp(modules)
        self._values = values
        self._log_std = parameters[-1].detach().numpy() if len(parameters) % 2 else None
        # Scratch vectors with their views made once: making views costs as much as a small layer.
        self._gradient, self._tangent = np.empty_like(values), np.empty_like(values)
        self._gradients, self._tangents = split_like(self._gradient, parameters), split_like(self._tangent, parameters)

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        outputs, trace = self.mlp.forward(inputs)
        return (outputs if self._log_std is None else _append(outputs, self._log_std)), trace

    def backward(
        self, trace: list[np.ndarray], slopes: list[np.ndarray], cotangent: np.ndarray, out: list[np.ndarray]
    ) -> None:
        cotangent = cotangent.astype(np.float32, copy=False)
        if self._log_std is not None:
            size = len(self._log_std)
            column_sums(cotangent[:, size:], out[-1])
            cotangent = cotangent[:, :size].copy()
        self.mlp.vjp(trace, slopes, cotangent, out)

    def outputs(self, observations: Any) -> np.ndarray:
        return self.forward(self.features(observations))[0]

    def linearize(self, observations: Any) -> Linearization:
        outputs, trace = self.forward(self.features(observations))
        slopes = self.mlp.slopes(trace)

        def vjp(cotangent: np.ndarray) -> np.ndarray:
            self.backward(trace, slopes, cotangent, self._gradients)
            return self._gradient.copy()

        def jvp(tangent: np.ndarray) -> np.ndarray:
            self._tangent[:] = tangent
            change = self.mlp.jvp(trace, slopes, self._tangents)
            return change if self._log_std is None else _append(change, self._tangents[-1])

        return Linearization(outputs, vjp, jvp)

    def get_vector(self) -> np.ndarray:
        return self._values.copy()

    def set_vector(self, vector: np.ndarray) -> None:
        self._values[:] = vector

    def descend(self, gradient: np.ndarray) -> bool:
        return self.adam.step(gradient)


def _append(rows: np.ndarray, constant: np.ndarray) -> np.ndarray:
    size = len(constant)
    joined = np.empty((len(rows), 2 * size), dtype=np.float32)
    joined[:, :size] = rows
    joined[:, size:] = constant
    return joined


class FastNetworks(Networks):
    """Runs a policy for which ``obstacle`` found nothing."""

    actor: FastPart
    critic: FastPart

    #: The policy classes whose computation is known. A subclass of one may compute anything.
    known_policies: tuple[type, ...] = (ActorCriticPolicy, MlpPolicy)

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self._identity = self._identify(policy)
        (actor, actor_parameters), (critic, critic_parameters), *_ = self._stacks(policy)
        self.flat = flat = FlatParameters(self._parameters(policy))
        split, end = sum(map(th.numel, actor_parameters)), sum(map(th.numel, actor_parameters + critic_parameters))
        self.actor = FastPart(policy, actor, actor_parameters, flat.values[:split])
        self.critic = FastPart(policy, critic, critic_parameters, flat.values[split:end])
        self.adam = LazyAdam(policy.optimizer, flat.parameters, flat.values)
        gradients = flat.split(flat.gradient)
        self._actor_gradients = gradients[: len(actor_parameters)]
        self._critic_gradients = gradients[len(actor_parameters) :][: len(critic_parameters)]

    @classmethod
    def _stacks(cls, policy: ActorCriticPolicy) -> list[tuple[list[nn.Module], list[th.Tensor]]]:
        """The layers and the parameters of the actor, of the critic, and of any MLP that a subclass adds."""
        actor = [*policy.mlp_extractor.policy_net, policy.action_net]
        critic = [*policy.mlp_extractor.value_net, policy.value_net]
        log_std = [policy.log_std] if isinstance(policy.action_dist, DiagGaussianDistribution) else []
        return [(actor, layer_parameters(actor) + log_std), (critic, layer_parameters(critic))]

    @classmethod
    def _parameters(cls, policy: ActorCriticPolicy) -> list[th.Tensor]:
        return [parameter for _, parameters in cls._stacks(policy) for parameter in parameters]

    @classmethod
    def _identify(cls, policy: ActorCriticPolicy) -> list[object]:
        return [policy.optimizer, *(each for stack in cls._stacks(policy) for group in stack for each in group)]

    @classmethod
    def obstacle(cls, policy: ActorCriticPolicy, steps_optimizer: bool = True) -> str | None:
        """
        Return why this class would not compute exactly what torch does for ``policy``, or None if it would.

        :param steps_optimizer: Whether ``descend`` will be used. If not, any optimiser will do.
        """
        if reason := input_obstacle(
            policy.observation_space,
            (policy.features_extractor, policy.pi_features_extractor, policy.vf_features_extractor),
        ):
            return reason
        if type(policy) not in cls.known_policies:
            return f"the policy is a custom class, {type(policy).__name__}"
        if policy.use_sde:
            return "the policy uses gSDE"
        if type(policy.action_dist) not in _DISTRIBUTIONS:
            return f"the distribution is {type(policy.action_dist).__name__}"
        body = policy.mlp_extractor
        if type(body) is not MlpExtractor or {type(body.policy_net), type(body.value_net)} != {nn.Sequential}:
            return "the policy has a custom mlp_extractor"
        for modules, _ in cls._stacks(policy):
            if reason := mlp_obstacle(modules):
                return reason
        parameters = cls._parameters(policy)
        if reason := module_obstacle(policy, parameters):
            return reason
        return optimizer_obstacle(policy.optimizer, parameters) if steps_optimizer else None

    def refresh(self, policy: ActorCriticPolicy) -> bool:
        """Catch up with a replaced optimiser state. Return False if more changed, and this must be built anew."""
        # By identity: lists compare their items with ``==``, which tensors take element by element.
        if not self.is_bound() or list(map(id, self._identity)) != list(map(id, self._identify(policy))):
            return False
        for adam in (self.adam, self.actor.adam, self.critic.adam):
            adam.refresh()
        return True

    def is_bound(self) -> bool:
        return self.flat.is_bound()

    def forward(self, observations: Any) -> tuple[np.ndarray, np.ndarray]:
        inputs = self.actor.features(observations)
        parameters, self._actor_trace = self.actor.forward(inputs)
        values, self._critic_trace = self.critic.forward(inputs)
        return parameters, values

    def descend(self, actor_cotangent: np.ndarray, critic_cotangent: np.ndarray, max_grad_norm: float) -> bool:
        for part, trace, cotangent, out in (
            (self.actor, self._actor_trace, actor_cotangent, self._actor_gradients),
            (self.critic, self._critic_trace, critic_cotangent, self._critic_gradients),
        ):
            part.backward(trace, part.mlp.slopes(trace), cotangent, out)
        return self.adam.step(self.flat.gradient, max_grad_norm)
