"""Two ways to fit the critic. Both move only the parameters that the policy does not depend on."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from sb3_extra.common.networks import Part
from sb3_extra.common.spaces import Observations, take
from sb3_extra.trpo._solvers import backtrack, conjugate_gradient, gauss_newton_product, trust_region_scale


def fit_by_descent(critic: Part, minibatches: Iterable[tuple[Observations, np.ndarray]]) -> float:
    """Take an optimiser step on the squared error of each (observations, returns). Return the mean of the errors."""
    losses = []
    for observations, returns in minibatches:
        jacobian = critic.linearize(observations)
        error = jacobian.outputs - returns[:, None]
        losses.append(float(np.vdot(error, error)) / len(error))
        critic.descend(jacobian.vjp(error * (2 / len(error))))
    return float(np.mean(losses))


def trust_region_step(
    critic: Part,
    observations: Observations,
    returns: np.ndarray,
    epsilon: float,
    *,
    damping: float,
    cg_max_steps: int,
    curvature_rows: np.ndarray | None = None,
) -> float:
    """
    Take one Gauss-Newton step with mean (V − V_old)² / 2σ² ≤ ``epsilon``, where σ² is the mean squared error before it
    (Schulman et al. 2016, arXiv 1506.02438, section 5). Return σ².
    """
    chunks = critic.linearize_in_chunks(observations)
    old = np.concatenate([jacobian.outputs for _, jacobian in chunks])
    error = returns[:, None] - old
    variance = _mean_square(error)
    origin = critic.get_vector()
    gradient = np.zeros_like(origin)
    for rows, jacobian in chunks:
        gradient += jacobian.vjp(error[rows] / len(error))
    if curvature_rows is not None:
        chunks = critic.linearize_in_chunks(take(observations, curvature_rows))
    identity: Callable[[np.ndarray], np.ndarray] = np.asarray
    product = gauss_newton_product([(jacobian, identity) for _, jacobian in chunks], damping)
    direction = conjugate_gradient(product, gradient, cg_max_steps)
    curvature = float(direction.dot(product(direction)))
    if not 0 < curvature < math.inf:
        return variance
    step = min(1.0, trust_region_scale(curvature, epsilon * variance)) * direction

    # The paper takes the step as it is. The network is not linear, so the bound is checked.
    def is_acceptable(fraction: float) -> bool:
        critic.set_vector(origin + fraction * step)
        change = critic(observations) - old
        return _mean_square(change) <= 2 * epsilon * variance and _mean_square(error - change) < variance

    if not backtrack(is_acceptable, shrinking_factor=0.8, max_tries=10):
        critic.set_vector(origin)
    return variance


def _mean_square(array: np.ndarray) -> float:
    return float(np.square(array, dtype=np.float64).mean())
