"""
ACER's equations (Wang et al. 2017, arXiv 1611.01224): the critic's targets, the ascent direction, and the trust region.

Arrays have one row per transition, for any number of segments laid end to end. The direction g and the KL's gradient k
are with respect to the distribution's statistics φ, not the network's weights.
"""

import math

import numpy as np

from sb3_extra.networks.distributions import Distribution, row_sums

# g and k divide by the probabilities, and the projection squares the quotients. This keeps them within float64.
_LOWEST_LOG_PROB = -80.0


def truncated_weights(log_rho: np.ndarray, limit: float = 1.0) -> np.ndarray:
    """Return min(limit, ρ), which cannot overflow."""
    return np.exp(np.minimum(log_rho, float(np.log(limit))))


def retrace(
    rewards: np.ndarray,
    q_values: np.ndarray,
    next_values: np.ndarray,
    traces: np.ndarray | None,
    continues: np.ndarray,
    gamma: float,
) -> np.ndarray:
    """
    Return Qret_t = r_t + γ·[V(x'_t) + continues_t·c_{t+1}·(Qret_{t+1} − Q_{t+1})].

    :param q_values: Q of the actions taken.
    :param next_values: V of each true successor, and zero after a termination.
    :param traces: The coefficients c. None stands for c = 1, which gives Q_opc.
    :param continues: False at the end of a segment or an episode.
    """
    errors = rewards + gamma * next_values - q_values
    decay = continues[:-1] * errors.dtype.type(gamma)
    if traces is not None:
        decay *= traces[1:]
    # Solves e_t += decay_t·e_{t+1} by doubling its reach each round: log2(n_steps) array operations, not n_steps.
    reach = 1
    while decay.any():
        errors[:-reach] += decay * errors[reach:]
        decay = decay[:-reach] * decay[reach:]
        reach *= 2
    return q_values + errors


def value_targets(values: np.ndarray, q_values: np.ndarray, q_ret: np.ndarray, log_rho: np.ndarray) -> np.ndarray:
    """Return the dueling network's targets for V: V + min(1, ρ)·(Qret − Q)."""
    return values + truncated_weights(log_rho) * (q_ret - q_values)


def probabilities(log_probs: np.ndarray) -> np.ndarray:
    """Return probabilities that are safe to divide by."""
    return np.exp(np.maximum(log_probs, _LOWEST_LOG_PROB), dtype=np.float64)


def correction_weights(log_rho: np.ndarray, correction_term: float) -> np.ndarray:
    """Return [1 − c/ρ]+, the share of an action's gradient that truncation at c leaves out."""
    return -np.expm1(np.minimum(math.log(correction_term) - log_rho, 0))


def discrete_direction(
    probs: np.ndarray,
    log_rho: np.ndarray,
    actions: np.ndarray,
    return_advantages: np.ndarray,
    critic_advantages: np.ndarray,
    correction_term: float,
    ent_coef: float = 0.0,
) -> np.ndarray:
    """
    Return g with respect to the probabilities, with the bias correction summed over all actions.

    :param log_rho: log π − log μ of every action.
    :param actions: The index of each action taken.
    :param return_advantages: Qret − V of those actions.
    :param critic_advantages: Q − V of every action.
    """
    taken = np.arange(len(actions)), actions
    # π(a)·∇ log π(a) is one-hot, so the correction needs no division.
    direction = (correction_weights(log_rho, correction_term) * critic_advantages).astype(np.float64)
    direction[taken] += truncated_weights(log_rho[taken], correction_term) * return_advantages / probs[taken]
    if ent_coef:
        direction -= ent_coef * (np.log(probs) + 1)
    return direction


def discrete_kl_gradient(probs: np.ndarray, average_probs: np.ndarray) -> np.ndarray:
    """Return k, the gradient of KL(average ‖ π) with respect to π's probabilities."""
    return -average_probs / probs


def may_be_projected(probs: np.ndarray, direction: np.ndarray, delta: float) -> np.ndarray:
    """Return where k·g > δ for some average policy. k·g is that policy's mean of −g/π, so at most the largest."""
    return (-direction / probs).max(axis=1) > delta


def through_softmax(probs: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Carry a gradient from the probabilities back to the logits."""
    weighted = probs * gradient
    return weighted - probs * row_sums(weighted)[:, None]


def sampled_direction(
    policy: Distribution,
    behaviour: Distribution,
    actions: np.ndarray,
    return_advantages: np.ndarray,
    fresh_actions: np.ndarray,
    fresh_advantages: np.ndarray,
    correction_term: float,
    ent_coef: float = 0.0,
) -> np.ndarray:
    """
    Return g with respect to the distribution's parameters, with the bias correction estimated from one sample.

    :param return_advantages: Q_opc − V, or Qret − V, of the actions taken.
    :param fresh_actions: One action per state, drawn from ``policy``.
    :param fresh_advantages: Q − V of those.
    """
    log_rho, fresh_log_rho = (policy.log_prob(each) - behaviour.log_prob(each) for each in (actions, fresh_actions))
    weights = truncated_weights(log_rho, correction_term) * return_advantages
    fresh_weights = correction_weights(fresh_log_rho, correction_term) * fresh_advantages
    direction = weights[:, None] * policy.score(actions) + fresh_weights[:, None] * policy.score(fresh_actions)
    if ent_coef:
        direction += ent_coef * policy.entropy_gradient(actions)
    return direction


def project(direction: np.ndarray, kl_gradient: np.ndarray, delta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the z nearest to g with k·z ≤ δ, row by row, and which rows had to move."""
    excess = row_sums(kl_gradient * direction) - delta
    moved = excess > 0
    # k is zero where the policy equals its average, but no such row exceeds δ.
    scale = np.divide(excess, row_sums(kl_gradient * kl_gradient), out=np.zeros_like(excess), where=moved)
    return direction - scale[:, None] * kl_gradient, moved
