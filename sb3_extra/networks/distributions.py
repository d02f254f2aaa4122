"""
Action distributions as immutable arrays, with the derivatives that the algorithms need.

A batch of distributions is described by one ``(batch, size)`` array of parameters: logits, or means followed by log
standard deviations, or both in that order. Every derivative is with respect to that array, and every quantity is summed
over action dimensions.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

SelfGeometry = TypeVar("SelfGeometry", bound="Geometry")

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# As in SB3's TanhBijector, so that log-probabilities agree with SB3's.
_TANH_EPSILON = 1e-6
_TANH_LIMIT = 1.0 - float(np.finfo(np.float32).eps)


@cache
def _ones(size: int) -> np.ndarray:
    return np.ones(size, dtype=np.float32)


def row_sums(array: np.ndarray) -> np.ndarray:
    """``array.sum(axis=1)``, several times faster on short rows."""
    return array.dot(_ones(array.shape[1]))


def _row_maxima(array: np.ndarray) -> np.ndarray:
    # NumPy reduces along short rows slowly, and down columns quickly.
    return np.maximum.reduce(array.T.copy())


class Geometry(ABC):
    """A batch of distributions, as far as the distances between them go."""

    def __getitem__(self: SelfGeometry, rows: slice | np.ndarray) -> SelfGeometry:
        part = object.__new__(type(self))
        part.__dict__ = {name: array[rows] for name, array in vars(self).items()}
        return part

    @abstractmethod
    def kl_from(self: SelfGeometry, old: SelfGeometry) -> np.ndarray:
        """KL(old ‖ self)."""

    @abstractmethod
    def kl_gradient(self: SelfGeometry, old: SelfGeometry) -> np.ndarray:
        """The gradient of KL(old ‖ self)."""

    @abstractmethod
    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        """Each row of ``tangent`` times that row's Fisher matrix, the Hessian of the KL at zero."""


class Distribution(Geometry):
    """A batch of action distributions. Actions are ``(batch, action dimensions)`` arrays, counted from zero."""

    @abstractmethod
    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        """log π(a)."""

    @abstractmethod
    def score(self, actions: np.ndarray) -> np.ndarray:
        """The gradient of log π(a)."""

    @abstractmethod
    def entropy(self, actions: np.ndarray) -> np.ndarray:
        """The entropy. ``actions`` serve only where it has no closed form."""

    @abstractmethod
    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        """The gradient of ``entropy``."""


class Categorical(Distribution):
    def __init__(self, logits: np.ndarray) -> None:
        shifted = logits - _row_maxima(logits)[:, None]
        weights = np.exp(shifted)
        total = row_sums(weights)[:, None]
        self.log_probs = shifted - np.log(total)
        self.probs = weights / total

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return self.log_probs[np.arange(len(actions)), actions[:, 0]]

    def score(self, actions: np.ndarray) -> np.ndarray:
        return (actions == np.arange(self.probs.shape[1])) - self.probs

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return -row_sums(self.probs * self.log_probs)

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        return -self.probs * (self.log_probs + self.entropy(actions)[:, None])

    def kl_from(self, old: "Categorical") -> np.ndarray:
        # From log-probabilities, which stay finite where a probability has rounded to zero.
        return row_sums(old.probs * (old.log_probs - self.log_probs))

    def kl_gradient(self, old: "Categorical") -> np.ndarray:
        return self.probs - old.probs

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        return self.probs * (tangent - row_sums(self.probs * tangent)[:, None])


class MultiCategorical(Distribution):
    def __init__(self, logits: np.ndarray, columns: list[slice]) -> None:
        self._columns = columns
        self._parts = [Categorical(logits[:, each]) for each in columns]

    def __getitem__(self, rows: slice | np.ndarray) -> "MultiCategorical":
        part = object.__new__(MultiCategorical)
        part._columns, part._parts = self._columns, [each[rows] for each in self._parts]
        return part

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return np.sum([part.log_prob(actions[:, [index]]) for index, part in enumerate(self._parts)], axis=0)

    def score(self, actions: np.ndarray) -> np.ndarray:
        return np.hstack([part.score(actions[:, [index]]) for index, part in enumerate(self._parts)])

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return np.sum([part.entropy(actions) for part in self._parts], axis=0)

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        return np.hstack([part.entropy_gradient(actions) for part in self._parts])

    def kl_from(self, old: "MultiCategorical") -> np.ndarray:
        return np.sum([part.kl_from(before) for part, before in zip(self._parts, old._parts, strict=True)], axis=0)

    def kl_gradient(self, old: "MultiCategorical") -> np.ndarray:
        return np.hstack([part.kl_gradient(before) for part, before in zip(self._parts, old._parts, strict=True)])

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        pairs = zip(self._parts, self._columns, strict=True)
        return np.hstack([part.fisher_product(tangent[:, columns]) for part, columns in pairs])


class Bernoulli(Distribution):
    def __init__(self, logits: np.ndarray) -> None:
        self.logits = logits
        self.log_off = -np.logaddexp(0, logits)
        self.probs = np.exp(-np.logaddexp(0, -logits))

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        return row_sums(self.log_off + self.logits * (actions > 0))

    def score(self, actions: np.ndarray) -> np.ndarray:
        return (actions > 0) - self.probs

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return -row_sums(self.log_off + self.probs * self.logits)

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        return -self.fisher_product(self.logits)

    def kl_from(self, old: "Bernoulli") -> np.ndarray:
        return row_sums(old.log_off - self.log_off + old.probs * (old.logits - self.logits))

    def kl_gradient(self, old: "Bernoulli") -> np.ndarray:
        return self.probs - old.probs

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        return self.probs * np.exp(self.log_off) * tangent


class Gaussian(Distribution):
    def __init__(self, parameters: np.ndarray) -> None:
        size = parameters.shape[1] // 2
        self.mean = parameters[:, :size].copy()
        self.log_std = parameters[:, size:].copy()
        self.variance = np.exp(self.log_std + self.log_std)

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        error = actions - self.mean
        return -self.mean.shape[1] * _HALF_LOG_2PI - row_sums(0.5 * error * error / self.variance + self.log_std)

    def score(self, actions: np.ndarray) -> np.ndarray:
        error = actions - self.mean
        by_mean = error / self.variance
        return np.concatenate((by_mean, by_mean * error - 1.0), axis=1)

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return row_sums(self.log_std) + self.mean.shape[1] * (0.5 + _HALF_LOG_2PI)

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        return np.concatenate((np.zeros_like(self.mean), np.ones_like(self.mean)), axis=1)

    def kl_from(self, old: "Gaussian") -> np.ndarray:
        # Summed, not averaged: a mean would loosen a bound on it by the action count.
        spread = (old.variance + (self.mean - old.mean) ** 2) / self.variance
        return row_sums(self.log_std - old.log_std + 0.5 * (spread - 1.0))

    def kl_gradient(self, old: "Gaussian") -> np.ndarray:
        shift = self.mean - old.mean
        by_mean = shift / self.variance
        return np.concatenate((by_mean, 1.0 - old.variance / self.variance - by_mean * shift), axis=1)

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        size = self.mean.shape[1]
        return np.concatenate((tangent[:, :size] / self.variance, 2.0 * tangent[:, size:]), axis=1)


class SquashedGaussian(Gaussian):
    """tanh of a Gaussian. The KL is the Gaussian's; the entropy is estimated as −log π(a), as in SB3."""

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        inside = np.clip(actions, -_TANH_LIMIT, _TANH_LIMIT)
        return super().log_prob(np.arctanh(inside)) - row_sums(np.log(1.0 - inside**2 + _TANH_EPSILON))

    def score(self, actions: np.ndarray) -> np.ndarray:
        return super().score(np.arctanh(np.clip(actions, -_TANH_LIMIT, _TANH_LIMIT)))

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return -self.log_prob(actions)

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        return -self.score(actions)


class Mixed(Distribution):
    """Independent choices and amounts. Their quantities add up, and their derivatives lie side by side."""

    def __init__(self, choices: Distribution, amounts: Distribution, n_choices: int, n_logits: int) -> None:
        self._choices, self._amounts, self._n_choices, self._n_logits = choices, amounts, n_choices, n_logits

    def __getitem__(self, rows: slice | np.ndarray) -> "Mixed":
        return Mixed(self._choices[rows], self._amounts[rows], self._n_choices, self._n_logits)

    def _split(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return actions[:, : self._n_choices].astype(np.int64), actions[:, self._n_choices :]

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        choices, amounts = self._split(actions)
        return self._choices.log_prob(choices) + self._amounts.log_prob(amounts)

    def score(self, actions: np.ndarray) -> np.ndarray:
        choices, amounts = self._split(actions)
        return np.concatenate((self._choices.score(choices), self._amounts.score(amounts)), axis=1)

    def entropy(self, actions: np.ndarray) -> np.ndarray:
        return self._choices.entropy(actions) + self._amounts.entropy(actions)

    def entropy_gradient(self, actions: np.ndarray) -> np.ndarray:
        gradients = self._choices.entropy_gradient(actions), self._amounts.entropy_gradient(actions)
        return np.concatenate(gradients, axis=1)

    def kl_from(self, old: "Mixed") -> np.ndarray:
        return self._choices.kl_from(old._choices) + self._amounts.kl_from(old._amounts)

    def kl_gradient(self, old: "Mixed") -> np.ndarray:
        gradients = self._choices.kl_gradient(old._choices), self._amounts.kl_gradient(old._amounts)
        return np.concatenate(gradients, axis=1)

    def fisher_product(self, tangent: np.ndarray) -> np.ndarray:
        of_choices, of_amounts = tangent[:, : self._n_logits], tangent[:, self._n_logits :]
        products = self._choices.fisher_product(of_choices), self._amounts.fisher_product(of_amounts)
        return np.concatenate(products, axis=1)


class Family(ABC):
    """
    A kind of distribution. Sampling is a pure function of noise, so that the noise can be drawn once per rollout from
    a private generator, or shared between rollouts.
    """

    #: The type that ``Distribution`` wants actions in.
    action_dtype: type = np.int64

    @abstractmethod
    def __call__(self, parameters: np.ndarray) -> Distribution:
        """The distributions that ``parameters`` describe."""

    @abstractmethod
    def noise(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        """Noise for ``sample``."""

    @abstractmethod
    def sample(self, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """One action per row, as a ``(batch, action dimensions)`` array."""

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        """The actions that no noise gives."""
        return self.sample(parameters, np.zeros((), np.float32))


@dataclass
class CategoricalFamily(Family):
    """One categorical choice, or several independent ones."""

    sizes: list[int]

    def __post_init__(self) -> None:
        self._columns = [slice(start, stop) for start, stop in pairwise(accumulate(map(int, self.sizes), initial=0))]

    def __call__(self, parameters: np.ndarray) -> Distribution:
        return Categorical(parameters) if len(self._columns) == 1 else MultiCategorical(parameters, self._columns)

    def noise(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        return rng.gumbel(size=(*batch_shape, self._columns[-1].stop)).astype(np.float32)

    def sample(self, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        perturbed = parameters + noise  # the Gumbel-max trick
        if len(self._columns) == 1:
            return perturbed.argmax(axis=1)[:, None]
        return np.stack([perturbed[:, columns].argmax(axis=1) for columns in self._columns], axis=1)


@dataclass
class BernoulliFamily(Family):
    size: int

    def __call__(self, parameters: np.ndarray) -> Distribution:
        return Bernoulli(parameters)

    def noise(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        return rng.logistic(size=(*batch_shape, self.size)).astype(np.float32)

    def sample(self, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return (parameters + noise > 0).astype(np.int64)


@dataclass
class GaussianFamily(Family):
    size: int
    squashed: bool = False
    action_dtype = np.float32

    def __call__(self, parameters: np.ndarray) -> Distribution:
        return SquashedGaussian(parameters) if self.squashed else Gaussian(parameters)

    def noise(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        return rng.standard_normal((*batch_shape, self.size), dtype=np.float32)

    def sample(self, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        actions = parameters[:, : self.size] + np.exp(parameters[:, self.size :]) * noise
        return np.tanh(actions) if self.squashed else actions

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return np.tanh(parameters[:, : self.size]) if self.squashed else parameters[:, : self.size]


@dataclass
class MixedFamily(Family):
    """Categorical choices followed by Gaussian amounts. An action holds its choices as floats."""

    choices: CategoricalFamily
    amounts: GaussianFamily
    action_dtype = np.float32

    def __post_init__(self) -> None:
        self._n_logits = int(sum(self.choices.sizes))

    def __call__(self, parameters: np.ndarray) -> Distribution:
        logits, rest = parameters[:, : self._n_logits], parameters[:, self._n_logits :]
        return Mixed(self.choices(logits), self.amounts(rest), len(self.choices.sizes), self._n_logits)

    def noise(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        return np.concatenate((self.choices.noise(rng, *batch_shape), self.amounts.noise(rng, *batch_shape)), axis=-1)

    def sample(self, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
        n = self._n_logits
        choices = self.choices.sample(parameters[:, :n], noise[..., :n])
        return np.concatenate((choices, self.amounts.sample(parameters[:, n:], noise[..., n:])), 1, dtype=np.float32)

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        n = self._n_logits
        parts = self.choices.mode(parameters[:, :n]), self.amounts.mode(parameters[:, n:])
        return np.concatenate(parts, axis=1, dtype=np.float32)
