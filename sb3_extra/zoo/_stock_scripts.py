"""
What lets RL Zoo's own scripts find our configs and run our training. The ``sb3-extra`` command does not use this.

Zoo has no hooks for that. So :func:`sb3_extra.zoo.register` replaces the five names in ``serve_stock_scripts``.
"""

import argparse
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.flags import StoreOverrides, completed_flags
from sb3_extra.zoo._config.lookup import config_of
from sb3_extra.zoo._config.names import algorithm_named
from sb3_extra.zoo._config.settings import with_schedules
from sb3_extra.zoo._rl_zoo import ExperimentManager
from sb3_extra.zoo._stock_enjoy import StockEnjoy
from sb3_extra.zoo._training import train
from sb3_extra.zoo._training.models import env_recipe, evaluation_env
from sb3_extra.zoo._training.run import Run
from sb3_extra.zoo._training.search import search

#: The manager's attribute for each flag whose name differs. A script may give it other values than its ``args`` have.
_ATTRIBUTES = {
    "eval_episodes": "n_eval_episodes",
    "hyperparams": "custom_hyperparams",
    "eval_env_kwargs": "_eval_env_kwargs_args",
    "conf_file": "config",
    "progress": "show_progress",
}


@cache
def serve_stock_scripts() -> None:
    # On the class itself, because a script may have imported or subclassed it already.
    ExperimentManager.__new__ = staticmethod(_new_manager)  # type: ignore[assignment, method-assign]
    vars(import_module("rl_zoo3.train"))["StoreDict"] = StoreOverrides
    ours = StockEnjoy()
    steps = {"get_model_path": ours.get_model_path, "create_test_env": ours.create_test_env, "ALGOS": ours.algorithms}
    vars(import_module("rl_zoo3.enjoy")).update(steps)


def _new_manager(cls: type, args: Any = None, algo: str = "", *more: Any, **keywords: Any) -> Any:
    if cls is ExperimentManager and algo:
        cls = _Delegating
    elif is_ours(algo) and not issubclass(cls, _OurSettings | _Delegating):
        cls = type(cls.__name__, (cls, _OurSettings), {})
    return object.__new__(cls)


def _flags_of(manager: Any) -> argparse.Namespace:
    flags = completed_flags(vars(manager.args))
    for name in vars(completed_flags({})):
        setattr(flags, name, getattr(manager, _ATTRIBUTES.get(name, name), getattr(flags, name)))
    flags.env, flags.env_kwargs = manager.env_name.gym_id, manager.env_kwargs or None
    flags.tensorboard_log = str(Path(manager.tensorboard_log).parent) if manager.tensorboard_log else ""
    flags.vec_env = "subproc" if manager.vec_env_class is SubprocVecEnv else "dummy"
    return flags


class _OurSettings(ExperimentManager):
    """Mixed into a user's subclass, which may override any step of Zoo's training, and so keeps that training."""

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self.config = config_of(self.algo, self.config)
        values = train.read_settings(_flags_of(self)).values
        return dict(values), values

    def _preprocess_schedules(self, hyperparams: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        return with_schedules(hyperparams, algorithm_named(self.algo))


class _Delegating(ExperimentManager):
    """Stands for Zoo's own manager, and hands each of a script's calls to ``train``'s step of that name."""

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        self._flags = _flags_of(self)
        self._settings = train.read_settings(self._flags)
        if self.optimize_hyperparameters:
            return None
        self._run = run = Run.create(self._flags, self._settings, sys.orig_argv)
        model = train.set_up(run)
        self.save_path, self.params_path = str(run.folder), str(run.subfolder)
        self.callbacks, self.n_timesteps, self.n_envs = run.callbacks, run.budget, run.n_envs
        return model, self._settings.values

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        flags = _flags_of(self)
        settings, flags.n_eval_envs = train.read_settings(flags), n_envs
        recipe = env_recipe(flags, settings)
        if eval_env:
            return evaluation_env(flags, settings, recipe)
        return recipe.make(n_envs, self.seed, None if no_log else self.save_path)

    def learn(self, model: BaseAlgorithm) -> None:
        self._run.callbacks = self.callbacks
        train.learn(self._run, model)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        train.finish(self._run, model)

    def hyperparameters_optimization(self) -> None:
        search(self._flags, self._settings, sys.orig_argv)
