"""The TRPO paper's two estimates of a policy's improvement, each with its derivative with respect to every log π."""

from typing import NamedTuple

import numpy as np


def single_path(log_prob: np.ndarray, old_log_prob: np.ndarray, advantages: np.ndarray) -> tuple[float, np.ndarray]:
    """mean r·A over the rollout's own actions (section 5.1)."""
    terms = np.exp(log_prob - old_log_prob) * advantages / len(advantages)
    return float(terms.sum()), terms


class Vine(NamedTuple):
    """
    K actions tried in each of N states (section 5.2).

    :param rows: The states' rows in the rollout.
    :param actions: ``(K, N, action dimensions)``, the first action of each branch.
    :param log_proposal: ``(K, N)``, log q of those.
    :param returns: ``(K, N)``, the estimates of Q.
    """

    rows: np.ndarray
    actions: np.ndarray
    log_proposal: np.ndarray
    returns: np.ndarray

    def surrogate(self, log_prob: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean over states of Σ w·Q / Σ w, with w = π/q. Where all actions were tried that is Σ π·Q."""
        log_weights = log_prob.reshape(self.returns.shape) - self.log_proposal
        weights = np.exp(log_weights - log_weights.max(axis=0))
        weights /= weights.sum(axis=0)
        values = (weights * self.returns).sum(axis=0)
        return float(values.mean()), (weights * (self.returns - values)).ravel() / len(values)
