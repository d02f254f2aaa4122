"""Fit a shipped ``default`` entry, written for flat vectors, to the observations that an env really has."""

from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.preprocessing import is_image_space

from sb3_extra.zoo._config.batched import Batching
from sb3_extra.zoo._config.settings import wrappers_of

# The least that SB3's NatureCNN takes.
_SMALLEST_IMAGE = 36
_FLATTEN = "gymnasium.wrappers.FlattenObservation"


def observation_space(env_id: str, settings: dict[str, Any]) -> spaces.Space:
    """Return the observation space of one env inside the config's wrappers."""
    env_kwargs, wrap = settings.get("env_kwargs", {}), get_wrapper_class(settings) or (lambda env: env)
    batching = Batching.of(settings, env_id)
    env = batching.vec_env_class(env_kwargs)([None]) if batching else wrap(gym.spec(env_id).make(**env_kwargs))
    with closing(env):
        return env.observation_space


def fitted(settings: dict[str, Any], space: spaces.Space) -> dict[str, Any]:
    """Return the keys to change: the policy that fits, and a wrapper that flattens what no policy takes."""
    changes: dict[str, Any] = {}
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    is_nested = any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts.values())
    images = [part for part in parts.values() if is_image_space(part)]
    has_only_small_images = bool(images) and not any(map(_needs_cnn, images))
    if (is_nested or has_only_small_images) and space.is_np_flattenable:
        changes["env_wrapper"] = [*wrappers_of(settings, "env_wrapper"), _FLATTEN]
        space = spaces.flatten_space(space)
        if is_nested and np.dtype(space.dtype).kind != "f":  # one-hot codes, which only look like measurements
            changes["norm_obs"] = False
    if isinstance(space, spaces.Dict):
        changes["policy"] = "MultiInputPolicy"
    elif _needs_cnn(space):
        changes["policy"] = "CnnPolicy"
    return changes


def _needs_cnn(space: spaces.Space) -> bool:
    return is_image_space(space) and sorted(space.shape or ())[1] >= _SMALLEST_IMAGE
