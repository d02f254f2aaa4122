"""The activations that the fast path has. To add one, give it a line in ``ACTIVATIONS``."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import nn

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Activation(NamedTuple):
    """
    An activation in NumPy. Both functions take torch's module first, for its settings.

    :param apply: Returns the outputs y for inputs x. It may write them over x if ``derivative`` does not read x.
    :param derivative: Returns dy/dx, given x and y.
    """

    apply: Callable[[Any, np.ndarray], np.ndarray]
    derivative: Callable[[Any, np.ndarray, np.ndarray], np.ndarray]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return _HALF + _HALF * np.tanh(_HALF * x)  # which, unlike exp, cannot overflow


def _tanh_derivative(_: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.subtract(_ONE, squares := y * y, squares)


def _one_or(below_zero: Any, x: np.ndarray) -> np.ndarray:
    """``np.where(x > 0, 1, below_zero)``, several times faster as it does not branch."""
    return _ONE + (x <= _ZERO) * (below_zero - _ONE)


ACTIVATIONS: dict[type, Activation] = {
    nn.Tanh: Activation(lambda _, x: np.tanh(x, x), _tanh_derivative),
    nn.ReLU: Activation(lambda _, x: np.maximum(x, _ZERO, out=x), lambda _, x, y: y > _ZERO),
    nn.LeakyReLU: Activation(
        lambda leaky, x: x * _one_or(np.float32(leaky.negative_slope), x),
        lambda leaky, x, y: _one_or(np.float32(leaky.negative_slope), x),
    ),
    nn.ELU: Activation(
        lambda elu, x: np.maximum(x, _ZERO) + np.float32(elu.alpha) * (np.exp(np.minimum(x, _ZERO)) - _ONE),
        lambda elu, x, y: _one_or(y + np.float32(elu.alpha), x),
    ),
    nn.SiLU: Activation(lambda _, x: x * _sigmoid(x), lambda _, x, y: y + _sigmoid(x) * (_ONE - y)),
}
