"""Everything that :func:`sb3_extra.zoo.register` changes in RL Zoo."""

import re
from functools import cache
from importlib import import_module
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS

import sb3_extra
from sb3_extra.zoo._catalog import CLASS_NAMES, PARENTS, is_ours
from sb3_extra.zoo._config.overrides import StoreOverrides
from sb3_extra.zoo._playing.evaluation import TrialEvaluation
from sb3_extra.zoo._playing.player import PLAYER
from sb3_extra.zoo._search_spaces import convert, sampler
from sb3_extra.zoo._training.manager import ExtraManager
from sb3_extra.zoo._training.run_manager import RunManager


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
    vars(import_module("rl_zoo3.exp_manager"))["TrialEvalCallback"] = TrialEvaluation
    # The scripts without a main() import these two from utils each time that they run.
    for module in ("rl_zoo3.enjoy", "rl_zoo3.utils"):
        vars(import_module(module)).update(get_model_path=PLAYER.get_model_path, create_test_env=PLAYER.create_test_env)
    vars(import_module("rl_zoo3.enjoy"))["ALGOS"] = PLAYER.algorithms


def add_subclass(name: str, algorithm: type) -> None:
    built_in = {each: known for known, each in ALGOS.items() if known not in PARENTS}
    if name in built_in.values() or not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"{name!r} is a built-in algorithm's name, or no name for a folder; choose another")
    parent = next((built_in[each] for each in getattr(algorithm, "__mro__", ()) if each in built_in), None)
    if parent is None:
        raise ValueError(f"{name}={algorithm!r} is not allowed: it must be a subclass of an algorithm that Zoo knows")
    PARENTS[name], ALGOS[name] = parent, algorithm
    tables: list[dict[str, Any]] = [HYPERPARAMS_SAMPLER, HYPERPARAMS_CONVERTER]
    for table in tables:
        if parent in table:
            table[name] = table[parent]


def _new_manager(cls: type, args: Any = None, algo: str | None = None, *more: Any, **keywords: Any) -> Any:
    return object.__new__(cls if algo is None else _extended(cls, ExtraManager if is_ours(algo) else RunManager))


@cache
def _extended(manager: type, ours: type) -> type:
    if manager is ExperimentManager:
        return ours
    return manager if issubclass(manager, ours) else type(manager.__name__, (manager, ours), {})
