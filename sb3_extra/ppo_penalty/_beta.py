"""The rule for the weight β of the KL penalty (Schulman et al. 2017, arXiv 1707.06347, section 4)."""

# Without bounds, a target that cannot be met would drive β to zero or infinity, and it would not come back in time.
MIN_BETA, MAX_BETA = 1e-4, 1e4


def adapt_beta(beta: float, kl: float, target_kl: float) -> float:
    """Return the next KL penalty weight."""
    if kl < target_kl / 1.5:
        beta /= 2
    elif not kl <= 1.5 * target_kl:  # NaN counts as too large
        beta *= 2
    return min(max(beta, MIN_BETA), MAX_BETA)
