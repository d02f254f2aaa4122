"""
The critic's targets (Wang et al. 2017, arXiv 1611.01224).

Arrays hold one value per transition, for any number of segments laid end to end.
"""

import numpy as np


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
