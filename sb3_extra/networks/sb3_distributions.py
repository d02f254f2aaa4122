"""Reading SB3's and torch's distribution objects as this package's arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common import distributions as sb3
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Bernoulli, Beta, Categorical, Independent, Normal, TransformedDistribution

from sb3_extra.data.masks import LOWEST_LOGIT
from sb3_extra.networks import reported
from sb3_extra.networks.distributions import (
    BernoulliFamily,
    CategoricalFamily,
    Family,
    GaussianFamily,
    Geometry,
    MixedFamily,
)
from sb3_extra.networks.mixed import MixedDistribution


def family_of(distribution: sb3.Distribution) -> Family:
    if isinstance(distribution, MixedDistribution):
        return MixedFamily(CategoricalFamily(distribution.choices), GaussianFamily(distribution.action_dim))
    if isinstance(distribution, sb3.CategoricalDistribution):
        return CategoricalFamily([distribution.action_dim])
    if isinstance(distribution, sb3.MultiCategoricalDistribution):
        return CategoricalFamily(list(distribution.action_dims))
    if isinstance(distribution, sb3.BernoulliDistribution):
        return BernoulliFamily(distribution.action_dims)
    if isinstance(distribution, sb3.StateDependentNoiseDistribution):
        return GaussianFamily(distribution.action_dim, squashed=distribution.bijector is not None)
    if isinstance(distribution, sb3.DiagGaussianDistribution):
        return GaussianFamily(distribution.action_dim, isinstance(distribution, sb3.SquashedDiagGaussianDistribution))
    raise ValueError(f"the action distribution {type(distribution).__name__} is not supported; use one of SB3's")


def bases_of(distribution: Any) -> list[Any]:
    """Return the torch distributions within one of SB3's, without their transforms. SB3 reuses the outer object."""
    inner = getattr(distribution, "distribution", distribution)
    while isinstance(inner, Independent | TransformedDistribution):
        inner = inner.base_dist
    return inner if isinstance(inner, list) else [inner]


def _columns_of(base: Any) -> list[th.Tensor]:
    if isinstance(base, Normal):
        return [base.loc, base.scale.log()]
    if isinstance(base, Beta):
        return [base.concentration1, base.concentration0]
    # A policy that masks actions by itself gives infinite logits.
    return [base.logits.clamp(LOWEST_LOGIT, -LOWEST_LOGIT)]


def parameters_of(bases: list[Any]) -> th.Tensor:
    return th.cat([each.reshape(len(each), -1) for base in bases for each in _columns_of(base)], dim=1)


def geometry_of(bases: list[Any]) -> Callable[[np.ndarray], Geometry] | None:
    """Return what reads ``parameters_of(bases)``, if their KL has a closed form here."""
    if all(isinstance(each, Categorical) for each in bases):
        shapes = [each.logits.shape for each in bases]
        return CategoricalFamily([shape[-1] for shape in shapes for _ in range(shape[1:-1].numel())])
    if (
        isinstance(bases[-1], Normal)
        and len(bases) > 1
        and isinstance(choices := geometry_of(bases[:-1]), CategoricalFamily)
    ):
        return MixedFamily(choices, GaussianFamily(bases[-1].batch_shape[1:].numel()))
    size = bases[0].batch_shape[1:].numel()
    known: dict[type, Any] = {Normal: GaussianFamily(size), Bernoulli: BernoulliFamily(size), Beta: reported.Beta}
    return known.get(type(bases[0])) if len(bases) == 1 else None


def draw_exploration(policy: ActorCriticPolicy, rng: np.random.Generator, n_envs: int) -> None:
    """Do as ``reset_noise`` does, from a private generator and not from torch's global one."""
    distribution: Any = policy.action_dist
    std = distribution.get_std(policy.log_std.detach())
    matrices = std * th.as_tensor(rng.standard_normal((n_envs, *std.shape))).to(std)
    distribution.exploration_matrices, distribution.exploration_mat = matrices, matrices[0]
