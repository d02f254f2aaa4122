"""Many MLPs of one shape, each on its own input, in one NumPy pass."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from sb3_extra.networks.fast.activations import ACTIVATIONS


class MlpPopulation:
    """
    One MLP per row of ``weights``. It views that array, so it sees every edit in place.

    :param modules: ``Linear``, an activation, ``Linear``, ..., ``Linear``. Their own weights are not used.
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
        self._hidden = list(zip(layers[:-1], modules[1::2], strict=True))
        self._last = layers[-1]

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return each network's outputs for its row of ``inputs``. No row's result depends on the others."""
        columns = inputs[:, :, None]
        for (weight, bias), activation in self._hidden:
            columns = weight @ columns
            columns += bias
            columns = ACTIVATIONS[type(activation)].apply(activation, columns)
        weight, bias = self._last
        columns = weight @ columns
        columns += bias
        return columns[:, :, 0]
