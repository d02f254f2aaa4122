"""
The observation statistics that a policy carries, so that it takes the env's own observations.

They are a module of the policy, ``obs_normalizer``, so they are in its ``state_dict`` and move with it to a device.
The module runs just before each features extractor, as that is the one step that all of SB3's methods go through.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_extra.data.masks import MASK_KEY
from sb3_extra.data.normalization import LIMIT, Scaling, columns_of, joined_rows, merged_moments, observation_scale
from sb3_extra.data.observations import WHOLE, Observations
from sb3_extra.data.spaces import space_parts
from sb3_extra.networks.extractors import extractors_of
from sb3_extra.networks.tensors import to_numpy

NAME = "obs_normalizer"
#: The key of the normaliser among an extractor's forward pre-hooks. torch gives no hook a negative one.
HOOK_KEY = -1


class ObservationNormalizer(nn.Module):
    """
    Computes clip((x − center) · scale) on some parts of the observation.

    ``count``, ``mean`` and ``std`` describe all observations so far. ``center`` and ``scale`` follow them only in
    ``use_statistics``, so that a rollout and its update see the same function.

    :param shapes: The shape of each part to normalise, by its key. The buffers join the parts in this order.
    """

    count: th.Tensor
    mean: th.Tensor
    #: What float32 has rounded off ``mean``. Without it, small batches could not move a large mean.
    mean_rest: th.Tensor
    std: th.Tensor
    center: th.Tensor
    scale: th.Tensor

    def __init__(self, shapes: dict[Any, tuple[int, ...]]) -> None:
        super().__init__()
        self.shapes, self._columns = shapes, columns_of(shapes)
        size = sum(map(math.prod, shapes.values()))
        self.register_buffer("count", th.zeros((), dtype=th.int64))
        for name, value in {"mean": 0.0, "mean_rest": 0.0, "std": 0.0, "center": 0.0, "scale": 1.0}.items():
            self.register_buffer(name, th.full((size,), value, dtype=th.float32))

    def forward(self, observations: Any) -> Any:
        if not isinstance(observations, dict):
            return self._normalized(observations, WHOLE)
        return {key: self._normalized(part, key) if key in self.shapes else part for key, part in observations.items()}

    def _normalized(self, values: th.Tensor, key: Any) -> th.Tensor:
        center, scale = self.center, self.scale
        if len(self.shapes) > 1:
            center, scale = center[self._columns[key]], scale[self._columns[key]]
        if len(shape := self.shapes[key]) != 1:
            center, scale = center.view(shape), scale.view(shape)
        return ((values - center) * scale).clamp(-LIMIT, LIMIT)

    def before_extractor(self, _extractor: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return self(arguments[0]), *arguments[1:]

    def scaling(self) -> Scaling:
        """Return ``forward`` in NumPy. On the CPU it shares this module's memory, and so follows it."""
        return Scaling(self.shapes, to_numpy(self.center), to_numpy(self.scale))

    def moments(self) -> tuple[int, np.ndarray, np.ndarray]:
        mean = np.add(to_numpy(self.mean), to_numpy(self.mean_rest), dtype=np.float64)
        return int(self.count), mean, to_numpy(self.std)

    def set_moments(self, count: int, mean: np.ndarray, std: np.ndarray) -> None:
        self.count.fill_(count)
        _write(self.mean, mean)
        _write(self.mean_rest, mean - mean.astype(np.float32))
        _write(self.std, std)

    def observe(self, observations: Observations) -> None:
        """Add a batch to the statistics. The module's outputs do not change yet."""
        self.set_moments(*merged_moments(*self.moments(), joined_rows(observations, self.shapes)))

    def use_statistics(self) -> None:
        """Normalise by all that has been observed, if anything has."""
        if self.count:
            self.center.copy_(self.mean)
            _write(self.scale, observation_scale(to_numpy(self.mean), to_numpy(self.std)))

    def center_on(self, observations: Observations) -> None:
        """Before there are statistics, at least take a large offset away."""
        _write(self.center, joined_rows(observations, self.shapes).mean(axis=0, dtype=np.float64))


def _write(buffer: th.Tensor, values: np.ndarray) -> None:
    buffer.copy_(th.from_numpy(values.astype(np.float32)))


def normalized_shapes(policy: BasePolicy) -> dict[Any, tuple[int, ...]]:
    """Return the shapes of the parts that are measurements: no image, no discrete part, and no action mask."""
    return {
        key: part.shape
        for key, part in space_parts(policy.observation_space).items()
        if isinstance(part, spaces.Box)
        and not is_image_space(part, normalized_image=not policy.normalize_images)
        and key != MASK_KEY
    }


def normalizer_of(policy: nn.Module) -> ObservationNormalizer | None:
    return policy._modules.get(NAME)  # type: ignore[return-value]


def add_normalizer(policy: BasePolicy) -> ObservationNormalizer:
    with th.inference_mode(False):  # or its buffers could never be updated
        normalizer = ObservationNormalizer(normalized_shapes(policy)).to(policy.device)
    set_normalizer(policy, normalizer)
    return normalizer


def set_normalizer(policy: BasePolicy, normalizer: ObservationNormalizer | None) -> None:
    policy._modules.pop(NAME, None)
    for extractor in extractors_of(policy):
        extractor._forward_pre_hooks.pop(HOOK_KEY, None)
        if normalizer is not None:
            extractor._forward_pre_hooks[HOOK_KEY] = normalizer.before_extractor
    if normalizer is not None:
        policy.add_module(NAME, normalizer)


def has_statistics(state: Mapping[str, Any], prefix: str = "") -> bool:
    """Tell whether a policy's ``state_dict`` holds a normaliser."""
    return f"{prefix}{NAME}.center" in state


def match_loaded_state(policy: BasePolicy, state: Mapping[str, Any], prefix: str, metadata: Any, *_: Any) -> None:
    """
    Run before ``load_state_dict``, so that weights act here as they did where they were trained.

    Weights that come with statistics get a normaliser. A whole ``state_dict`` without any takes the normaliser away.

    :param metadata: Empty unless ``state`` is what a module's ``state_dict`` gave. A user's selection from the
        policy's own weights may have all its parameters too.
    """
    if has_statistics(state, prefix):
        if normalizer_of(policy) is None:
            add_normalizer(policy)
    elif metadata and all(prefix + name in state for name, _ in policy.named_parameters()):
        set_normalizer(policy, None)
