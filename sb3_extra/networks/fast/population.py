"""Many MLPs of one shape, each on its own input, in one NumPy pass."""

from collections.abc import Sequence

import numpy as np
from torch import nn

_ZERO = np.float32(0)


class MlpPopulation:
    """
    One MLP per row of ``weights``. It views that array, so it sees every edit in place.

    :param modules: ``Linear``, ``Tanh`` or ``ReLU``, ``Linear``, ..., ``Linear``. Only their shapes are used.
    :param weights: float32 rows that each hold weight, bias, weight, bias and so on.
    """

    def __init__(self, modules: Sequence[nn.Module], weights: np.ndarray) -> None:
        layers, start = [], 0
        for module in modules[::2]:
            assert isinstance(module, nn.Linear)
            middle = start + module.weight.numel()
            stop = middle + module.out_features
            layers.append((weights[:, start:middle].reshape(-1, *module.weight.shape), weights[:, middle:stop, None]))
            start = stop
        is_tanh = [isinstance(module, nn.Tanh) for module in modules[1::2]]
        self._hidden = list(zip(layers[:-1], is_tanh, strict=True))
        self._last = layers[-1]

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return each network's outputs for its row of ``inputs``. No row's result depends on the others."""
        columns = inputs[:, :, None]
        for (weight, bias), is_tanh in self._hidden:
            columns = weight @ columns
            columns += bias
            if is_tanh:
                np.tanh(columns, columns)
            else:
                np.maximum(columns, _ZERO, out=columns)
        weight, bias = self._last
        columns = weight @ columns
        columns += bias
        return columns[:, :, 0]
