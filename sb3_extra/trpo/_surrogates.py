"""The TRPO paper's two estimates of a policy's improvement, as functions of its distributions on a rollout."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sb3_extra.networks.distributions import Distribution


class Surrogate(Protocol):
    def value(self, new: Distribution) -> float:
        """The estimate, to be maximised."""

    def gradient(self, new: Distribution) -> np.ndarray:
        """Its gradient with respect to the parameters of ``new``."""


@dataclass
class SinglePath:
    """mean r·A over the rollout's own actions (section 5.1)."""

    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray

    def _terms(self, new: Distribution) -> np.ndarray:
        return np.exp(new.log_prob(self.actions) - self.log_probs) * self.advantages / len(self.actions)

    def value(self, new: Distribution) -> float:
        return float(self._terms(new).sum())

    def gradient(self, new: Distribution) -> np.ndarray:
        return self._terms(new)[:, None] * new.score(self.actions)


@dataclass
class Vine:
    """
    The mean over branch states of Σ w·Q / Σ w, with w = π/q (section 5.2).

    Where all actions were tried, q is constant and this is Σ π·Q.

    :param rows: The N branch states' rows in the rollout, all different.
    :param actions: ``(K, N, action dimensions)``, the first action of each branch.
    :param log_proposal: ``(K, N)``, log q of those.
    :param returns: ``(K, N)``, the estimates of Q.
    :param n_rows: The rollout's size.
    """

    rows: np.ndarray
    actions: np.ndarray
    log_proposal: np.ndarray
    returns: np.ndarray
    n_rows: int

    def _weights(self, at_states: Distribution) -> np.ndarray:
        log_weights = np.stack([at_states.log_prob(actions) for actions in self.actions]) - self.log_proposal
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return weights / weights.sum(axis=0)

    def value(self, new: Distribution) -> float:
        return float((self._weights(new[self.rows]) * self.returns).sum(axis=0).mean())

    def gradient(self, new: Distribution) -> np.ndarray:
        at_states = new[self.rows]
        weights = self._weights(at_states)
        slopes = weights * (self.returns - (weights * self.returns).sum(axis=0)) / len(self.rows)
        scores = np.stack([at_states.score(actions) for actions in self.actions])
        gradient = np.zeros((self.n_rows, scores.shape[-1]), dtype=scores.dtype)
        gradient[self.rows] = (slopes[..., None] * scores).sum(axis=0)
        return gradient


@dataclass
class WithEntropy:
    """A surrogate plus ``weight`` times the mean entropy."""

    surrogate: Surrogate
    actions: np.ndarray
    weight: float

    def value(self, new: Distribution) -> float:
        return self.surrogate.value(new) + self.weight * float(new.entropy(self.actions).mean())

    def gradient(self, new: Distribution) -> np.ndarray:
        return self.surrogate.gradient(new) + (self.weight / len(self.actions)) * new.entropy_gradient(self.actions)
