"""One step of an LSTM, written out. torch's own kernel runs neither under ``vmap`` nor in NumPy."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch import nn


def lstm_cell(gates: Any, cell: Any, tanh: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Return the next h and c, from rows of the input, forget, cell and output gates' sums. For arrays or tensors."""
    size = cell.shape[1]
    # The sigmoid by way of tanh, which cannot overflow.
    opening = 0.5 + 0.5 * tanh(0.5 * gates)
    cell = opening[:, size : 2 * size] * cell + opening[:, :size] * tanh(gates[:, 2 * size : 3 * size])
    return opening[:, 3 * size :] * tanh(cell), cell


def lstm_step(lstm: nn.LSTM, inputs: th.Tensor, state: tuple[th.Tensor, th.Tensor]) -> tuple[th.Tensor, Any]:
    """Return the outputs and the next h and c, for inputs with no time axis. h and c are ``(layers, batch, width)``."""
    layers = []
    for parameters, hidden, cell in zip(lstm.all_weights, *state, strict=True):
        input_weight, hidden_weight, *biases = parameters
        gates = inputs @ input_weight.T + hidden @ hidden_weight.T + sum(biases)
        inputs, cell = lstm_cell(gates, cell, th.tanh)
        layers.append((inputs, cell))
    return inputs, tuple(map(th.stack, zip(*layers, strict=True)))
