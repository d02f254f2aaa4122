"""Mirrored children of one centre, and their weighted mean: a (μ/μ, λ) evolution strategy on lists of seeds."""

from collections.abc import Sequence

import numpy as np

from sb3_extra.deep_ga._genome import Genome, Individual, mutation, scaled


def mirrored_children(centre: Genome, seeds: Sequence[int], std: float) -> list[Individual]:
    """Return θ + σ·ε and then θ − σ·ε, for each seed's ε."""
    return [Individual(centre, mutation(seed, sign * std)) for seed in seeds for sign in (1, -1)]


def rank_weights(count: int) -> np.ndarray:
    """Return wᵢ ∝ ln(T + ½) − ln i for the best T, which sum to 1."""
    weights = np.log(count + 0.5) - np.log(np.arange(1, count + 1))
    return weights / weights.sum()


def recombine(best: Sequence[Individual]) -> Genome:
    """Return Σ wᵢ·θᵢ over children of one centre, best first. That is θ + Σ wᵢ·σᵢ·εᵢ: one mutation for each."""
    weights = rank_weights(len(best)).tolist()
    return best[0].stem + b"".join(scaled(child.tip, weight) for child, weight in zip(best, weights, strict=True))
