"""The losses of PPO (Schulman et al. 2017, arXiv 1707.06347)."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from sb3_extra.data.batch import Batch, standardize
from sb3_extra.networks.backend import Gradients, Quantities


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
        error = unclipped_error = values - returns
    else:
        change = values - old_values
        error = old_values + np.clip(change, -clip_range, clip_range) - returns
        unclipped_error = error * (np.abs(change) <= clip_range)
    return float(error.dot(error)) / len(error), unclipped_error * (2 / len(error))


class LossTerms(NamedTuple):
    """
    What one minibatch's loss was made of.

    :param ratio: r = π(a) / π_old(a), by row.
    :param surrogate: r·A or its clipped form, by row.
    :param entropy: By row, or None if the objective does not report it.
    :param value_loss: The values' mean squared error.
    """

    ratio: np.ndarray
    surrogate: np.ndarray
    entropy: np.ndarray | None
    value_loss: float


class Objective(NamedTuple):
    """
    The loss mean[−surrogate + β·KL − ent_coef·entropy + vf_coef·(V − return)²].

    Clipped PPO has β = 0, and PPO-Penalty by default no ``clip_range``. The loss is never formed as a tensor: its
    derivatives are written out here, and the backend carries them on to the weights.
    """

    beta: float
    ent_coef: float
    vf_coef: float
    clip_range: float | None
    clip_range_vf: float | None
    normalize_advantage: bool
    #: The entropy's value is needed only for a log, and takes time.
    reports_entropy: bool = False

    def __call__(self, policy: Quantities, values: np.ndarray, batch: Batch) -> tuple[LossTerms, Gradients]:
        """Return the loss's terms, and its derivatives with respect to each row's log π, KL, entropy and V."""
        size = len(values)
        advantages = standardize(batch.advantages) if self.normalize_advantage else batch.advantages
        ratio = np.exp(policy.log_prob - batch.log_probs)
        gain, d_gain_d_log_prob = surrogate(ratio, advantages, self.clip_range)
        error, d_error_d_value = value_loss(values, batch.values, batch.returns, self.clip_range_vf)
        terms = LossTerms(ratio, gain, policy.entropy if self.reports_entropy else None, error)
        gradients = Gradients(
            log_prob=d_gain_d_log_prob * (-1 / size),
            kl=self.beta / size,
            entropy=-self.ent_coef / size,
            value=self.vf_coef * d_error_d_value,
        )
        return terms, gradients


def sb3_statistics(history: list[list[LossTerms]], objective: Objective) -> dict[str, float]:
    """Return what SB3 logs of an update's minibatches. Reducing them all at once is much faster than one by one."""
    ratios, surrogates, entropies, value_losses = zip(*chain(*history), strict=True)
    sizes, ratio = np.array(list(map(len, ratios))), np.concatenate(ratios)

    def minibatch_means(rows: np.ndarray) -> np.ndarray:
        return np.add.reduceat(rows, sizes.cumsum() - sizes) / sizes

    policy_losses = -minibatch_means(np.concatenate(surrogates))
    entropy_losses = -minibatch_means(np.concatenate(entropies))
    ranges = {"clip_range": objective.clip_range, "clip_range_vf": objective.clip_range_vf}
    return {
        "policy_gradient_loss": policy_losses.mean(),
        "entropy_loss": entropy_losses.mean(),
        "value_loss": float(np.mean(value_losses)),
        "clip_fraction": minibatch_means(np.abs(ratio - 1) > objective.clip_range).mean(),
        "approx_kl": minibatch_means(approximate_kl(ratio))[-len(history[-1]) :].mean(),
        "loss": policy_losses[-1] + objective.ent_coef * entropy_losses[-1] + objective.vf_coef * value_losses[-1],
        **{name: value for name, value in ranges.items() if value is not None},
    }
