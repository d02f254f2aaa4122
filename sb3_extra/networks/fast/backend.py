"""The NumPy backend, for plain MLP policies on the CPU."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiagGaussianDistribution,
    MultiCategoricalDistribution,
    StateDependentNoiseDistribution,
)
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.masks import mask_logits
from sb3_extra.data.rollout import Decision
from sb3_extra.networks.backend import Backend, ForwardPass, Linearization, Network
from sb3_extra.networks.customisation import critic_heads
from sb3_extra.networks.distributions import BernoulliFamily
from sb3_extra.networks.fast.adam import LazyAdam
from sb3_extra.networks.fast.features import Features
from sb3_extra.networks.fast.flat import FlatParameters, set_gradients, split_like
from sb3_extra.networks.fast.mlp import Mlp
from sb3_extra.networks.fast.obstacles import (
    input_obstacle,
    mlp_obstacle,
    module_obstacle,
)
from sb3_extra.networks.fast.predictor import ModuleWatch, torch_noise
from sb3_extra.networks.fast.spreads import Spread, StateDependentSpread
from sb3_extra.networks.memory import state_shape
from sb3_extra.networks.mixed import MixedDistribution
from sb3_extra.networks.normalizer import normalizer_of
from sb3_extra.networks.sb3_distributions import draw_exploration, family_of

_GAUSSIANS = DiagGaussianDistribution, StateDependentNoiseDistribution, MixedDistribution
_DISTRIBUTIONS = CategoricalDistribution, MultiCategoricalDistribution, BernoulliDistribution, *_GAUSSIANS


def layer_parameters(modules: list[nn.Module]) -> list[th.Tensor]:
    """Return weight, bias, weight, bias and so on. A layer's own order is the reverse once it has been pruned."""
    found = (module._parameters.get(name) for module in modules for name in ("weight", "bias"))
    return [parameter for parameter in found if parameter is not None]


class FastNetwork(Network):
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
        self.features = Features(policy)
        self.adam = LazyAdam(policy.optimizer, parameters, values)
        self.mlp, self._gives_actions = Mlp(modules), modules[-1] is policy.action_net
        self._parameters, self._values, self._n_outputs = parameters, values, len(modules[-1].weight)  # type: ignore[arg-type]
        self.spread = _spread_of(policy) if self._gives_actions else None
        self._n_spreads = 0 if self.spread is None else policy.action_dist.action_dim  # type: ignore[attr-defined]
        # Scratch vectors with their views made once: making views costs as much as a small layer.
        self._gradient, self._tangent = np.empty_like(values), np.empty_like(values)
        self._gradients, self._tangents = split_like(self._gradient, parameters), split_like(self._tangent, parameters)

    def forward(self, inputs: np.ndarray, masks: np.ndarray | None = None) -> tuple[np.ndarray, list[np.ndarray]]:
        outputs, trace = self.mlp.forward(inputs)
        if masks is not None and self._gives_actions:
            # The products need no mask: every derivative of a distribution is zero for a choice that never happens.
            outputs = mask_logits(outputs, masks)
        return (outputs if self.spread is None else self._with_spread(outputs, self.spread.forward(trace[-1]))), trace

    def _with_spread(self, outputs: np.ndarray, log_std: np.ndarray) -> np.ndarray:
        """Append log σ for each row. It may be the same for all rows, or for all action dimensions."""
        joined = np.empty((len(outputs), self._n_outputs + self._n_spreads), dtype=np.float32)
        joined[:, : self._n_outputs] = outputs
        joined[:, self._n_outputs :] = log_std
        return joined

    def backward(
        self, trace: list[np.ndarray], derivatives: list[np.ndarray], cotangent: np.ndarray, out: list[np.ndarray]
    ) -> None:
        cotangent, at_latent = cotangent.astype(np.float32, copy=False), None
        if self.spread is not None:
            size = self._n_outputs
            cotangent, at_latent = cotangent[:, :size].copy(), self.spread.vjp(trace[-1], cotangent[:, size:], out[-1])
        self.mlp.vjp(trace, derivatives, cotangent, out, at_latent)

    def outputs(self, inputs: Inputs) -> np.ndarray:
        return self.forward(self.features(inputs), inputs.masks)[0]

    def linearize(self, inputs: Inputs) -> Linearization:
        outputs, trace = self.forward(self.features(inputs), inputs.masks)
        derivatives = self.mlp.derivatives(trace)

        def vjp(cotangent: np.ndarray) -> np.ndarray:
            self.backward(trace, derivatives, cotangent, self._gradients)
            return self._gradient.copy()

        def jvp(tangent: np.ndarray) -> np.ndarray:
            self._tangent[:] = tangent
            change, latent_change = self.mlp.jvp(trace, derivatives, self._tangents)
            if self.spread is None:
                return change
            return self._with_spread(change, self.spread.jvp(trace[-1], latent_change, self._tangents[-1]))

        return Linearization(outputs, vjp, jvp)

    def get_vector(self) -> np.ndarray:
        return self._values.copy()

    def set_vector(self, vector: np.ndarray) -> None:
        self._values[:] = vector

    def step(self, gradient: np.ndarray) -> bool:
        return self.adam.step(gradient)

    def show_gradient(self, gradient: np.ndarray) -> None:
        set_gradients(self._parameters, gradient)


def _spread_of(policy: ActorCriticPolicy) -> Spread | None:
    if isinstance(policy.action_dist, StateDependentNoiseDistribution):
        return StateDependentSpread(policy.log_std.detach().numpy(), policy.action_dist)
    return Spread(policy.log_std.detach().numpy()) if isinstance(policy.action_dist, _GAUSSIANS) else None


class FastPass(ForwardPass):
    def __init__(self, backend: "FastBackend", inputs: Inputs) -> None:
        self._backend, features = backend, backend.actor.features(inputs)
        self.actor, self._actor_trace = backend.actor.forward(features, inputs.masks)
        self.critic, self._critic_trace = backend.critic.forward(features)

    def head(self, name: str, columns: np.ndarray, learn: bool) -> np.ndarray:
        n_samples, n_rows, size = columns.shape
        features = self._critic_trace[0]
        inputs = np.empty((n_samples, n_rows, features.shape[1] + size), dtype=np.float32)
        inputs[..., :-size], inputs[..., -size:] = features[:n_rows], columns
        outputs, trace = self._backend.heads[name].forward(inputs.reshape(n_samples * n_rows, -1))
        if learn:
            self._head = name, trace
        return outputs.reshape(n_samples, n_rows)

    def step(
        self, actor: np.ndarray, critic: np.ndarray, max_grad_norm: float, head: Any = None, extra_loss: Any = None
    ) -> bool:
        backend = self._backend
        passes = [("actor", self._actor_trace, actor), ("critic", self._critic_trace, critic)]
        if head is not None:
            passes.append((*self._head, head.reshape(-1, 1)))
        for name, trace, cotangent in passes:
            part = backend.heads[name]
            part.backward(trace, part.mlp.derivatives(trace), cotangent, backend.gradients[name])
        return backend.adam.step(backend.flat.gradient, max_grad_norm)


def _stacks(policy: ActorCriticPolicy) -> dict[str, tuple[list[nn.Module], list[th.Tensor]]]:
    """The layers and the parameters of each MLP: the actor, the critic, and any further head of the critic."""
    layers = {
        "actor": [*policy.mlp_extractor.policy_net, policy.action_net],
        "critic": [*policy.mlp_extractor.value_net, policy.value_net],
    }
    for name in critic_heads(policy)[1:]:
        if (head := policy._modules.get(name)) is not None:
            layers[name] = list(head) if type(head) is nn.Sequential else [head]
    stacks = {name: (modules, layer_parameters(modules)) for name, modules in layers.items()}
    if isinstance(policy.action_dist, _GAUSSIANS):
        stacks["actor"][1].append(policy.log_std)
    return stacks


def _identify(policy: ActorCriticPolicy) -> list[object]:
    members = (each for stack in _stacks(policy).values() for group in stack for each in group)
    normalizer = normalizer_of(policy)
    statistics = () if normalizer is None else normalizer._buffers.values()
    return [policy, policy.optimizer, policy.action_dist, *members, *statistics]


class FastBackend(Backend):
    """Runs a stock policy for which ``obstacle`` found nothing."""

    actor: FastNetwork
    critic: FastNetwork

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self.policy, self.family, self._identity = policy, family_of(policy.action_dist), _identify(policy)
        self._normalizer, stacks = normalizer_of(policy), _stacks(policy)
        self.flat = flat = FlatParameters(each for _, parameters in stacks.values() for each in parameters)
        self.adam = LazyAdam(policy.optimizer, flat.parameters, flat.values)
        self.heads: dict[str, FastNetwork] = {}
        self.gradients: dict[str, list[np.ndarray]] = {}
        span = slice(0, 0)
        for name, (modules, parameters) in stacks.items():
            span = slice(span.stop, span.stop + sum(map(th.numel, parameters)))
            self.heads[name] = FastNetwork(policy, modules, parameters, flat.values[span])
            self.gradients[name] = split_like(flat.gradient[span], parameters)
        self.actor, self.critic = self.heads["actor"], self.heads["critic"]
        self._watch = ModuleWatch(policy)

    @staticmethod
    def obstacle(policy: ActorCriticPolicy) -> str | None:
        """Return why this class would not compute what torch does for a stock ``policy``, or None if it would."""
        if reason := input_obstacle(policy):
            return reason
        if state_shape(policy):
            return "the policy is recurrent"
        if not type(policy).__module__.startswith(("stable_baselines3.", "sb3_extra.")):
            return f"the policy is a custom class, {type(policy).__name__}"
        if type(policy.action_dist) not in _DISTRIBUTIONS:
            return f"the distribution is {type(policy.action_dist).__name__}"
        body = policy.mlp_extractor
        if type(body) is not MlpExtractor or {type(body.policy_net), type(body.value_net)} != {nn.Sequential}:
            return "the policy has a custom mlp_extractor"
        stacks = _stacks(policy).values()
        for modules, _ in stacks:
            if reason := mlp_obstacle(modules):
                return reason
        return module_obstacle(policy, [each for _, stack in stacks for each in stack])

    def refresh(self, policy: ActorCriticPolicy) -> bool:
        """Catch up with a replaced optimiser state. Return False if more changed, and this must be built anew."""
        # By identity: lists compare their items with ``==``, which tensors take element by element.
        if not self.is_bound() or list(map(id, self._identity)) != list(map(id, _identify(policy))):
            return False
        for adam in (self.adam, self.actor.adam, self.critic.adam):
            adam.refresh()
        return True

    def acts_as_before(self) -> bool:
        """Tell whether nothing in the policy has changed since the last call. Much quicker than ``obstacle``."""
        if self._watch.is_unchanged():
            return True
        self._watch = ModuleWatch(self.policy)
        return False

    def with_features(self, inputs: Inputs) -> Inputs:
        return inputs._replace(features=self.actor.features(inputs))

    def show_gradients(self) -> None:
        self.adam.show_gradient()
        self.critic.adam.show_gradient()

    def is_bound(self) -> bool:
        return self.flat.is_bound() and normalizer_of(self.policy) is self._normalizer

    def explore(self, rng: np.random.Generator, n_envs: int) -> None:
        draw_exploration(self.policy, rng, n_envs)

    def act(self, inputs: Inputs, noise: np.ndarray, use_sde: bool = False) -> Decision:
        outputs, trace = self.actor.forward(self.actor.features(inputs), inputs.masks)
        if use_sde and isinstance(spread := self.actor.spread, StateDependentSpread):
            noise = spread.noise(trace[-1])
            noise /= np.exp(outputs[:, noise.shape[1] :])  # in units of σ, as the family takes it
        return Decision(self.family.sample(outputs, noise), outputs)

    def choose(self, inputs: Inputs, deterministic: bool) -> np.ndarray | None:
        """Return what the policy's ``_predict`` would, or None if its outputs hold a NaN."""
        if deterministic:
            outputs = self.actor.outputs(inputs)
            actions = self.family.mode(outputs)
        else:
            noise = None if self.policy.use_sde else torch_noise(self.family, inputs.size)
            actions, outputs, *_ = self.act(inputs, noise, self.policy.use_sde)  # type: ignore[arg-type]
        if math.isnan(np.vdot(outputs, outputs)):
            return None
        return actions.astype(np.float32) if isinstance(self.family, BernoulliFamily) else actions

    def run(self, inputs: Inputs) -> FastPass:
        return FastPass(self, inputs)

    def move_towards(self, other: "FastBackend", share: float) -> None:
        self.flat.values += share * (other.flat.values - self.flat.values)
