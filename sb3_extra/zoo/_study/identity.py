"""What makes a run the run that it is. A study never takes a run for one that differs in any of this."""

import argparse
import hashlib
import inspect
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_extra.zoo._config.defaults import possible_changes
from sb3_extra.zoo._config.names import require_env
from sb3_extra.zoo._config.requested import requested_entry
from sb3_extra.zoo._config.schedules import DOTTED_NAME
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._rl_zoo import ALGOS
from sb3_extra.zoo._study.sources import source_digests

_DECISIVE_FLAGS = ("algo", "env", "seed", "n_timesteps", "eval_env_kwargs", "gym_packages")
_SCRIPTS = ("__main__", "<run_path>")


def run_key(flags: argparse.Namespace) -> str:
    """Return a digest of a run's settings and flags, its env's registration and code, and the model of ``-i``."""
    require_env(flags.env)
    entry, spec = requested_entry(flags), gym.spec(flags.env)
    settings = entry.values
    creators = [spec.entry_point, spec.vector_entry_point, *(each.entry_point for each in spec.additional_wrappers)]
    registration = [creators, spec.kwargs, spec.max_episode_steps, [each.kwargs for each in spec.additional_wrappers]]
    algorithm = ALGOS[flags.algo]
    named = [settings, spec.kwargs, algorithm]
    used = _modules_named([named, *_imports_of_scripts([named, creators])])
    code = source_digests(flags.gym_packages, set(_modules_named(creators)), set(used))
    decisive = [getattr(flags, name) for name in _DECISIVE_FLAGS]
    described: list[Any] = [settings, decisive, registration, algorithm.__name__]
    if entry.open_keys:  # Only the run's own process makes the env, and fits these keys to its spaces.
        described += [entry.open_keys, possible_changes(flags.algo)]
    if algorithm.__module__ in _SCRIPTS:
        described.append(algorithm)
    text = spelt_out([without_credentials(described), code, _model_digest(flags.trained_agent)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def env_texts(flags: argparse.Namespace) -> list[str]:
    """Return each text among the env's arguments. Some may name files."""
    require_env(flags.env)
    arguments = [gym.spec(flags.env).kwargs, requested_entry(flags).values.get("env_kwargs"), flags.eval_env_kwargs]
    return [leaf for leaf in _leaves(arguments) if isinstance(leaf, str)]


def _model_digest(path: str) -> str | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path else None
    except OSError as error:
        raise UsageError(f"-i: {path}: {error.strerror}") from error


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from _leaves([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, partial):
        yield from _leaves([value.func, value.args, value.keywords])
    else:
        yield value


def _modules_named(value: Any) -> Iterator[str]:
    """Yield the modules of the classes and functions that a value holds, or names as ``a.b`` or ``a:b``."""
    for leaf in _leaves(value):
        if isinstance(leaf, str):
            if DOTTED_NAME.fullmatch(dotted := leaf.replace(":", ".")):
                yield dotted.rpartition(".")[0]
        elif inspect.ismodule(leaf):
            yield leaf.__name__
        elif isinstance(module := getattr(leaf, "__module__", None), str) and module not in _SCRIPTS:
            yield module


def _imports_of_scripts(value: Any) -> Iterator[Any]:
    """Yield what a script or a Python config has imported, if the value holds a class or function that it defines."""
    for leaf in _leaves(value):
        if getattr(leaf, "__module__", None) not in _SCRIPTS:
            continue
        owner = leaf if isinstance(leaf, type) else type(leaf)
        yield from owner.__mro__
        for function in filter(inspect.isfunction, [leaf, *vars(owner).values()]):
            yield from (each for each in function.__globals__.values() if inspect.ismodule(each) or callable(each))


def spelt_out(value: Any, within: tuple[int, ...] = ()) -> str:
    """
    Describe a setting in full, and in the same words in every process. The ``repr`` of a function does neither.

    :param within: The ids of the values that hold this one, which may refer back to them.
    """
    if id(value) in within:
        return "..."
    spelt = partial(spelt_out, within=(*within, id(value)))
    if isinstance(value, dict):
        return repr(sorted((str(key), spelt(item)) for key, item in value.items()))
    if isinstance(value, list | tuple):
        return repr([spelt(item) for item in value])
    if isinstance(value, set | frozenset):
        return repr(sorted(map(spelt, value)))
    if isinstance(value, np.ndarray):
        return spelt(value.tolist())
    if isinstance(value, partial):
        return spelt([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return spelt([value.__code__, value.__defaults__, value.__kwdefaults__, captured, _globals_used(value)])
    if inspect.iscode(value):
        return spelt([value.co_code, value.co_names, value.co_consts])
    if isinstance(value, type) and value.__module__ in _SCRIPTS:  # No file of its own stands for its code.
        members = {name: each for name, each in vars(value).items() if not name.startswith("__") or callable(each)}
        return spelt([value.__qualname__, value.__bases__, members])
    if type(value).__repr__ is object.__repr__:
        return spelt([type(value), getattr(value, "__dict__", None)])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _globals_used(function: FunctionType) -> list[Any]:
    """Return the data, the functions of its own module and the classes of a script that a function names."""
    named = (function.__globals__.get(name) for name in _names_in(function.__code__))
    return [
        each
        for each in named
        if isinstance(each, int | float | str | list | tuple | dict | np.ndarray)
        or (inspect.isfunction(each) and each.__globals__ is function.__globals__)
        or (isinstance(each, type) and each.__module__ in _SCRIPTS)
    ]


def _names_in(code: CodeType) -> list[str]:
    """A comprehension or an inner function has code of its own."""
    inner = filter(inspect.iscode, code.co_consts)
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
