"""What keeps a network or an optimiser off the fast path. Each function returns the reason in words, or None."""

from collections.abc import Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_extra.data.spaces import space_parts
from sb3_extra.networks.extractors import AnyKeyExtractor, extractors_of, only_flattens
from sb3_extra.networks.fast.activations import ACTIVATIONS
from sb3_extra.networks.normalizer import HOOK_KEY, normalizer_of

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_METHODS = frozenset(
    {
        "forward",
        "forward_actor",
        "forward_critic",
        "extract_features",
        "evaluate_actions",
        "get_distribution",
        "predict_values",
        "_get_action_dist_from_latent",
        "_compiled_call_impl",
    }
)


def input_obstacle(policy: BasePolicy) -> str | None:
    """None if ``Features`` gives what SB3's preprocessing, the policy's normaliser and its extractors would."""
    space, extractors, normalizer = policy.observation_space, extractors_of(policy), normalizer_of(policy)
    expected = (CombinedExtractor, AnyKeyExtractor) if isinstance(space, spaces.Dict) else (FlattenExtractor,)
    for extractor in extractors:
        if type(extractor) not in expected:
            return f"the features extractor is {type(extractor).__name__}"
    if any(map(is_image_space, space_parts(space).values())):
        return "the observations are images"
    for extractor in extractors:
        if not only_flattens(extractor, space):
            return f"the {type(extractor).__name__} does more than flatten"
        if extractor._forward_pre_hooks.get(HOOK_KEY) != (normalizer and normalizer.before_extractor):
            return f"the {type(extractor).__name__} does not use the policy's normaliser"
    return None


def mlp_obstacle(modules: Sequence[nn.Module]) -> str | None:
    """None if ``Mlp(modules)`` computes what calling the modules in turn would."""
    for index, module in enumerate(modules):
        if type(module) not in (ACTIVATIONS if index % 2 else (nn.Linear,)):
            return f"the network has a {type(module).__name__} layer"
        if isinstance(module, nn.Linear) and module.bias is None:
            return "a layer has no bias"
    if len(modules) % 2 == 0:
        return "the network ends in an activation"
    return None


def _has_users_hook(module: nn.Module) -> bool:
    return any(key != HOOK_KEY for kind in _HOOKS for key in getattr(module, kind))


def module_obstacle(root: nn.Module, expected: Sequence[th.Tensor]) -> str | None:
    """None if nothing intercepts calls to ``root``, and ``expected`` are just its parameters, all trainable."""
    if any(getattr(torch_module, f"_global{kind}") for kind in _HOOKS):
        return "a global module hook is registered"
    held: set[int] = set()
    for module in root.modules():
        attributes = vars(module)
        if any(map(attributes.get, _HOOKS)) and _has_users_hook(module):
            return f"a {type(module).__name__} has a hook"
        if not _METHODS.isdisjoint(attributes):
            return f"a method of a {type(module).__name__} was replaced"
        held.update(map(id, module._parameters.values()))
    if len(held) != len(expected) or held != set(map(id, expected)):
        return "the policy has shared or extra parameters"
    for parameter in expected:
        if not parameter.is_cpu:
            return f"the device is {parameter.device}"
        if parameter.dtype is not th.float32:
            return f"the parameters are {parameter.dtype}"
        if not parameter.requires_grad:
            return "some parameters are frozen"
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            return "a parameter has a hook"
    return None


def optimizer_obstacle(policy: BasePolicy) -> str | None:
    """None if ``FlatAdam`` takes the steps that the policy's optimiser would."""
    optimizer, parameters = policy.optimizer, policy.parameters()
    if type(optimizer) is not th.optim.Adam:
        return f"the optimiser is {type(optimizer).__name__}"
    group, *others = optimizer.param_groups
    if others or set(map(id, group["params"])) != set(map(id, parameters)):
        return "the optimiser has its own parameter groups"
    for option in ("weight_decay", "amsgrad", "maximize", "capturable", "differentiable"):
        if group[option]:
            return f"the optimiser uses {option}"
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    if any(hooks) or _global_optimizer_pre_hooks or _global_optimizer_post_hooks or "step" in vars(optimizer):
        return "the optimiser's step is hooked or wrapped"
    return None
