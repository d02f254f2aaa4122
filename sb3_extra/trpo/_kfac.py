"""The K-FAC optimiser."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch as th
from torch import nn

from sb3_extra.trpo._kronecker import (
    Layer,
    blend,
    damped_inverses,
    factors,
    input_rows,
    is_factorable,
    output_rows,
    times_inverse,
)
from sb3_extra.trpo._solvers import trust_region_scale

#: The inputs and outputs of each call of each layer.
Calls = dict[Layer, list[tuple[th.Tensor, th.Tensor]]]


@contextmanager
def recording_calls(root: nn.Module) -> Iterator[Calls]:
    """Record the calls of the layers that can be factored. A layer that shares a parameter cannot."""
    calls: Calls = {}

    def record(layer: Any, inputs: tuple[th.Tensor, ...], outputs: th.Tensor) -> th.Tensor:
        if outputs.requires_grad:
            calls.setdefault(layer, []).append((inputs[0].detach(), outputs))
        return outputs.clone()  # in case an in-place activation follows

    modules = list(root.modules())
    owners = Counter(id(each) for module in modules for each in module.parameters(recurse=False))
    hooks = [
        module.register_forward_hook(record)
        for module in modules
        if is_factorable(module) and all(owners[id(each)] == 1 for each in module.parameters())
    ]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


class KFAC(th.optim.Optimizer):
    """
    Natural-gradient steps within a trust region, on a block-diagonal estimate of the Fisher matrix.

    Linear and Conv2d layers get Kronecker-factored blocks, and every other parameter a diagonal one. The state is only
    ever replaced, never written in place, since ``load_state_dict`` shares tensors with its source.
    """

    def __init__(self, parameters: Sequence[th.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self._layers: dict[th.Tensor, Layer] = {}

    def observe(
        self,
        calls: Calls,
        log_likelihood: th.Tensor,
        batch_size: int,
        decay: float,
        known_diagonals: dict[th.Tensor, float],
    ) -> None:
        """
        Add a batch to the running estimate, unless it gives one that is not finite.

        :param calls: The layers' calls in the batch's forward pass.
        :param log_likelihood: The sum over the batch, of targets sampled from the model itself, or anything with the
            same gradient.
        :param known_diagonals: Parameters whose Fisher matrix is a known multiple of the identity.
        """
        self._layers = {layer.weight: layer for layer in calls}
        covered = {id(each) for layer in calls for each in layer.parameters()} | set(map(id, known_diagonals))
        others = [each for each in self.param_groups[0]["params"] if each.requires_grad and id(each) not in covered]
        targets = [outputs for each in calls.values() for _, outputs in each] + others
        gradients = iter(
            th.autograd.grad(log_likelihood, targets, retain_graph=True, materialize_grads=True) if targets else ()
        )
        estimates: dict[th.Tensor, dict[str, th.Tensor]] = {}
        for layer, each in calls.items():
            dtype = layer.weight.dtype  # under autocast, a layer's inputs and outputs have less precision
            inputs = th.cat([input_rows(layer, inputs.to(dtype)) for inputs, _ in each])
            outputs = th.cat([output_rows(layer, next(gradients).to(dtype)) for _ in each])
            estimates[layer.weight] = dict(zip("ag", factors(inputs, outputs, batch_size), strict=True))
        for parameter in others:
            # The samples' gradients are independent with mean zero, so the square of their sum estimates Σ g².
            estimates[parameter] = {"diagonal": next(gradients) ** 2 / batch_size}
        for parameter, value in known_diagonals.items():
            estimates[parameter] = {"diagonal": th.full_like(parameter, value)}
        if math.isfinite(sum(float(each.sum()) for estimate in estimates.values() for each in estimate.values())):
            for parameter, estimate in estimates.items():
                self._average(self.state[parameter], estimate, decay)

    @staticmethod
    def _average(state: dict[str, Any], estimate: dict[str, th.Tensor], decay: float) -> None:
        state["batches"] = state.get("batches", 0) + 1
        weight = max(1 - decay, 1 / state["batches"])  # a plain mean at first, which has no bias
        for name, value in estimate.items():
            move = th.lerp if name == "diagonal" else blend
            state[name] = move(state[name], value, weight) if name in state else value

    def refresh_inverses(self, damping: float, only_missing: bool = False) -> None:
        for weight in self._layers:
            state = self.state[weight]
            if "a" in state and not (only_missing and state.get("inverses")):
                state["inverses"] = list(damped_inverses(state["a"], state["g"], damping) or ())

    def precondition(self, gradients: dict[th.Tensor, th.Tensor], damping: float) -> dict[th.Tensor, th.Tensor] | None:
        """Return the damped inverse Fisher matrix times ``gradients``, or None if a block has no inverse."""
        natural: dict[th.Tensor, th.Tensor] = {}
        for weight, layer in self._layers.items():
            if weight not in gradients:
                continue
            if not (inverses := self.state[weight].get("inverses")):
                return None
            parameters = [weight] if layer.bias is None else [weight, layer.bias]  # the order of the factor's columns
            columns = [gradients[each].reshape(len(weight), -1) for each in parameters]
            matrix = times_inverse(times_inverse(th.cat(columns, dim=1).T, inverses[1]).T, inverses[0])
            solved = matrix.split([each.shape[1] for each in columns], 1)
            natural.update({each: part.reshape(each.shape) for each, part in zip(parameters, solved, strict=True)})
        for parameter, gradient in gradients.items():
            if parameter not in natural:
                if "diagonal" not in self.state[parameter]:
                    return None
                natural[parameter] = gradient / (self.state[parameter]["diagonal"] + damping)
        return natural

    @th.no_grad()
    def natural_step(
        self, gradients: dict[th.Tensor, th.Tensor], max_kl: float, damping: float, momentum: float
    ) -> float:
        """
        Step by min(lr, sqrt(2·max_kl / ΔᵀFΔ))·Δ, with Δ the natural gradient (Wu et al. 2017, section 3.2).

        :return: That multiple of Δ; or 0, with no change, if the gradient is zero or the curvature is bad.
        """
        natural = self.precondition(gradients, damping)
        if natural is None:
            return 0.0
        curvature = sum(float((natural[each] * gradient).sum()) for each, gradient in gradients.items())
        if not 0 < curvature < math.inf:
            return 0.0
        scale = min(self.param_groups[0]["lr"], trust_region_scale(curvature, max_kl))
        if scale == 0:
            return 0.0
        for parameter, direction in natural.items():
            state = self.state[parameter]
            # An average of steps within the trust region is within it too.
            state["velocity"] = momentum * state.get("velocity", 0.0) + ((1 - momentum) * scale) * direction
            parameter -= state["velocity"]
        return scale
