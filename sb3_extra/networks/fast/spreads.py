"""A Gaussian policy's log σ for each row, and its derivatives. ``latent`` is what the actor's last layer is given."""

from typing import Any

import numpy as np

from sb3_extra.networks.fast.mlp import column_sums


class Spread:
    """
    The same log σ in every state.

    :param log_std: A view of the policy's parameter.
    """

    def __init__(self, log_std: np.ndarray) -> None:
        self._log_std = log_std

    def forward(self, latent: np.ndarray) -> np.ndarray:
        return self._log_std

    def vjp(self, latent: np.ndarray, cotangent: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        """Write the gradient at the parameter into ``out``, and return that at ``latent`` if there is one."""
        column_sums(cotangent, out)
        return None

    def jvp(self, latent: np.ndarray, latent_change: np.ndarray | None, tangent: np.ndarray) -> np.ndarray:
        return tangent


class StateDependentSpread(Spread):
    """
    gSDE's σ² = latent² · s² + ε, where s is the spread of the noise's weights (Raffin et al. 2021).

    :param distribution: SB3's ``StateDependentNoiseDistribution``, for its settings.
    """

    def __init__(self, log_std: np.ndarray, distribution: Any) -> None:
        self._log_std, self._distribution = log_std, distribution

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return s², and half its derivative at the parameter. Both have one column if all actions share it."""
        if not self._distribution.use_expln:
            squares = np.exp(2 * self._log_std)
            return squares, squares
        below, above = np.exp(np.minimum(self._log_std, 0)), np.maximum(self._log_std, 0) + self._distribution.epsilon
        is_above = self._log_std > 0
        s = np.where(is_above, 1 + np.log1p(above), below)
        return s * s, s * np.where(is_above, 1 / (1 + above), below)

    def _variance(self, latent_squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return latent_squares.dot(weights) + np.float32(self._distribution.epsilon)

    def forward(self, latent: np.ndarray) -> np.ndarray:
        return 0.5 * np.log(self._variance(latent * latent, self._weights()[0]))

    def vjp(self, latent: np.ndarray, cotangent: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        squares, (weights, derivatives) = latent * latent, self._weights()
        if weights.shape[1] == 1:
            cotangent = cotangent.sum(axis=1, keepdims=True)
        scaled = cotangent / self._variance(squares, weights)
        np.multiply(squares.T.dot(scaled), derivatives, out)
        return latent * scaled.dot(weights.T) if self._distribution.learn_features else None

    def jvp(self, latent: np.ndarray, latent_change: np.ndarray | None, tangent: np.ndarray) -> np.ndarray:
        squares, (weights, derivatives) = latent * latent, self._weights()
        change = squares.dot(derivatives * tangent)
        if self._distribution.learn_features and latent_change is not None:
            change += (latent * latent_change).dot(weights)
        return change / self._variance(squares, weights)

    def noise(self, latent: np.ndarray) -> np.ndarray:
        """Return what the latest draw of weights adds to the mean. As in SB3, each env has its own if they match."""
        matrices = self._distribution.exploration_matrices.detach().numpy()
        if len(latent) == len(matrices) > 1:
            return (latent[:, None] @ matrices)[:, 0]
        return latent.dot(self._distribution.exploration_mat.detach().numpy())
