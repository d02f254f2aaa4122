"""Reading SB3's distribution objects as this package's arrays."""

import numpy as np
import torch as th
from stable_baselines3.common import distributions as sb3
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra.networks.distributions import BernoulliFamily, CategoricalFamily, Family, GaussianFamily

# A policy that masks actions gives logits of -inf, and 0 * inf would spoil the KL and the entropy.
_LOWEST_LOGIT = -1e30


def family_of(distribution: sb3.Distribution) -> Family:
    if isinstance(distribution, sb3.CategoricalDistribution):
        return CategoricalFamily([distribution.action_dim])
    if isinstance(distribution, sb3.MultiCategoricalDistribution):
        return CategoricalFamily(distribution.action_dims)
    if isinstance(distribution, sb3.BernoulliDistribution):
        return BernoulliFamily(distribution.action_dims)
    if isinstance(distribution, sb3.StateDependentNoiseDistribution):
        return GaussianFamily(distribution.action_dim, squashed=distribution.bijector is not None)
    if isinstance(distribution, sb3.DiagGaussianDistribution):
        return GaussianFamily(distribution.action_dim, isinstance(distribution, sb3.SquashedDiagGaussianDistribution))
    raise ValueError(f"the action distribution {type(distribution).__name__} is not supported; use one of SB3's")


def parameters_of(distribution: sb3.Distribution) -> th.Tensor:
    """Return the current parameters as a new tensor. SB3 reuses the distribution object for every batch."""
    inner = distribution.distribution
    if isinstance(inner, th.distributions.Normal):
        return th.cat((inner.loc, inner.scale.log()), dim=1)
    parts = inner if isinstance(inner, list) else [inner]
    return th.cat([part.logits for part in parts], dim=1).clamp(min=_LOWEST_LOGIT)  # type: ignore[attr-defined]


class StateDependentNoise:
    """gSDE's exploration, drawn from a private generator and not from torch's global one."""

    def __init__(self, policy: ActorCriticPolicy, rng: np.random.Generator, n_envs: int) -> None:
        assert isinstance(policy.action_dist, sb3.StateDependentNoiseDistribution)
        self._distribution = policy.action_dist
        std = self._distribution.get_std(policy.log_std.detach())
        self._matrices = std * th.as_tensor(rng.standard_normal((n_envs, *std.shape))).to(std)
        # A stochastic ``predict`` uses these, and would otherwise keep the untrained policy's noise.
        self._distribution.exploration_matrices, self._distribution.exploration_mat = self._matrices, self._matrices[0]

    def standardized(self) -> np.ndarray:
        """Return the noise at the states that the actor saw last, in units of its standard deviation there."""
        latent = self._distribution._latent_sde.detach()
        noise = th.bmm(latent.unsqueeze(1), self._matrices).squeeze(1)
        return (noise / self._distribution.distribution.scale.detach()).cpu().numpy()
