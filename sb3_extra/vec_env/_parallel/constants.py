"""
The globals and class attributes that an env reads, and that a script may have changed.

A worker imports the env's modules anew. Without the script's changes, its envs would play another task than the
caller's. So each worker lists what it has, and is sent whatever differs in the caller.
"""

import dataclasses
import hashlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_extra.vec_env._own_code import is_the_users
from sb3_extra.vec_env._taps import env_layers

_SCALARS = (type(None), int, float, str, bytes, PurePath, Enum, np.generic)


class Place(NamedTuple):
    """:param class_path: The class's name, after those of any classes around it. Empty for a global of the module."""

    module: str
    class_path: tuple[str, ...]
    name: str

    def owner(self) -> Any:
        owner = sys.modules.get(self.module)
        for name in self.class_path:
            owner = getattr(owner, name, None)
        return owner


def fingerprints(envs: Iterable[gym.Env]) -> dict[Place, str]:
    """Return a digest of each public constant in the envs' modules."""
    found = {}
    for module in _modules_of(envs):
        for class_path, members in _namespaces(module):
            for name, value in members.items():
                if not name.startswith("_") and (digest := _digest(value)):
                    found[Place(module.__name__, class_path, name)] = digest
    return found


def differing(theirs: dict[Place, str]) -> dict[Place, Any]:
    """Return this process's value of each constant that has another fingerprint in a worker."""
    values = {}
    for place, digest in theirs.items():
        members = getattr(place.owner(), "__dict__", {})
        if place.name in members and _digest(members[place.name]) not in (None, digest):
            values[place] = members[place.name]
    return values


def assign(values: dict[Place, Any]) -> None:
    for place, value in values.items():
        setattr(place.owner(), place.name, value)


def _namespaces(module: ModuleType) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any]]]:
    """Yield the members of a module, and of each class that it defines, with that class's path."""
    yield (), vars(module)
    waiting: list[tuple[tuple[str, ...], Any]] = [((name,), each) for name, each in vars(module).items()]
    while waiting:
        path, kind = waiting.pop()
        if isinstance(kind, type) and kind.__module__ == module.__name__ and not issubclass(kind, Enum):
            # A script may set on a class what it only inherits here.
            yield path, {name: each for base in reversed(kind.__mro__) for name, each in vars(base).items()}
            for name, each in vars(kind).items():
                if isinstance(each, type) and each.__qualname__ == f"{kind.__qualname__}.{name}":
                    waiting.append(((*path, name), each))


def _modules_of(envs: Iterable[gym.Env]) -> Iterator[ModuleType]:
    """Yield the modules that define the envs and their wrappers, and all of the user's own that those import."""
    waiting = [kind.__module__ for env in envs for layer in env_layers(env) for kind in type(layer).__mro__]
    seen = {"builtins", "__main__"}  # A script's classes are pickled whole, with the globals that they read.
    while waiting:
        if (name := waiting.pop()) in seen or name not in sys.modules:
            continue
        seen.add(name)
        yield (module := sys.modules[name])
        for value in vars(module).values():
            if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
                waiting += _users_module(value)


def _users_module(value: Any) -> list[str]:
    """Name the module that is or defines ``value``, if it is one of the user's."""
    source = inspect.getmodule(value)
    if source and (file := vars(source).get("__file__")) and is_the_users(source.__name__, Path(file)):
        return [source.__name__]
    return []


def _is_plain_object(value: Any) -> bool:
    """Tell whether only the user's classes make up the object, so that its attributes are all that it holds."""
    return hasattr(value, "__dict__") and all(map(_users_module, type(value).__mro__[:-1]))


def _digest(value: Any) -> str | None:
    """Return None for what is no constant, such as a generator or a connection. Each process keeps its own of those."""
    with suppress(TypeError, RecursionError):
        return hashlib.sha256(repr(_contents(value)).encode()).hexdigest()
    return None


def _contents(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, list | tuple):
        return [_contents(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_contents(item)) for item in value)
    if isinstance(value, dict):
        return {repr(_contents(key)): _contents(item) for key, item in value.items()}
    if dataclasses.is_dataclass(type(value)):
        return [_contents(getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if isinstance(value, Namespace | SimpleNamespace) or _is_plain_object(value):
        return _contents(vars(value))
    if inspect.isfunction(value):  # Libraries patch each other on import, which is no change to the task.
        is_own = is_the_users(str(value.__module__), Path(value.__code__.co_filename))
        return is_own and (value.__module__, value.__qualname__, value.__code__.co_firstlineno)
    raise TypeError(f"{type(value).__name__} is not plain data")
