"""An MLP's forward pass and its products with the Jacobian, in NumPy."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from torch import nn

from sb3_extra.networks.fast.activations import ACTIVATIONS


@lru_cache(maxsize=16)
def _ones(size: int) -> np.ndarray:
    return np.ones(size, dtype=np.float32)


def column_sums(array: np.ndarray, out: np.ndarray) -> None:
    """``array.sum(axis=0, out=out)``, several times faster on small arrays."""
    _ones(len(array)).dot(array, out)


class Mlp:
    """
    Linear layers with an activation between each two. It views the layers' memory, so it sees every edit in place.

    Gradients and tangents are lists of arrays in the order of the parameters: weight, bias, weight, bias and so on.
    A trace lists the first layer's inputs, then each activation's inputs and outputs.

    :param modules: ``Linear``, an activation, ``Linear``, ..., ``Linear``.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        layers = [module for module in modules if isinstance(module, nn.Linear)]
        self._weights = [layer.weight.detach().numpy() for layer in layers]
        biases = [layer.bias.detach().numpy() for layer in layers]
        self._activations = modules[1::2]
        *hidden, self._last = zip([weight.T for weight in self._weights], biases, strict=True)
        self._hidden = [
            (*layer, ACTIVATIONS[type(module)].apply, module)
            for layer, module in zip(hidden, self._activations, strict=True)
        ]

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the outputs for a float32 batch, and the trace that the products need."""
        trace = [inputs]
        for weight, bias, apply, activation in self._hidden:
            sums = inputs.dot(weight)
            sums += bias
            inputs = apply(activation, sums)
            trace += sums, inputs
        weight, bias = self._last
        outputs = inputs.dot(weight)
        outputs += bias
        return outputs, trace

    def derivatives(self, trace: list[np.ndarray]) -> list[np.ndarray]:
        """Return the derivative of each activation."""
        steps = zip(self._activations, trace[1::2], trace[2::2], strict=True)
        return [ACTIVATIONS[type(activation)].derivative(activation, x, y) for activation, x, y in steps]

    def vjp(
        self,
        trace: list[np.ndarray],
        derivatives: list[np.ndarray],
        cotangent: np.ndarray,
        out: Sequence[np.ndarray],
        at_latent: np.ndarray | None = None,
    ) -> None:
        """
        Write the gradient of ``sum(cotangent * outputs)`` into ``out``.

        :param at_latent: A further cotangent, for the last layer's inputs.
        """
        for index in range(len(derivatives), -1, -1):
            cotangent.T.dot(trace[2 * index], out[2 * index])
            column_sums(cotangent, out[2 * index + 1])
            if index:
                cotangent = cotangent.dot(self._weights[index])
                if at_latent is not None and index == len(derivatives):
                    cotangent += at_latent
                cotangent *= derivatives[index - 1]

    def jvp(
        self, trace: list[np.ndarray], derivatives: list[np.ndarray], tangents: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return how the outputs, and the last layer's inputs, change as the parameters move along ``tangents``."""
        change, latent = trace[0].dot(tangents[0].T), None
        change += tangents[1]
        for index, derivative in enumerate(derivatives, 1):
            latent = np.multiply(change, derivative, change)
            change = latent.dot(self._weights[index].T)
            change += trace[2 * index].dot(tangents[2 * index].T)
            change += tangents[2 * index + 1]
        return change, latent
