"""Everything that :func:`sb3_extra.zoo.register` changes in RL Zoo."""

from functools import cache
from importlib import import_module
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS

import sb3_extra
from sb3_extra.zoo._catalog import CLASS_NAMES
from sb3_extra.zoo._manager import ExtraManager
from sb3_extra.zoo._overrides import StoreOverrides
from sb3_extra.zoo._playing import Player
from sb3_extra.zoo._search_spaces import convert, sampler


@cache
def install() -> None:
    import_module("sb3_extra.envs")  # Registers the maze.
    for name, class_name in CLASS_NAMES.items():
        ALGOS[name] = getattr(sb3_extra, class_name)
        HYPERPARAMS_SAMPLER[name] = sampler(name)
        HYPERPARAMS_CONVERTER[name] = convert

    # On the class itself, because a script may have imported or subclassed it already.
    ExperimentManager.__new__ = staticmethod(_new_manager)  # type: ignore[assignment, method-assign]
    vars(import_module("rl_zoo3.train"))["StoreDict"] = StoreOverrides
    player = Player()
    # The scripts without a main() import these two from utils each time that they run.
    for module in ("rl_zoo3.enjoy", "rl_zoo3.utils"):
        vars(import_module(module)).update(get_model_path=player.get_model_path, create_test_env=player.create_test_env)


def _new_manager(cls: type, args: Any = None, algo: str | None = None, *more: Any, **keywords: Any) -> Any:
    return object.__new__(_extended(cls) if algo in CLASS_NAMES else cls)


@cache
def _extended(manager: type) -> type:
    if manager is ExperimentManager:
        return ExtraManager
    return manager if issubclass(manager, ExtraManager) else type(manager.__name__, (manager, ExtraManager), {})
