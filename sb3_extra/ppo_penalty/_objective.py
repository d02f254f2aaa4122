"""The losses of PPO (Schulman et al. 2017, arXiv 1707.06347) and the rule for β."""

import numpy as np

from sb3_extra.networks.distributions import Distribution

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


def policy_loss_gradient(
    new: Distribution, old: Distribution, actions: np.ndarray, slope: np.ndarray, beta: float, ent_coef: float
) -> np.ndarray:
    """
    Return the gradient of mean[β·KL(old‖new) − surrogate − ent_coef·entropy] with respect to ``new``'s parameters.

    :param slope: The surrogate's derivative with respect to log r.
    """
    size = len(actions)
    gradient = new.score(actions) * (slope * (-1 / size))[:, None]
    if beta:
        gradient += (beta / size) * new.kl_gradient(old)
    if ent_coef:
        gradient -= (ent_coef / size) * new.entropy_gradient(actions)
    return gradient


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
