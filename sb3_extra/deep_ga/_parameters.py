"""A policy's parameters as one vector."""

import numpy as np
import torch as th
from torch import nn

from sb3_extra.deep_ga._genome import Blueprint
from sb3_extra.deep_ga._lstm import SteppedLstm
from sb3_extra.deep_ga._policies import MlpPolicy

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_OUTPUT_GAIN = 0.1


def ordered_parameters(policy: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters by name, in torch's order, except that a pruned layer's bias stays behind its weight."""
    named, ordered = dict(policy.named_parameters()), {}
    for name, parameter in named.items():
        owner, _, kind = name.rpartition(".")
        if kind == "bias" and f"{owner}.weight" in named and isinstance(policy.get_submodule(owner), _LAYERS):
            ordered[f"{owner}.weight"] = named[f"{owner}.weight"]
        ordered[name] = parameter
    return ordered


def read_weights(policy: nn.Module) -> np.ndarray:
    return (
        th.cat([parameter.detach().flatten() for parameter in ordered_parameters(policy).values()])
        .float()
        .cpu()
        .numpy()
    )


def write_weights(policy: nn.Module, weights: np.ndarray) -> None:
    parameters = list(ordered_parameters(policy).values())
    parts = th.from_numpy(weights).split([parameter.numel() for parameter in parameters])
    with th.no_grad():
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.copy_(part.view_as(parameter))


def frozen_names(policy: nn.Module) -> list[str]:
    return [name for name, parameter in policy.named_parameters() if not parameter.requires_grad]


def make_blueprint(policy: MlpPolicy) -> Blueprint:
    """
    Describe fresh networks as the paper does: weights N(0, 1/fan_in), a tenth of that in the output layer, biases 0.

    Frozen parameters, and those of other kinds of layer, keep the values that they have in ``policy``.
    """
    drawn = {}
    for module in policy.modules():
        if isinstance(module, _LAYERS):
            gain = _OUTPUT_GAIN if module is policy.action_net[-1] else 1.0
            drawn.update({id(module.weight): gain * module.weight[0].numel() ** -0.5, id(module.bias): 0.0})
        elif isinstance(module, SteppedLstm):
            drawn.update({id(each): each.shape[1] ** -0.5 if each.ndim == 2 else 0.0 for each in module.parameters()})
    mean = read_weights(policy)
    std, is_frozen = np.zeros_like(mean), np.zeros(len(mean), dtype=bool)
    start = 0
    for parameter in ordered_parameters(policy).values():
        part = slice(start, start := start + parameter.numel())
        if not parameter.requires_grad:
            is_frozen[part] = True
        elif id(parameter) in drawn:
            mean[part], std[part] = 0, drawn[id(parameter)]
    return Blueprint(mean, std, np.flatnonzero(is_frozen))
