"""The torch backends' base: derivatives of whatever tensors a policy gives."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import polyak_update
from torch.nn.attention import SDPBackend, sdpa_kernel

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import Observations, map_observations
from sb3_extra.networks.backend import Backend, ForwardPass, Linearization, Network
from sb3_extra.networks.normalizer import normalizer_of
from sb3_extra.networks.tensors import to_numpy

Function = Callable[[Inputs], th.Tensor]


def _leaves(tensor: th.Tensor) -> set[int]:
    """The ids of the trainable tensors that ``tensor`` was computed from."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


@contextmanager
def plain_kernels(policy: ActorCriticPolicy) -> Iterator[None]:
    """Avoid the fused attention and cuDNN recurrent kernels, whose backward passes autograd cannot go through."""
    was_enabled = th.backends.cudnn.enabled
    if policy.device.type == "cuda" and any(isinstance(module, th.nn.RNNBase) for module in policy.modules()):
        th.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        th.backends.cudnn.enabled = was_enabled


class TorchNetwork(Network):
    """
    Its vectors are tensors, which stay on the policy's device.

    :param function: Gives the outputs as a tensor.
    :param find_parameters: Returns the owned parameters.
    :param policy: The policy, for its optimiser.
    """

    def __init__(
        self, function: Function, find_parameters: Callable[[], list[th.Tensor]], policy: ActorCriticPolicy
    ) -> None:
        self._function, self._find_parameters, self._policy = function, find_parameters, policy
        if type(policy.features_extractor) is NatureCNN and policy.device.type == "cpu":
            self.chunk_size = 128  # a convolution's activations are large

    @cached_property
    def parameters(self) -> list[th.Tensor]:
        return self._find_parameters()

    def _join(self, tensors: Sequence[th.Tensor]) -> th.Tensor:
        return th.cat([each.reshape(-1) for each in tensors]) if tensors else th.zeros(0, device=self._policy.device)

    def _split(self, vector: th.Tensor) -> list[th.Tensor]:
        pieces = vector.split([each.numel() for each in self.parameters])
        return [piece.view_as(each).to(each.dtype) for piece, each in zip(pieces, self.parameters, strict=True)]

    @th.no_grad()
    def outputs(self, inputs: Inputs) -> np.ndarray:
        return to_numpy(self._function(inputs))

    def linearize(self, inputs: Inputs) -> Linearization:
        parameters = self.parameters
        with plain_kernels(self._policy):
            outputs = self._function(inputs)
        if not (parameters and outputs.requires_grad):
            values, zeros = to_numpy(outputs), th.zeros_like(self.get_vector())
            return Linearization(values, lambda _: zeros, lambda _: np.zeros_like(values))

        def vjp(cotangent: np.ndarray) -> th.Tensor:
            seed = th.as_tensor(cotangent).to(outputs)
            return self._join(th.autograd.grad(outputs, parameters, seed, retain_graph=True, materialize_grads=True))

        @cache
        def transposed() -> tuple[th.Tensor, tuple[th.Tensor, ...]]:
            probe = th.zeros_like(outputs, requires_grad=True)
            return probe, th.autograd.grad(outputs, parameters, probe, create_graph=True, materialize_grads=True)

        def jvp(tangent: th.Tensor) -> np.ndarray:
            # Jᵀu is linear in u, so its gradient with respect to u gives Jv. That takes no second derivative of the
            # network, and unlike forward-mode autograd it does not repeat the forward pass for each product.
            probe, products = transposed()
            # A parameter that this chunk does not use has a constant product.
            live = [pair for pair in zip(products, self._split(tangent), strict=True) if pair[0].grad_fn is not None]
            used, tangents = zip(*live, strict=True)
            return to_numpy(th.autograd.grad(used, probe, tangents, retain_graph=True)[0])

        return Linearization(to_numpy(outputs), vjp, jvp)

    def get_vector(self) -> th.Tensor:
        return self._join(self.parameters).detach()

    @th.no_grad()
    def set_vector(self, vector: th.Tensor) -> None:
        for parameter, values in zip(self.parameters, self._split(vector), strict=True):
            parameter.copy_(values)

    def step(self, gradient: th.Tensor) -> bool:
        if not math.isfinite(gradient.dot(gradient)):
            return False
        # An optimiser leaves a parameter without a gradient alone, momentum and weight decay included.
        self._policy.zero_grad(set_to_none=True)
        self.show_gradient(gradient)
        self._policy.optimizer.step()
        return True

    def show_gradient(self, gradient: th.Tensor) -> None:
        for parameter, values in zip(self.parameters, self._split(gradient), strict=True):
            parameter.grad = values


class TorchPass(ForwardPass):
    """:param features: What the critic's layers were given."""

    def __init__(self, backend: "TorchBackend", actor: th.Tensor, critic: th.Tensor, features: Any = None) -> None:
        self._policy, self._parameters = backend.policy, backend.parameters
        self._outputs, self._features = [actor, critic], features
        self.actor, self.critic = to_numpy(actor), to_numpy(critic)

    def head(self, name: str, columns: np.ndarray, learn: bool) -> np.ndarray:
        n_samples, n_rows, _ = columns.shape
        with th.set_grad_enabled(learn):
            features = self._features[:n_rows].expand(n_samples, -1, -1)
            inputs = th.cat((features, th.as_tensor(columns).to(features)), dim=2)
            outputs = getattr(self._policy, name)(inputs.flatten(0, 1)).view(n_samples, n_rows)
        if learn:
            self._outputs.append(outputs)
        return to_numpy(outputs)

    def loss(self, *cotangents: np.ndarray) -> th.Tensor:
        """A scalar whose gradients at the outputs are ``cotangents``."""
        pairs = zip(self._outputs, cotangents, strict=True)
        return th.stack([(output * th.as_tensor(each).to(output)).sum() for output, each in pairs]).sum()

    def step(
        self, actor: np.ndarray, critic: np.ndarray, max_grad_norm: float, head: Any = None, extra_loss: Any = None
    ) -> bool:
        pairs = [*zip(self._outputs, (actor, critic, head), strict=False), (extra_loss, 1.0)]
        live = [pair for pair in pairs if pair[0] is not None and pair[0].requires_grad]
        self._policy.optimizer.zero_grad()
        th.autograd.backward([output for output, _ in live], [th.as_tensor(seed).to(output) for output, seed in live])
        if not th.isfinite(th.nn.utils.clip_grad_norm_(self._parameters, max_grad_norm)):
            return False
        self._policy.optimizer.step()
        return True


class TorchBackend(Backend):
    """The parts find their parameters on the batch given to ``prepare``, so that must come first."""

    actor: TorchNetwork
    critic: TorchNetwork

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self.policy, self._device = policy, policy.device
        #: Listed once, since walking the modules at each gradient step costs a few percent.
        self.parameters = list(policy.parameters())
        self.actor = TorchNetwork(self._actor_outputs, self._actor_parameters, policy)
        self.critic = TorchNetwork(self._critic_outputs, self._critic_parameters, policy)

    @abstractmethod
    def _actor_outputs(self, inputs: Inputs) -> th.Tensor: ...

    @abstractmethod
    def _critic_outputs(self, inputs: Inputs) -> th.Tensor: ...

    @abstractmethod
    def run(self, inputs: Inputs) -> TorchPass: ...

    def _captured_extractor_inputs(self, inputs: Inputs) -> Observations:
        """``extractor_inputs`` for a policy whose own methods may change the observations on their way."""
        normalizer, captured = normalizer_of(self.policy), []
        assert normalizer is not None
        with normalizer.register_forward_pre_hook(lambda _, arguments: captured.append(arguments[0])):
            self.actor(inputs)
        if not captured:
            raise ValueError(
                f"norm_obs=True cannot be honoured: {type(self.policy).__name__} does not pass observations through "
                "its features extractor, before which they are normalised. Call extract_features"
            )
        return map_observations(lambda *tensors: to_numpy(th.cat(tensors)), *captured)

    def prepare(self, inputs: Inputs, for_kl: bool = True) -> None:
        # Custom code may route by the data, so that only the whole batch shows all the parameters that it uses.
        self._examples = inputs

    def _parameters_behind(self, function: Function) -> list[th.Tensor]:
        """The trainable parameters that ``function`` depends on, found from the graph and not from their names."""
        found: set[int] = set()
        with th.enable_grad():
            for rows in self._examples.chunks(self.actor.chunk_size):
                found |= _leaves(function(self._examples.take(rows)))
        return [each for each in self.policy.parameters() if id(each) in found]

    def _actor_parameters(self) -> list[th.Tensor]:
        return self._parameters_behind(self._actor_outputs)

    def _critic_parameters(self) -> list[th.Tensor]:
        actors = set(map(id, self.actor.parameters))
        return [each for each in self._parameters_behind(self._critic_outputs) if id(each) not in actors]

    def move_towards(self, other: "TorchBackend", share: float) -> None:
        # By name: pruning changes the order of a layer's parameters.
        own, given = dict(self.policy.named_parameters()), dict(other.policy.named_parameters())
        polyak_update([given[name] for name in own], own.values(), share)
        # Batch norm's statistics are running averages already.
        buffers = dict(other.policy.named_buffers())
        for name, buffer in self.policy.named_buffers():
            buffer.copy_(buffers[name])
