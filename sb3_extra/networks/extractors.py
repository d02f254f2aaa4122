"""SB3's features extractors, and one for the Dict keys that SB3's cannot take."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

_ATTRIBUTES = ("features_extractor", "pi_features_extractor", "vf_features_extractor")


def is_module_name(key: Any) -> bool:
    """Tell whether ``nn.ModuleDict`` takes a key. It refuses "joint.angle", and its own attributes such as "values"."""
    return isinstance(key, str) and key != "" and "." not in key and not hasattr(nn.ModuleDict(), key)


class AnyKeyExtractor(CombinedExtractor):
    """SB3's ``CombinedExtractor``, with each part's module named by the part's position and not by its key."""

    def __init__(self, observation_space: spaces.Dict, **kwargs: Any) -> None:
        names = {key: f"part_{index}" for index, key in enumerate(observation_space.spaces)}
        super().__init__(spaces.Dict([(name, observation_space[key]) for key, name in names.items()]), **kwargs)
        self._names = names

    def forward(self, observations: dict[Any, th.Tensor]) -> th.Tensor:
        return super().forward({name: observations[key] for key, name in self._names.items()})


#: The extractors that only flatten a vector, and whose whole computation this package knows.
STOCK_EXTRACTORS = (FlattenExtractor, CombinedExtractor, AnyKeyExtractor)


def extractors_of(policy: nn.Module) -> list[nn.Module]:
    """Return the policy's features extractors, each once."""
    found = (policy._modules.get(name) for name in _ATTRIBUTES)
    return list(dict.fromkeys(each for each in found if each is not None))


def only_flattens(extractor: Any, space: spaces.Space) -> bool:
    """Tell whether a stock extractor still has just a ``Flatten`` for each part of ``space``, in its order."""
    if not isinstance(space, spaces.Dict):
        return type(extractor.flatten) is nn.Flatten
    names = extractor._names.values() if isinstance(extractor, AnyKeyExtractor) else space.spaces
    layers = extractor.extractors
    return list(layers) == list(names) and all(type(layer) is nn.Flatten for layer in layers.values())
