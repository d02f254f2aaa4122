"""
The distributions of a policy that is not a stock one.

Its outputs are the log-probability of each row's action and the entropy, as ``evaluate_actions`` reports them, followed
by the parameters of a ``Geometry``, which gives the KL and the Fisher matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from sb3_extra.networks.distributions import Distribution, Family, Geometry, row_sums


class Beta(Geometry):
    """From the α of each action dimension, followed by each β."""

    def __init__(self, parameters: np.ndarray) -> None:
        self.shapes = parameters.astype(np.float64)
        alpha, beta = np.hsplit(self.shapes, 2)
        self.log_normalizer = row_sums(special.betaln(alpha, beta))
        self.totals = np.tile(alpha + beta, 2)
        #: E log x, then E log(1 − x).
        self.moments = special.digamma(self.shapes) - special.digamma(self.totals)

    def kl_from(self, old: "Beta") -> np.ndarray:
        return self.log_normalizer - old.log_normalizer - row_sums((self.shapes - old.shapes) * old.moments)

    def kl_gradient(self, old: "Beta") -> np.ndarray:
        return self.moments - old.moments

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        together = np.tile(np.add(*np.hsplit(tangent, 2)), 2)
        return special.polygamma(1, self.shapes) * tangent - special.polygamma(1, self.totals) * together


class Estimated(Geometry):
    """From log π of actions that the old policy drew: with r = π/π_old, r − 1 − log r is an unbiased KL."""

    def __init__(self, log_probs: np.ndarray) -> None:
        self.log_probs = log_probs

    def kl_from(self, old: "Estimated") -> np.ndarray:
        return (self.kl_gradient(old) - (self.log_probs - old.log_probs))[:, 0]

    def kl_gradient(self, old: "Estimated") -> np.ndarray:
        return np.expm1(self.log_probs - old.log_probs)

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        return tangent


class Reported(Distribution):
    """Knows only the actions that the outputs were computed for."""

    def __init__(self, outputs: np.ndarray, geometry: Geometry) -> None:
        self._outputs, self._geometry = outputs, geometry

    def _unit(self, column: int) -> np.ndarray:
        gradient = np.zeros_like(self._outputs)
        gradient[:, column] = 1
        return gradient

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return self._outputs[:, 0]

    def score(self, actions: np.ndarray) -> np.ndarray:
        return self._unit(0)

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return self._outputs[:, 1]

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        return self._unit(1)

    def kl_from(self, old: "Reported") -> np.ndarray:
        return self._geometry.kl_from(old._geometry)

    def kl_gradient(self, old: "Reported") -> np.ndarray:
        return np.pad(self._geometry.kl_gradient(old._geometry), ((0, 0), (2, 0)))

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        return np.pad(self._geometry.fisher_product(tangent[:, 2:]), ((0, 0), (2, 0)))


@dataclass
class ReportedFamily(Family):
    """The policy draws its own actions, so the noise is a seed for it."""

    geometry: Callable[[np.ndarray], Geometry] = Estimated
    action_dtype = np.float32

    def __call__(self, parameters: np.ndarray) -> Distribution:
        return Reported(parameters, self.geometry(parameters[:, 2:]))

    def noise(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        return rng.integers(2**63, size=(*batch_shape, 1))

    def sample(self, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Placeholders: ``Reported`` scores the actions that the policy has drawn already."""
        return noise
