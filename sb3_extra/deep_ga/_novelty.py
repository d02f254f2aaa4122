"""Novelty search (Lehman and Stanley 2011)."""

import numpy as np

# SciPy is imported where it is used: it would add a second to the start of every worker.


def novelty(behaviors: np.ndarray, archive: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return each behaviour's mean distance to its nearest neighbours among the other behaviours and the archive."""
    from scipy.spatial import KDTree

    points = np.concatenate([behaviors, archive]) if len(archive) else behaviors
    # The nearest point is the behaviour itself.
    ranks = list(range(2, min(n_neighbors + 1, len(points)) + 1))
    distances, _ = KDTree(points).query(behaviors, k=ranks)
    return distances.mean(axis=1)


def blend(returns: np.ndarray, novelties: np.ndarray, novelty_weight: float) -> np.ndarray:
    """Return selection scores. Ranks are mixed, not values, so the weight is free of both quantities' units."""
    from scipy.stats import rankdata

    return (1 - novelty_weight) * rankdata(returns) + novelty_weight * rankdata(novelties)


def extend_archive(
    archive: np.ndarray, behaviors: np.ndarray, probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the archive with each behaviour added with ``probability``."""
    added = behaviors[rng.random(len(behaviors)) < probability]
    return np.concatenate([archive, added]) if len(archive) else added
