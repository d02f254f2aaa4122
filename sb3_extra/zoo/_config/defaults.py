"""Fit a shipped ``default`` entry, written for flat vectors, to the spaces that an env really has."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.masks import MASK_KEY
from sb3_extra.data.spaces import space_parts
from sb3_extra.zoo._catalog import built_in_name, is_ours
from sb3_extra.zoo._config.settings import wrappers_of
from sb3_extra.zoo._rl_zoo import ALGOS

# The least that SB3's NatureCNN takes.
_SMALLEST_IMAGE = 36
#: These entries' rates suit a small MLP, and are several times what a CNN is usually given. Images also fill
#: memory faster.
FOR_CNNS: dict[str, dict[str, Any]] = {
    "ppo_extra": {"learning_rate": "lin_0.0003"},
    "ppo_penalty": {"learning_rate": "lin_0.0003"},
    "acer": {"learning_rate": "lin_0.0007", "buffer_size": 50_000},
}
#: For Discrete states and actions. Each state has weights of its own that few rows move, so a policy is quick to
#: drop an action everywhere because it is bad in most states. TRPO's usual damping would also hold those weights still.
FOR_TABLES: dict[str, dict[str, Any]] = {
    "ppo_extra": {"ent_coef": 0.05},
    "ppo_penalty": {"ent_coef": 0.4},
    "trpo_extra": {"cg_damping": 0.001, "cg_max_steps": 20, "ent_coef": 0.25, "target_kl": "lin_0.03"},
}
#: For Discrete actions with other states. ACER's entropy bonus is in units of the reward, and one that suits a table
#: outweighs small costs here: on LunarLander it holds the training return below 150.
FOR_CHOICES: dict[str, dict[str, Any]] = {"acer": {"gamma": 0.995, "ent_coef": "lin_0.002"}}
_TABLES = FOR_CNNS, FOR_TABLES, FOR_CHOICES
#: What ``fitted`` may change in an entry, unless the user has set it.
OPEN_KEYS = frozenset({"policy", "norm_obs", "norm_action"}).union(*(row for each in _TABLES for row in each.values()))
_FLATTEN = "gymnasium.wrappers.FlattenObservation"
_FLATTEN_PARTS = "sb3_extra.zoo.wrappers.FlattenParts"


def fitted(algo: str, settings: dict[str, Any], space: spaces.Space, action_space: spaces.Space) -> dict[str, Any]:
    """Return the keys to change for an env whose observations are in ``space``."""
    changes, space = _policy_changes(algo, settings, space)
    if any(map(_needs_cnn, space_parts(space).values())):
        changes |= FOR_CNNS.get(built_in_name(algo), {})
    if isinstance(action_space, spaces.Discrete):
        by_algo = FOR_TABLES if isinstance(space, spaces.Discrete) else FOR_CHOICES
        changes |= by_algo.get(built_in_name(algo), {})
    if settings.get("norm_action") and ActionLayout(action_space).is_unbounded:
        changes["norm_action"] = False
    return changes


def possible_changes(algo: str) -> list[dict[str, Any]]:
    """Return each set of values that ``fitted`` may give an algorithm's entry."""
    return [each.get(built_in_name(algo), {}) for each in _TABLES]


def _policy_changes(algo: str, settings: dict[str, Any], space: spaces.Space) -> tuple[dict[str, Any], spaces.Space]:
    """Return the policy that fits and a wrapper that flattens what no policy takes; and the space after that."""
    if not (is_ours(algo) or _has_parts(space)):
        return {}, space  # Zoo's own algorithms train on these as they are, and must do so here.
    changes: dict[str, Any] = {}
    wrappers = wrappers_of(settings, "env_wrapper")
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    is_nested = any(map(_has_parts, parts.values()))
    unreadable = [key for key, part in parts.items() if _has_parts(part) or _is_small_image(part)]
    takes_dicts = any(alias.startswith("MultiInput") for alias in ALGOS[algo].policy_aliases)
    has_no_policy = isinstance(space, spaces.Dict) and not takes_dicts
    # Flattening the whole would hide a mask, or take a large image from its CNN.
    must_keep_parts = (MASK_KEY in parts and is_ours(algo)) or (any(map(_needs_cnn, parts.values())) and not is_nested)
    if unreadable and must_keep_parts and takes_dicts:
        changes["env_wrapper"] = [*wrappers, {_FLATTEN_PARTS: {"keys": unreadable}}]
    elif (unreadable or has_no_policy) and space.is_np_flattenable:
        changes["env_wrapper"] = [*wrappers, _FLATTEN]
        space = spaces.flatten_space(space)
        if is_nested and is_ours(algo) and np.dtype(space.dtype).kind != "f":  # one-hot codes are no measurements
            changes["norm_obs"] = False
    policy = str(settings.get("policy"))
    if isinstance(space, spaces.Dict):
        changes["policy"] = policy.replace("Mlp", "MultiInput")
    elif _needs_cnn(space):
        changes["policy"] = policy.replace("Mlp", "Cnn")
    return changes, space


def _has_parts(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _is_small_image(space: spaces.Space) -> bool:
    return is_image_space(space) and not _needs_cnn(space)


def _needs_cnn(space: spaces.Space) -> bool:
    return is_image_space(space) and sorted(space.shape or ())[1] >= _SMALLEST_IMAGE
