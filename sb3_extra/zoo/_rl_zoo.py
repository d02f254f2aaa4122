"""All that the command takes from RL Zoo. Nothing here changes Zoo."""

import sys
from importlib import import_module
from typing import Any

from rl_zoo3 import exp_manager
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import (
    ALGOS,
    SimpleLinearSchedule,
    StoreDict,
    get_callback_list,
    get_class_by_name,
    get_hf_trained_models,
    get_model_path,
    get_wrapper_class,
)

__all__ = [
    "ALGOS",
    "HYPERPARAMS_CONVERTER",
    "HYPERPARAMS_SAMPLER",
    "ExperimentManager",
    "SimpleLinearSchedule",
    "StoreDict",
    "get_callback_list",
    "get_class_by_name",
    "get_hf_trained_models",
    "get_model_path",
    "get_wrapper_class",
]


def evaluate(code: str) -> Any:
    """Evaluate a config's Python expression among the names that Zoo offers it, such as ``nn``."""
    return eval(code, dict(vars(exp_manager)))


def is_atari(env_id: str) -> bool:
    return ExperimentManager.is_atari(env_id)


def plays_deterministically(env_id: str) -> bool:
    """Tell whether Zoo evaluates with the most likely action. On Atari and MiniGrid it samples."""
    return not (is_atari(env_id) or ExperimentManager.is_minigrid(env_id))


def logs_success(env_id: str, has_monitor_kwargs: bool) -> bool:
    """Tell whether Zoo adds ``is_success`` to an env's monitor files."""
    return ExperimentManager.is_robotics_env(env_id) or ("parking-v0" in env_id and not has_monitor_kwargs)


def chosen_vec_env_class() -> Any:
    """Return the VecEnv class that a script has set for all of Zoo, as Isaac Lab's do, or None."""
    return ExperimentManager.default_vec_env_cls


def run_plot_script(name: str, words: list[str]) -> None:
    """Run one of Zoo's plotting commands. They take their flags from ``sys.argv`` alone."""
    earlier, sys.argv = sys.argv, [f"sb3-extra {name}", *words]
    try:
        getattr(import_module("rl_zoo3.plots"), name)()
    finally:
        sys.argv = earlier
