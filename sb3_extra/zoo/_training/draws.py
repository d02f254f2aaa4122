"""A trial's draws as the keys and values of a config."""

import argparse
import shlex
from typing import Any

from optuna import Trial

from sb3_extra.zoo._config.arguments import evaluated
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._rl_zoo import HYPERPARAMS_SAMPLER


def require_search_space(algo: str) -> None:
    if algo not in HYPERPARAMS_SAMPLER:
        raise UsageError(f"there is no search space for {algo}")


def draw(trial: Trial, flags: argparse.Namespace, settings: dict[str, Any], n_actions: int = 1) -> dict[str, Any]:
    """Return the constructor arguments that a trial draws. Asked again, a trial repeats its draws."""
    replay = {
        "using_her_replay_buffer": "HerReplayBuffer" in str(settings.get("replay_buffer_class")),
        "her_kwargs": evaluated(settings.get("replay_buffer_kwargs")) or {},
    }
    return HYPERPARAMS_SAMPLER[flags.algo](trial, n_actions, int(settings.get("n_envs", 1)), replay)


def as_settings(drawn: dict[str, Any], trial: Trial) -> dict[str, Any]:
    """Spell drawn arguments as a config does. Zoo's spaces draw some objects, which no YAML file can hold."""
    settings = {key: value for key, value in drawn.items() if key != "action_noise"}
    if "noise_type" in trial.params:
        settings.update(noise_type=trial.params["noise_type"], noise_std=trial.params["noise_std"])
    if isinstance(arguments := settings.get("policy_kwargs"), dict):
        spelt = (f"{key}={_code(value)}" for key, value in arguments.items())
        settings["policy_kwargs"] = f"dict({', '.join(spelt)})"
    return settings


def _code(value: Any) -> str:
    return f"nn.{value.__name__}" if isinstance(value, type) else repr(value)


def shown(settings: dict[str, Any]) -> str:
    """Return settings on one line, as ``--hyperparams`` takes them."""
    return shlex.join(f"{key}:{value}" for key, value in settings.items())
