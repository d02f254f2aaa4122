"""Reading SB3's and torch's distribution objects as this package's arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common import distributions as sb3
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Bernoulli, Beta, Categorical, Independent, Normal, TransformedDistribution

from sb3_extra.data.masks import LOWEST_LOGIT, mask_logits
from sb3_extra.networks import reported
from sb3_extra.networks.distributions import BernoulliFamily, CategoricalFamily, Family, GaussianFamily, Geometry


def family_of(distribution: sb3.Distribution) -> Family:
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


def parameters_of(bases: list[Any]) -> th.Tensor:
    if isinstance(first := bases[0], Normal):
        columns = [first.loc, first.scale.log()]
    elif isinstance(first, Beta):
        columns = [first.concentration1, first.concentration0]
    else:
        # A policy that masks actions by itself gives infinite logits.
        columns = [each.logits.clamp(LOWEST_LOGIT, -LOWEST_LOGIT) for each in bases]
    return th.cat([each.reshape(len(each), -1) for each in columns], dim=1)


@contextmanager
def masked_distributions(policy: ActorCriticPolicy, masks: np.ndarray | None) -> Iterator[None]:
    """Within the block, mask the logits that SB3's distribution is given, whatever the policy has done to them."""
    if masks is None:
        yield
        return
    distribution, tensor = policy.action_dist, th.as_tensor(masks, device=policy.device)
    unmasked, before = distribution.proba_distribution, vars(distribution).get("proba_distribution")
    vars(distribution)["proba_distribution"] = lambda action_logits: unmasked(
        mask_logits(action_logits, tensor, th.where)
    )
    try:
        yield
    finally:
        del vars(distribution)["proba_distribution"]
        vars(distribution).update({"proba_distribution": before} if before else {})


def geometry_of(bases: list[Any]) -> Callable[[np.ndarray], Geometry] | None:
    """Return what reads ``parameters_of(bases)``, if their KL has a closed form here."""
    if all(isinstance(each, Categorical) for each in bases):
        shapes = [each.logits.shape for each in bases]
        return CategoricalFamily([shape[-1] for shape in shapes for _ in range(shape[1:-1].numel())])
    size = bases[0].batch_shape[1:].numel()
    known: dict[type, Any] = {Normal: GaussianFamily(size), Bernoulli: BernoulliFamily(size), Beta: reported.Beta}
    return known.get(type(bases[0])) if len(bases) == 1 else None


def draw_exploration(policy: ActorCriticPolicy, rng: np.random.Generator, n_envs: int) -> None:
    """Do as ``reset_noise`` does, from a private generator and not from torch's global one."""
    distribution: Any = policy.action_dist
    std = distribution.get_std(policy.log_std.detach())
    matrices = std * th.as_tensor(rng.standard_normal((n_envs, *std.shape))).to(std)
    distribution.exploration_matrices, distribution.exploration_mat = matrices, matrices[0]
