"""Adam on a flat array, with its state kept where ``torch.optim.Adam`` keeps it."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_extra.networks.fast.flat import set_gradients, split_like


def clipping(norm: float, max_norm: float) -> float:
    """What ``clip_grad_norm_`` multiplies a gradient of this norm by."""
    return min(1.0, max_norm / (norm + 1e-6))


class FlatAdam:
    """
    Steps some of a torch optimiser's parameters. The optimiser's state views this object's arrays, so it can be saved,
    or stepped by torch, at any time.

    :param optimizer: A plain Adam with one parameter group, whose settings are read at each step.
    :param parameters: The parameters to step.
    :param values: The array that they view, in the same order.
    """

    def __init__(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor], values: np.ndarray) -> None:
        self._optimizer, self._parameters, self._values = optimizer, parameters, values
        self._mean, self._square, self._scratch = (np.zeros_like(values) for _ in range(3))
        self._steps = np.zeros(len(parameters), dtype=np.float32)
        self._states: list[dict[str, th.Tensor]] = []
        arrays = zip(split_like(self._mean, parameters), split_like(self._square, parameters), strict=True)
        for index, (parameter, (mean, square)) in enumerate(zip(parameters, arrays, strict=True)):
            views = {"step": self._steps[index, ...], "exp_avg": mean, "exp_avg_sq": square}
            state = {name: th.from_numpy(view) for name, view in views.items()}
            for name, earlier in optimizer.state.get(parameter, {}).items():
                state[name].copy_(th.as_tensor(earlier))
            optimizer.state[parameter] = dict(state)
            self._states.append(state)
        # They differ where a parameter was frozen for a while.
        self._equal_steps = len(set(self._steps.tolist())) == 1

    def is_bound(self) -> bool:
        """False once the optimiser's state has been replaced, as ``load_state_dict`` does."""
        held = self._optimizer.state
        return all(
            held.get(parameter, {}).get(name) is tensor
            for parameter, state in zip(self._parameters, self._states, strict=True)
            for name, tensor in state.items()
        )

    def step(self, gradient: np.ndarray, max_norm: float = math.inf) -> bool:
        """Clip ``gradient`` as ``clip_grad_norm_`` does and take a step. Return False, with no step, if not finite."""
        norm = math.sqrt(gradient.dot(gradient))
        if not math.isfinite(norm):
            return False
        clip = clipping(norm, max_norm)
        group = self._optimizer.param_groups[0]
        beta1, beta2 = map(float, group["betas"])
        mean, square, scratch = self._mean, self._square, self._scratch

        mean *= beta1
        mean += np.multiply(gradient, (1 - beta1) * clip, scratch)
        square *= beta2
        np.multiply(gradient, math.sqrt(1 - beta2) * clip, scratch)
        square += np.multiply(scratch, scratch, scratch)

        self._steps += 1
        steps: Any = self._steps.item(0)
        if not self._equal_steps:
            steps = np.repeat(self._steps.astype(float), [parameter.numel() for parameter in self._parameters])
        # Both bias corrections are folded into two scalars, which saves two passes over the arrays.
        correction = (1 - beta2**steps) ** 0.5
        np.sqrt(square, scratch)
        scratch += float(group["eps"]) * correction
        np.divide(mean, scratch, scratch)
        scratch *= float(group["lr"]) * correction / (1 - beta1**steps)
        self._values -= scratch
        return True


class LazyAdam:
    """A ``FlatAdam`` that binds at its first step, so that parameters that it never steps get no state."""

    def __init__(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor], values: np.ndarray) -> None:
        self._optimizer, self._parameters, self._values = optimizer, parameters, values
        self._adam: FlatAdam | None = None
        self._latest: tuple[np.ndarray, float] | None = None

    def refresh(self) -> None:
        if self._adam is not None and not self._adam.is_bound():
            self._adam = None

    def step(self, gradient: np.ndarray, max_norm: float = math.inf) -> bool:
        if self._adam is None:
            self._adam = FlatAdam(self._optimizer, self._parameters, self._values)
        self._latest = gradient, max_norm
        return self._adam.step(gradient, max_norm)

    def show_gradient(self) -> None:
        """Put the clipped gradient of the latest step, if it has not been shown, into the parameters' ``grad``."""
        if self._latest is not None:
            (gradient, max_norm), self._latest = self._latest, None
            set_gradients(self._parameters, gradient * clipping(math.sqrt(gradient.dot(gradient)), max_norm))
