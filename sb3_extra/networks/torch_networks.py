"""The seam's autograd side, which runs any actor-critic policy through the policy's own methods."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch.nn.attention import SDPBackend, sdpa_kernel

from sb3_extra.common.policies import POLICY_ALIASES
from sb3_extra.data.observations import Observations, count, take
from sb3_extra.networks.linearization import Linearization, chunks
from sb3_extra.networks.sb3_distributions import parameters_of
from sb3_extra.networks.seam import Networks, Part

_STOCK_EXTRACTORS = (FlattenExtractor, NatureCNN, CombinedExtractor)


def to_numpy(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _flatten(tensors: Sequence[th.Tensor]) -> np.ndarray:
    return to_numpy(th.cat([tensor.reshape(-1) for tensor in tensors])) if tensors else np.zeros(0, np.float32)


def _leaves(tensor: th.Tensor) -> set[int]:
    """The ids of the trainable tensors that ``tensor`` was computed from."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


@contextmanager
def _plain_kernels(policy: ActorCriticPolicy) -> Iterator[None]:
    """Avoid the fused attention and cuDNN recurrent kernels, whose backward passes autograd cannot go through."""
    was_enabled = th.backends.cudnn.enabled
    if policy.device.type == "cuda" and any(isinstance(module, th.nn.RNNBase) for module in policy.modules()):
        th.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        th.backends.cudnn.enabled = was_enabled


class TorchPart(Part):
    """
    :param function: Takes observations, and returns the outputs as a tensor.
    :param find_parameters: Returns the owned parameters.
    :param policy: The policy, for its optimiser.
    """

    def __init__(
        self,
        function: Callable[[Observations], th.Tensor],
        find_parameters: Callable[[], list[th.Tensor]],
        policy: ActorCriticPolicy,
    ) -> None:
        self.function, self._find_parameters, self._policy = function, find_parameters, policy
        if type(policy.features_extractor) is NatureCNN and policy.device.type == "cpu":
            self.chunk_size = 128  # a convolution's activations are large

    @cached_property
    def parameters(self) -> list[th.Tensor]:
        return self._find_parameters()

    def _split(self, vector: np.ndarray) -> list[th.Tensor]:
        pieces = th.as_tensor(vector, device=self._policy.device).split([each.numel() for each in self.parameters])
        return [piece.view_as(each).to(each.dtype) for piece, each in zip(pieces, self.parameters, strict=True)]

    def outputs(self, observations: Observations) -> np.ndarray:
        with th.no_grad():
            return to_numpy(self.function(observations))

    def linearize(self, observations: Observations) -> Linearization:
        parameters = self.parameters
        with th.enable_grad(), _plain_kernels(self._policy):
            outputs = self.function(observations)
        if not (parameters and outputs.requires_grad):
            values, zeros = to_numpy(outputs), np.zeros_like(self.get_vector())
            return Linearization(values, lambda _: zeros, lambda _: np.zeros_like(values))

        def vjp(cotangent: np.ndarray) -> np.ndarray:
            seed = th.as_tensor(cotangent).to(outputs)
            return _flatten(th.autograd.grad(outputs, parameters, seed, retain_graph=True, materialize_grads=True))

        @cache
        def transposed() -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
            probe = th.zeros_like(outputs, requires_grad=True)
            return probe, th.autograd.grad(outputs, parameters, probe, create_graph=True, materialize_grads=True)

        def jvp(tangent: np.ndarray) -> np.ndarray:
            # Jᵀu is linear in u, so its gradient with respect to u gives Jv. That takes no second derivative of the
            # network, and unlike forward-mode autograd it does not repeat the forward pass for each product.
            probe, products = transposed()
            # A parameter that this chunk does not use has a constant product.
            live = [pair for pair in zip(products, self._split(tangent), strict=True) if pair[0].grad_fn is not None]
            used, tangents = zip(*live, strict=True)
            return to_numpy(th.autograd.grad(used, probe, tangents, retain_graph=True)[0])

        return Linearization(to_numpy(outputs), vjp, jvp)

    def get_vector(self) -> np.ndarray:
        return _flatten(self.parameters)

    def set_vector(self, vector: np.ndarray) -> None:
        with th.no_grad():
            for parameter, values in zip(self.parameters, self._split(vector), strict=True):
                parameter.copy_(values)

    def descend(self, gradient: np.ndarray) -> bool:
        if not np.isfinite(gradient.dot(gradient)):
            return False
        # An optimiser leaves a parameter without a gradient alone, momentum and weight decay included.
        self._policy.zero_grad(set_to_none=True)
        for parameter, values in zip(self.parameters, self._split(gradient), strict=True):
            parameter.grad = values
        self._policy.optimizer.step()
        return True


class TorchNetworks(Networks):
    """The parts find their parameters on the batch given to ``prepare``, so that must come first."""

    actor: TorchPart
    critic: TorchPart

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self.policy = policy
        self._device = policy.device
        # Convolutions run faster on this layout. Only for SB3's own CNN: a custom one may call ``view``.
        self._channels_last = type(policy.features_extractor) is NatureCNN
        self._is_stock = (
            type(policy) in POLICY_ALIASES.values() and type(policy.features_extractor) in _STOCK_EXTRACTORS
        )
        self.actor = TorchPart(self._actor_outputs, self._actor_parameters, policy)
        self.critic = TorchPart(self._critic_outputs, self._critic_parameters, policy)

    def tensors(self, observations: Observations) -> Any:
        """Return a batch of observations as the policy's methods take it."""
        if isinstance(observations, dict):
            return {key: th.as_tensor(array, device=self._device) for key, array in observations.items()}
        tensor = th.as_tensor(observations, device=self._device)
        return tensor.contiguous(memory_format=th.channels_last) if self._channels_last else tensor

    def _actor_outputs(self, observations: Observations) -> th.Tensor:
        return parameters_of(self.policy.get_distribution(self.tensors(observations)))

    def _critic_outputs(self, observations: Observations) -> th.Tensor:
        return self.policy.predict_values(self.tensors(observations))

    def prepare(self, observations: Observations, actions: np.ndarray) -> None:
        first = slice(self.actor.chunk_size)
        # Custom code may route by the data, so that only the whole batch shows all the parameters that it uses.
        self._examples = take(observations, slice(2)) if self._is_stock else observations
        if not self._is_stock:
            self._check_methods_agree(take(observations, first), actions[first])

    def _check_methods_agree(self, observations: Observations, actions: np.ndarray) -> None:
        """SB3 trains through ``evaluate_actions`` alone, so a policy written for it may have left the other behind."""
        with th.no_grad():
            tensors, chosen = self.tensors(observations), self._action_tensor(actions)
            expected = self.policy.evaluate_actions(tensors, chosen)[1]
            actual = self.policy.get_distribution(tensors).log_prob(chosen)
        if not th.allclose(actual, expected, rtol=1e-3, atol=1e-3):
            raise ValueError(
                f"{type(self.policy).__name__}.get_distribution and evaluate_actions give different log-probabilities. "
                "Actions are drawn from get_distribution, as in predict: override it to match"
            )

    def _action_tensor(self, actions: np.ndarray) -> th.Tensor:
        tensor = th.as_tensor(actions, dtype=th.float32, device=self._device)
        return tensor.long().flatten() if isinstance(self.policy.action_space, spaces.Discrete) else tensor

    def _parameters_behind(self, function: Callable[[Observations], th.Tensor]) -> list[th.Tensor]:
        """The trainable parameters that ``function`` depends on, found from the graph and not from their names."""
        found: set[int] = set()
        with th.enable_grad():
            for rows in chunks(count(self._examples), self.actor.chunk_size):
                found |= _leaves(function(take(self._examples, rows)))
        return [each for each in self.policy.parameters() if id(each) in found]

    def _actor_parameters(self) -> list[th.Tensor]:
        return self._parameters_behind(self._actor_outputs)

    def _critic_parameters(self) -> list[th.Tensor]:
        actors = set(map(id, self.actor.parameters))
        return [each for each in self._parameters_behind(self._critic_outputs) if id(each) not in actors]

    def both(self, observations: Observations) -> tuple[th.Tensor, th.Tensor]:
        """Return the actor's and the critic's outputs as tensors, from one pass through any shared layers."""
        distribution = self.policy.action_dist
        before = getattr(distribution, "distribution", None)
        # The one method that gives both without sampling. Its log-probabilities of these actions are not used.
        actions = self._action_tensor(np.zeros((count(observations), get_action_dim(self.policy.action_space))))
        values, _, _ = self.policy.evaluate_actions(self.tensors(observations), actions)
        if getattr(distribution, "distribution", None) is before:  # the policy made a distribution of its own
            return self._actor_outputs(observations), values
        return parameters_of(distribution), values

    def forward(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        with th.enable_grad():
            self._outputs = self.both(observations)
        return to_numpy(self._outputs[0]), to_numpy(self._outputs[1])

    def descend(self, actor_cotangent: np.ndarray, critic_cotangent: np.ndarray, max_grad_norm: float) -> bool:
        outputs = self._outputs
        del self._outputs
        return self.descend_from(outputs, (actor_cotangent, critic_cotangent), max_grad_norm)

    def descend_from(self, outputs: Sequence[th.Tensor], cotangents: Sequence[np.ndarray], max_norm: float) -> bool:
        """``descend`` for any of the policy's outputs."""
        self.policy.optimizer.zero_grad()
        backpropagate(outputs, cotangents)
        if not th.isfinite(th.nn.utils.clip_grad_norm_(self.policy.parameters(), max_norm)):
            return False
        self.policy.optimizer.step()
        return True


def backpropagate(outputs: Sequence[th.Tensor], cotangents: Sequence[np.ndarray]) -> None:
    """Add the gradient of ``sum(cotangent * output)`` to each parameter's ``grad``, skipping frozen outputs."""
    live = [pair for pair in zip(outputs, cotangents, strict=True) if pair[0].requires_grad]
    th.autograd.backward([output for output, _ in live], [th.as_tensor(seed).to(output) for output, seed in live])
