"""Keeping the average policy built like the policy, whatever a user does to that."""

import copy
from typing import Any, TypeVar

from stable_baselines3.common.policies import BasePolicy

from sb3_extra.networks.normalizer import ObservationNormalizer, normalizer_of, set_normalizer
from sb3_extra.networks.tensors import detached_tensors

Policy = TypeVar("Policy", bound=BasePolicy)


def structure(policy: BasePolicy) -> list[Any]:
    """Describe the policy's modules and parameters. Two policies that agree in this can be averaged."""
    return [
        (name, type(module), {key: each.shape for key, each in module._parameters.items() if each is not None})
        for name, module in policy.named_modules()
        if type(module) is not ObservationNormalizer
    ]


def copy_of(policy: Policy) -> Policy:
    """Return a copy without an optimiser."""
    return copy.deepcopy(policy, {**detached_tensors(policy), id(policy.optimizer): None})


def share_normalizer(policy: BasePolicy, average: BasePolicy) -> None:
    """Only weights are averaged. With one normaliser, the KL between the two policies is all due to those."""
    if normalizer_of(average) is not normalizer_of(policy):
        set_normalizer(average, normalizer_of(policy))
