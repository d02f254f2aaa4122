"""Taking weights from another model, which may be of another algorithm."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space

from sb3_extra.data.actions import ActionLayout, env_action_space, has_norm_action, has_tanh
from sb3_extra.data.spaces import space_parts

Weights = Mapping[str, th.Tensor]

_PARTS = "action_parts"


def policy_settings(policy: BasePolicy) -> dict[str, str]:
    """Return, as text, the settings that decide how ``policy`` acts but are not among its weights."""
    settings = {}
    layers = getattr(policy, "net_arch", None)
    has_hidden_layers = bool(layers.get("pi") if isinstance(layers, dict) else layers)
    if has_hidden_layers and isinstance(activation := getattr(policy, "activation_fn", None), type):
        settings["activation_fn"] = str(activation)
    if isinstance(policy.action_space, spaces.Box):
        settings["squash_output"] = str(bool(has_tanh(policy)))
    if any(map(is_image_space, space_parts(policy.observation_space).values())):
        settings["normalize_images"] = str(bool(policy.normalize_images))
    if (layout := ActionLayout(env_action_space(policy))).has_parts:
        settings[_PARTS] = str([".".join(map(str, path)) for path in layout.columns])
    return settings


def require_same_settings(source: str, theirs: Mapping[str, str], policy: BasePolicy) -> None:
    """Refuse weights that would act otherwise in ``policy`` than they did in their ``source``."""
    for name, own in policy_settings(policy).items():
        if theirs.get(name, own) != own:
            remedy = (
                "Order the action's parts alike" if name == _PARTS else f"Give the model their {name} in policy_kwargs"
            )
            raise ValueError(
                f"the weights in {source} were trained with {name}={theirs[name]}, but this policy has {own}, so they "
                f"would act otherwise here. {remedy}"
            )


def action_units(policy: BasePolicy) -> dict[str, bool | None]:
    """Return what a ``state_dict``'s metadata says of ``norm_action``: None where it would make no difference."""
    is_needless = has_tanh(policy) or ActionLayout(env_action_space(policy)).is_normalized
    return {"norm_action": None if is_needless else has_norm_action(policy)}


def metadata_of(weights: Weights) -> Mapping[str, Any]:
    """Return what torch keeps beside a ``state_dict`` for its outermost module."""
    return getattr(weights, "_metadata", {}).get("", {})


def require_same_units(metadata: Mapping[str, Any], policy: BasePolicy) -> None:
    """Refuse a ``state_dict`` whose actions are in other units. SB3's says nothing, and has the env's own."""
    theirs, own = metadata.get("norm_action", False), action_units(policy)["norm_action"]
    if {theirs, own} == {True, False}:
        raise ValueError(
            f"these weights were trained with norm_action={theirs}, but this policy has {own}, so their actions "
            "would be in other units here. Give the model their norm_action"
        )


def require_same_kind(weights: Weights, policy: BasePolicy) -> None:
    """
    Refuse a whole ``state_dict`` whose critic shows that it is of another kind of policy, with other defaults.

    Unlike a file, a ``state_dict`` does not tell which activation it was trained with.
    """
    their_layers, own_layers = (
        {name.partition(".")[0] for name in each if name.endswith(".weight")} for each in (weights, policy.state_dict())
    )
    is_whole = {"action_net", "value_net"} <= their_layers
    if is_whole and their_layers != own_layers and "activation_fn" in policy_settings(policy):
        raise ValueError(
            f"only one of the two policies has {', '.join(sorted(their_layers ^ own_layers))}, so their default "
            "activations may differ too. Name the activation_fn that the weights were trained with in policy_kwargs"
        )


def is_same_optimizer(theirs: Mapping[str, Any], own: Mapping[str, Any]) -> bool:
    """False for the state of another kind of optimiser, which torch would load and then fail on."""
    their_settings, own_settings = (each.get("param_groups", [{}])[0] for each in (theirs, own))
    return all((name in their_settings) == (name in own_settings) for name in ("betas", "alpha", "momentum"))


def misfit_heads(theirs: Weights, own: Weights, heads: Iterable[str]) -> set[str]:
    """Name the weights within these heads that only one side has, or that differ in shape."""
    prefixes = tuple(f"{head}." for head in heads)
    names = {name for name in {*theirs, *own} if name.startswith(prefixes)}
    return {name for name in names if name not in theirs or name not in own or theirs[name].shape != own[name].shape}


def keeping_own(names: set[str], theirs: Weights, own: Weights) -> dict[str, th.Tensor]:
    """Return their weights, but for these ``names``, which stay the policy's own or are left out."""
    taken = {name: tensor for name, tensor in theirs.items() if name not in names}
    return taken | {name: tensor for name, tensor in own.items() if name in names}
