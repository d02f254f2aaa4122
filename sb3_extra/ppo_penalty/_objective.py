"""The losses of PPO (Schulman et al. 2017, arXiv 1707.06347) and the rule for β."""

from typing import NamedTuple

import numpy as np

from sb3_extra.data.batch import Batch, standardize
from sb3_extra.networks.backend import Gradients, Quantities

# Without bounds, a target that cannot be met would drive β to zero or infinity, and it would not come back in time.
MIN_BETA, MAX_BETA = 1e-4, 1e4


def adapt_beta(beta: float, kl: float, target_kl: float) -> float:
    """Return the next KL penalty weight (section 4)."""
    if kl < target_kl / 1.5:
        beta /= 2
    elif not kl <= 1.5 * target_kl:  # NaN counts as too large
        beta *= 2
    return min(max(beta, MIN_BETA), MAX_BETA)


def surrogate(ratio: np.ndarray, advantages: np.ndarray, clip_range: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return r·A, or its clipped form (equation 7), and its derivative with respect to log r."""
    unclipped = ratio * advantages
    if clip_range is None:
        return unclipped, unclipped
    clipped = np.minimum(np.maximum(ratio, 1 - clip_range), 1 + clip_range) * advantages
    return np.minimum(unclipped, clipped), np.where(unclipped > clipped, np.float32(0), unclipped)


def approximate_kl(ratio: np.ndarray) -> np.ndarray:
    """Return r − 1 − log r, whose mean over the old policy's actions is KL(old‖new)."""
    return ratio - 1 - np.log(ratio)


def value_loss(
    values: np.ndarray, old_values: np.ndarray, returns: np.ndarray, clip_range: float | None
) -> tuple[float, np.ndarray]:
    """Return the mean squared error and its gradient. As in SB3, values may move ``clip_range`` at most."""
    if clip_range is None:
        error = moving = values - returns
    else:
        change = values - old_values
        error = old_values + np.clip(change, -clip_range, clip_range) - returns
        moving = error * (np.abs(change) <= clip_range)
    return float(error.dot(error)) / len(error), moving * (2 / len(error))


class Terms(NamedTuple):
    """What the loss was made of: r and the surrogate by row, and the values' mean squared error."""

    ratio: np.ndarray
    surrogate: np.ndarray
    value_loss: float


class Objective(NamedTuple):
    """The weights and ranges of the loss. The rest of PPO only minimises it."""

    beta: float
    ent_coef: float
    vf_coef: float
    clip_range: float | None
    clip_range_vf: float | None
    normalize_advantage: bool

    def __call__(self, policy: Quantities, values: np.ndarray, batch: Batch) -> tuple[Terms, Gradients]:
        """Return the terms and gradients of mean[−surrogate + β·KL − ent_coef·entropy + vf_coef·(V − return)²]."""
        size = len(values)
        advantages = standardize(batch.advantages) if self.normalize_advantage else batch.advantages
        ratio = np.exp(policy.log_prob - batch.log_probs)
        gain, by_log_prob = surrogate(ratio, advantages, self.clip_range)
        error, by_value = value_loss(values, batch.values, batch.returns, self.clip_range_vf)
        return Terms(ratio, gain, error), Gradients(
            log_prob=by_log_prob * (-1 / size),
            kl=self.beta / size,
            entropy=-self.ent_coef / size,
            value=self.vf_coef * by_value,
        )
