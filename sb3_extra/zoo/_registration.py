"""Our entries in RL Zoo's tables of algorithms and search spaces."""

import re
from functools import cache
from importlib import import_module
from typing import Any

import sb3_extra
from sb3_extra.zoo._catalog import CLASS_NAMES, PARENTS
from sb3_extra.zoo._rl_zoo import ALGOS, HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from sb3_extra.zoo._search_spaces import convert, sampler


@cache
def add_algorithms() -> None:
    import_module("sb3_extra.envs")  # Registers the maze.
    for name, class_name in CLASS_NAMES.items():
        ALGOS[name] = getattr(sb3_extra, class_name)
        HYPERPARAMS_SAMPLER[name] = sampler(name)
        HYPERPARAMS_CONVERTER[name] = convert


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
