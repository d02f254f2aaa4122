"""Two ways to fit the critic. Both move only the parameters that the policy does not depend on."""

import math
from collections.abc import Iterable

import numpy as np

from sb3_extra.data.inputs import Inputs
from sb3_extra.networks.backend import Network, joined_outputs, joined_vjp
from sb3_extra.trpo._solvers import backtrack, conjugate_gradient, gauss_newton_product, trust_region_scale


def fit_by_descent(critic: Network, minibatches: Iterable[tuple[Inputs, np.ndarray]]) -> float:
    """Take an optimiser step on the squared error of each (inputs, returns). Return the mean of the errors."""
    losses = []
    for inputs, returns in minibatches:
        jacobian = critic.linearize(inputs)
        error = jacobian.outputs - returns[:, None]
        losses.append(float(np.vdot(error, error)) / len(error))
        critic.step(jacobian.vjp(error * (2 / len(error))))
    return float(np.mean(losses))


def trust_region_step(
    critic: Network,
    inputs: Inputs,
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
    jacobians = critic.linearize_in_chunks(inputs)
    old = joined_outputs(jacobians)
    error = returns[:, None] - old
    variance = _mean_square(error)
    origin = critic.get_vector()
    gradient = joined_vjp(jacobians, error / len(error))
    critic.show_gradient(-2 * gradient)
    if curvature_rows is not None:
        jacobians = critic.linearize_in_chunks(inputs.take(curvature_rows))
    product = gauss_newton_product([(jacobian, lambda change: change) for jacobian in jacobians], damping)
    direction, curvature = conjugate_gradient(product, gradient, cg_max_steps)
    if not 0 < curvature < math.inf:
        return variance
    step = min(1.0, trust_region_scale(curvature, epsilon * variance)) * direction

    # The paper takes the step as it is. The network is not linear, so the bound is checked.
    def is_acceptable(fraction: float) -> bool:
        critic.set_vector(origin + fraction * step)
        change = critic(inputs) - old
        return _mean_square(change) <= 2 * epsilon * variance and _mean_square(error - change) < variance

    if not backtrack(is_acceptable, shrinking_factor=0.8, max_tries=10):
        critic.set_vector(origin)
    return variance


def _mean_square(array: np.ndarray) -> float:
    return float(np.square(array, dtype=np.float64).mean())
