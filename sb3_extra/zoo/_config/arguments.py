"""Turn a run's settings into the arguments of its algorithm's constructor, as RL Zoo does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import ConstantSchedule

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.names import algorithm_named
from sb3_extra.zoo._config.settings import COMMAND_KEYS, with_schedules
from sb3_extra.zoo._errors import UsageError, describe
from sb3_extra.zoo._rl_zoo import SimpleLinearSchedule, evaluate, get_class_by_name

#: Makes the error for a key and a cause. An entry's names the file and the line.
Blame = Callable[[str, object], UsageError]

_ZOOS_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")
_CODE = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")


@contextmanager
def blaming(blame: Blame, key: str, value: Any) -> Iterator[None]:
    """Name the key if its value cannot be evaluated or imported."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise blame(key, f"cannot use {value!r}: {describe(error)}") from error


def evaluated(value: Any) -> Any:
    """Return the value of a key that takes either data or a Python expression."""
    return evaluate(value) if isinstance(value, str) else value


def model_arguments(algo: str, settings: dict[str, Any], action_space: spaces.Space, blame: Blame) -> dict[str, Any]:
    arguments = {}
    for key, value in settings.items():
        if key not in COMMAND_KEYS:
            with blaming(blame, key, value):
                arguments[key] = _argument(algo, key, value)
    if settings.get("noise_type") is not None:
        with blaming(blame, "noise_type", settings["noise_type"]):
            arguments["action_noise"] = _action_noise(settings["noise_type"], settings["noise_std"], action_space)
    return arguments


def _argument(algo: str, key: str, value: Any) -> Any:
    if key in _CODE:
        value = evaluated(value)
        return dict(value) if isinstance(value, dict) else value  # SB3 adds to it, which the record must not show.
    if key == "policy":
        return get_class_by_name(value) if isinstance(value, str) and "." in value else value
    if is_ours(algo):
        return with_schedules({key: value}, algorithm_named(algo))[key]
    if key in _ZOOS_SCHEDULES and isinstance(value, str):
        _, first = value.split("_")
        return SimpleLinearSchedule(first)
    if key in _ZOOS_SCHEDULES and isinstance(value, int | float) and value >= 0:
        return ConstantSchedule(float(value))
    return tuple(value) if key == "train_freq" and isinstance(value, list) else value


def _action_noise(kind: str, deviation: float, space: spaces.Space) -> ActionNoise:
    if not isinstance(space, spaces.Box):
        raise ValueError(f"action noise needs a Box, not {space}")
    mean, sigma = np.zeros(space.shape[0]), deviation * np.ones(space.shape[0])
    if "normal" in kind:
        return NormalActionNoise(mean, sigma)
    if "ornstein-uhlenbeck" in kind:
        return OrnsteinUhlenbeckActionNoise(mean, sigma)
    raise ValueError("it must be normal or ornstein-uhlenbeck")
