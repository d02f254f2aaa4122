"""Fit a shipped ``default`` entry, written for flat vectors, to the observations that an env really has."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.settings import wrappers_of
from sb3_extra.zoo._rl_zoo import ALGOS

# The least that SB3's NatureCNN takes.
_SMALLEST_IMAGE = 36
_FLATTEN = "gymnasium.wrappers.FlattenObservation"


def fitted(algo: str, settings: dict[str, Any], space: spaces.Space) -> dict[str, Any]:
    """Return the keys to change: the policy that fits, and a wrapper that flattens what no policy takes."""
    if not (is_ours(algo) or isinstance(space, spaces.Dict | spaces.Tuple)):
        return {}  # Zoo's own algorithms train on these as they are, and must do so here.
    changes: dict[str, Any] = {}
    policy = str(settings.get("policy"))
    for_dicts, for_images = policy.replace("Mlp", "MultiInput"), policy.replace("Mlp", "Cnn")
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    is_nested = any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts.values())
    images = [part for part in parts.values() if is_image_space(part)]
    has_only_small_images = bool(images) and not any(map(_needs_cnn, images))
    takes_dicts = any(alias.startswith("MultiInput") for alias in ALGOS[algo].policy_aliases)
    has_no_policy = isinstance(space, spaces.Dict) and not takes_dicts
    if (is_nested or has_only_small_images or has_no_policy) and space.is_np_flattenable:
        changes["env_wrapper"] = [*wrappers_of(settings, "env_wrapper"), _FLATTEN]
        space = spaces.flatten_space(space)
        if is_nested and is_ours(algo) and np.dtype(space.dtype).kind != "f":  # one-hot codes are no measurements
            changes["norm_obs"] = False
    if isinstance(space, spaces.Dict):
        changes["policy"] = for_dicts
    elif _needs_cnn(space):
        changes["policy"] = for_images
    return changes


def _needs_cnn(space: spaces.Space) -> bool:
    return is_image_space(space) and sorted(space.shape or ())[1] >= _SMALLEST_IMAGE
