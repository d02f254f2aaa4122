"""
The maths of ``bound_coef``.

An env gets its actions clipped, so all actions beyond a bound earn the same. A mean that has drifted far out there is
never tried against anything else, and nothing brings it back. So such actions count as slightly worse than they were.
"""

import numpy as np

from sb3_extra.data.actions import ActionLayout

#: An action is free within this many half-ranges of its range's centre. The margin lets a policy rest on a bound.
FREE_REACH = 1.5


def overshoot(layout: ActionLayout, actions: np.ndarray) -> np.ndarray:
    """
    Return Σ log(1 + d²) for each flat row, where d is how many half-ranges an amount lies beyond ``FREE_REACH``.

    The logarithm keeps this small where the range is far narrower than the policy's σ.
    """
    low, high = layout.low.astype(np.float64), layout.high.astype(np.float64)
    half_range = np.where(high > low, (high - low) / 2, 1)
    reach = np.abs(actions[:, layout.n_choices :] - (low + high) / 2) / half_range
    return np.log1p(np.maximum(reach - FREE_REACH, 0) ** 2).sum(axis=1)


def bound_penalty(layout: ActionLayout, actions: np.ndarray, advantages: np.ndarray, coef: float) -> np.ndarray:
    """
    Return what to take off each action's advantage.

    It is in units of the advantages' deviation, so rewards may have any scale. Like them it has a mean of zero, as an
    offset would only add noise to the gradient.
    """
    excess = overshoot(layout, actions)
    return (coef * advantages.std(dtype=np.float64) * (excess - excess.mean())).astype(np.float32)
