"""An MLP's forward pass and its products with the Jacobian, in NumPy."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from torch import nn

ACTIVATIONS = (nn.Tanh, nn.ReLU)

_ZERO, _ONE = np.float32(0), np.float32(1)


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

    :param modules: ``Linear``, ``Tanh`` or ``ReLU``, ``Linear``, ..., ``Linear``.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        layers = [module for module in modules if isinstance(module, nn.Linear)]
        self._weights = [layer.weight.detach().numpy() for layer in layers]
        self._biases = [layer.bias.detach().numpy() for layer in layers]
        self._is_tanh = [isinstance(module, nn.Tanh) for module in modules[1::2]]
        transposed = [weight.T for weight in self._weights]
        self._hidden = list(zip(transposed[:-1], self._biases[:-1], self._is_tanh, strict=True))
        self._last = transposed[-1], self._biases[-1]

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the outputs for a float32 batch, and each layer's inputs, which the products need."""
        trace = [inputs]
        for weight, bias, is_tanh in self._hidden:
            inputs = inputs.dot(weight)
            inputs += bias
            if is_tanh:
                np.tanh(inputs, inputs)
            else:
                np.maximum(inputs, _ZERO, out=inputs)
            trace.append(inputs)
        weight, bias = self._last
        outputs = inputs.dot(weight)
        outputs += bias
        return outputs, trace

    def slopes(self, trace: list[np.ndarray]) -> list[np.ndarray]:
        """Return the derivative of each hidden activation."""
        slopes = []
        for activations, is_tanh in zip(trace[1:], self._is_tanh, strict=True):
            if is_tanh:
                squares = activations * activations
                slopes.append(np.subtract(_ONE, squares, squares))
            else:
                slopes.append(activations > _ZERO)
        return slopes

    def vjp(
        self, trace: list[np.ndarray], slopes: list[np.ndarray], cotangent: np.ndarray, out: Sequence[np.ndarray]
    ) -> np.ndarray:
        """
        Write the gradient of ``sum(cotangent * outputs)`` into ``out``.

        :return: The gradient at the first layer's outputs. Times that layer's weight, it is the gradient at the inputs.
        """
        for index in range(len(trace) - 1, -1, -1):
            cotangent.T.dot(trace[index], out[2 * index])
            column_sums(cotangent, out[2 * index + 1])
            if index:
                cotangent = cotangent.dot(self._weights[index])
                cotangent *= slopes[index - 1]
        return cotangent

    def jvp(self, trace: list[np.ndarray], slopes: list[np.ndarray], tangents: Sequence[np.ndarray]) -> np.ndarray:
        """Return the derivative of the outputs as the parameters move along ``tangents``."""
        change = trace[0].dot(tangents[0].T)
        change += tangents[1]
        for index in range(1, len(trace)):
            change *= slopes[index - 1]
            change = change.dot(self._weights[index].T)
            change += trace[index].dot(tangents[2 * index].T)
            change += tangents[2 * index + 1]
        return change
