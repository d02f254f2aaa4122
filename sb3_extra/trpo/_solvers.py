"""Fisher-vector products, conjugate gradient and line search (Schulman et al. 2015, arXiv 1502.05477, appendix C)."""

import math
from collections.abc import Callable, Sequence

from sb3_extra.networks.backend import Linearization, Vector

Product = Callable[[Vector], Vector]


def gauss_newton_product(chunks: Sequence[tuple[Linearization, Product]], damping: float) -> Product:
    """
    Return v ↦ (mean JᵀMJ + damping·I)·v.

    :param chunks: For each part of a batch, its Jacobian J and the product with its metric M. With the distributions'
        Fisher matrices as M this is the policy's Fisher matrix.
    """
    n_rows = sum(len(jacobian.outputs) for jacobian, _ in chunks)

    def product(vector: Vector) -> Vector:
        total = damping * vector
        for jacobian, metric in chunks:
            total += jacobian.vjp(metric(jacobian.jvp(vector)) / n_rows)
        return total

    return product


def conjugate_gradient(
    product: Product, target: Vector, max_steps: int, tolerance: float = 1e-6
) -> tuple[Vector, float]:
    """
    Approximately solve A·x = ``target``, starting from zero. Return x and its curvature xᵀAx.

    Stops early once the residual is ``tolerance`` times the target, or at a direction without positive curvature.
    """
    solution, residual, direction = 0 * target, target, target
    squared = float(residual.dot(residual))
    small_enough = squared * tolerance**2
    for _ in range(max_steps):
        if not squared > small_enough:  # or NaN
            break
        image = product(direction)
        curvature = float(direction.dot(image))
        if not 0 < curvature < math.inf:
            break
        solution += (squared / curvature) * direction
        residual = residual - (squared / curvature) * image
        previous, squared = squared, float(residual.dot(residual))
        direction = residual + (squared / previous) * direction
    return solution, float(solution.dot(target - residual))


def trust_region_scale(curvature: float, bound: float) -> float:
    """Return the multiple of a step x, with xᵀAx = ``curvature``, at which ½·xᵀAx reaches ``bound``."""
    return math.sqrt(2 * bound / curvature)


def backtrack(is_acceptable: Callable[[float], bool], shrinking_factor: float, max_tries: int) -> float:
    """Return the first acceptable of 1, b, b², ..., or 0 if there is none."""
    fractions = (shrinking_factor**tries for tries in range(max_tries))
    return next(filter(is_acceptable, fractions), 0.0)
