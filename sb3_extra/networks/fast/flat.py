"""Torch parameters that are views of one NumPy array."""

from collections.abc import Iterable

import numpy as np
import torch as th


class FlatParameters:
    """
    Moves parameters into one array, so that torch and NumPy read and write the same memory.

    :param parameters: float32 parameters on the CPU.
    """

    def __init__(self, parameters: Iterable[th.Tensor]) -> None:
        self.parameters = list(parameters)
        self.sizes = [parameter.numel() for parameter in self.parameters]
        self.values = np.empty(sum(self.sizes), dtype=np.float32)
        self.gradient = np.zeros_like(self.values)
        with th.inference_mode(False):  # or a caller's inference mode would leave weights that cannot be trained
            for parameter, view in zip(self.parameters, self.split(self.values), strict=True):
                view[...] = parameter.detach().numpy()
                parameter.data = th.from_numpy(view)
        self._addresses = self._current_addresses()

    def _current_addresses(self) -> list[int]:
        return list(map(th.Tensor.data_ptr, self.parameters))

    def is_bound(self) -> bool:
        """False once something has assigned to a parameter's ``data``, as ``load_from_vector`` does."""
        return self._addresses == self._current_addresses()

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        return split_like(vector, self.parameters)


def split_like(vector: np.ndarray, parameters: list[th.Tensor]) -> list[np.ndarray]:
    """Return views of ``vector`` with the shapes of ``parameters``."""
    views, start = [], 0
    for parameter in parameters:
        stop = start + parameter.numel()
        views.append(vector[start:stop].reshape(parameter.shape))
        start = stop
    return views


def set_gradients(parameters: list[th.Tensor], gradient: np.ndarray) -> None:
    for parameter, view in zip(parameters, split_like(gradient.astype(np.float32), parameters), strict=True):
        parameter.grad = th.from_numpy(view)
