"""An LSTM that takes one step at a time, in a form that runs for many sets of weights in one pass."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_extra.networks.lstm import lstm_cell, lstm_step


class SteppedLstm(nn.LSTM):
    """``nn.LSTM`` on inputs with no time axis. It is written out, since torch's kernel has no form for ``vmap``."""

    def forward(self, inputs: th.Tensor, state: tuple[th.Tensor, th.Tensor]) -> tuple[th.Tensor, Any]:  # type: ignore[override]
        return lstm_step(self, inputs, state)


class LstmPopulation:
    """
    One LSTM per row of ``weights``. It views that array, so it sees every edit in place.

    :param lstm: Only its shapes are used.
    :param weights: float32 rows that each hold its parameters, in order.
    """

    def __init__(self, lstm: nn.LSTM, weights: np.ndarray) -> None:
        parts = iter(np.split(weights, np.cumsum([each.numel() for each in lstm.parameters()]), axis=1))
        self._layers = [[next(parts).reshape(-1, *each.shape) for each in layer] for layer in lstm.all_weights]

    def forward(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each network's outputs and next state. A row's state is h and then c, each by layer."""
        following = np.empty_like(state)
        for layer, (input_weight, hidden_weight, *biases) in enumerate(self._layers):
            gates = (input_weight @ inputs[:, :, None] + hidden_weight @ state[:, 0, layer, :, None])[:, :, 0]
            inputs, cell = lstm_cell(sum(biases, gates), state[:, 1, layer], np.tanh)
            following[:, 0, layer], following[:, 1, layer] = inputs, cell
        return inputs, following
