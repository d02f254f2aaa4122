"""Summaries of a few seeds' scores (Agarwal et al. 2021, arXiv 2108.13264)."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import stats

N_RESAMPLES = 10_000


class Estimate(NamedTuple):
    """A statistic with its 95% interval. One score gives no interval."""

    value: float
    interval: tuple[float, float] | None


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the mean without the lowest and the highest quarter, each rounded down to whole scores."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def estimate(scores: Sequence[float], statistic: Callable[..., np.ndarray]) -> Estimate:
    """Return a statistic with its percentile bootstrap interval, which depends on nothing but the scores."""
    ordered = np.sort(scores)
    resampled = statistic(np.random.default_rng(0).choice(ordered, (N_RESAMPLES, len(ordered))), axis=-1)
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return Estimate(float(statistic(ordered, axis=-1)), (low, high) if len(ordered) > 1 else None)


def decimals(estimates: Iterable[Estimate]) -> int:
    """Return the decimals that show three digits of each value, two of each interval's width, and one of each gap."""
    estimates = list(estimates)
    values = sorted(each.value for each in estimates)
    sizes = [
        *(abs(value) / 100 for value in values),
        *((each.interval[1] - each.interval[0]) / 10 for each in estimates if each.interval),
        *(high - low for low, high in pairwise(values)),
    ]
    noise = 1e-10 * max(map(abs, values), default=0)
    return max([0, *(-math.floor(math.log10(size)) for size in sizes if size > noise)])


def gain(scores: Sequence[float], baseline: Sequence[float], n_candidates: int) -> Estimate:
    """
    Return how far one mean lies above another, with Welch's interval.

    :param n_candidates: How many sets of scores this is the best of. The interval is widened to hold for all of them
        at once with 95% (Bonferroni), so that being picked for luck does not count as being better.
    """
    difference = float(np.mean(scores) - np.mean(baseline))
    if min(len(scores), len(baseline)) < 2:
        return Estimate(difference, None)
    sizes = np.array([len(scores), len(baseline)])
    variances = np.array([np.var(scores, ddof=1), np.var(baseline, ddof=1)]) / sizes
    if not variances.any():
        return Estimate(difference, (difference, difference))
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = float(stats.t.isf(0.025 / n_candidates, freedom) * np.sqrt(variances.sum()))
    return Estimate(difference, (difference - margin, difference + margin))
