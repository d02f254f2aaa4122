"""The attributes and methods of the envs inside a vector env, for ``get_attr``, ``set_attr`` and ``env_method``."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.env_util import is_wrapped

from sb3_extra.vec_env._simulators import Simulator, layers


class Members:
    """
    Of a simulator that is one object for all its envs. They share each attribute, and a method returns a row for each.

    ``envs`` are indices. ``get`` and ``call`` raise ``AttributeError`` for an unknown name, as SB3's VecEnvs do.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator

    def has(self, name: str) -> bool:
        return hasattr(self._owner(name), name)

    def get(self, name: str, envs: list[int]) -> list[Any]:
        return [getattr(self._owner(name), name)] * len(envs)

    def set(self, name: str, value: Any, envs: list[int]) -> None:
        self._need_all(f"set {name!r}", envs)
        if not self.has(name):  # Compiled code would never see it.
            raise AttributeError(f"{self._simulator.name} has no attribute {name!r} to set")
        setattr(self._owner(name), name, value)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], envs: list[int]) -> list[Any]:
        method = getattr(self._owner(name), name)
        self._check_call(name, envs)
        if (rows := method(*args, **kwargs)) is None:
            return [None] * len(envs)
        if not hasattr(rows, "__len__") or isinstance(rows, dict | str) or len(rows) != self._simulator.num_envs:
            raise ValueError(f"{self._simulator.name}.{name} must return a row for each env, or None, not {rows!r}")
        return [rows[env] for env in envs]

    def are_wrapped(self, wrapper: type[gym.Wrapper], envs: list[int]) -> list[bool]:
        return [False] * len(envs)

    def _owner(self, name: str) -> Any:
        stack = layers(self._simulator.env)
        return next((layer for layer in stack if hasattr(layer, name)), stack[-1])

    def _check_call(self, name: str, envs: list[int]) -> None:
        if name in ("reset", "step", "close"):
            raise ValueError(f"env_method cannot call {name!r} in {self._simulator.name}; use the VecEnv's {name}()")
        if name != "action_masks":  # It only reads, so the other envs take no harm from being asked.
            self._need_all(f"call {name!r}", envs)

    def _need_all(self, action: str, envs: list[int]) -> None:
        if len(set(envs)) < self._simulator.num_envs:
            raise ValueError(f"{self._simulator.name} cannot {action} in only some of its envs; leave indices out")


class _InProcess(Members):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._envs: list[gym.Env] = simulator.env.unwrapped.envs

    def has(self, name: str) -> bool:
        return all(env.has_wrapper_attr(name) for env in self._envs)

    def get(self, name: str, envs: list[int]) -> list[Any]:
        return [self._envs[env].get_wrapper_attr(name) for env in envs]

    def set(self, name: str, value: Any, envs: list[int]) -> None:
        for env in envs:
            self._envs[env].set_wrapper_attr(name, value)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], envs: list[int]) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get(name, envs)]

    def are_wrapped(self, wrapper: type[gym.Wrapper], envs: list[int]) -> list[bool]:
        return [is_wrapped(self._envs[env], wrapper) for env in envs]


class _InWorkers(Members):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._workers: AsyncVectorEnv = simulator.env.unwrapped
        self._known: set[str] = set()

    def has(self, name: str) -> bool:
        return all(self._workers.call("has_wrapper_attr", name))

    def get(self, name: str, envs: list[int]) -> list[Any]:
        self._need(name)
        values = self._workers.call("get_wrapper_attr", name)  # Its own ``get_attr`` would call a method.
        return [values[env] for env in envs]

    def set(self, name: str, value: Any, envs: list[int]) -> None:
        self._need_all(f"set {name!r}", envs)
        self._workers.set_attr(name, [value] * self._simulator.num_envs)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], envs: list[int]) -> list[Any]:
        self._need(name)
        self._check_call(name, envs)
        results = self._workers.call(name, *args, **kwargs)
        return [results[env] for env in envs]

    def are_wrapped(self, wrapper: type[gym.Wrapper], envs: list[int]) -> list[bool]:
        # A worker runs no function of ours, but an env prints as the chain of its wrappers.
        if not isinstance(wrapper, type):
            raise TypeError(f"{wrapper!r} is not a wrapper class")
        chains = self._workers.call("__str__")
        return [f"<{wrapper.__name__}<" in chains[env] for env in envs]

    def _need(self, name: str) -> None:
        """Ask first, and once: a worker dies of an ``AttributeError``."""
        if name not in self._known and not self.has(name):
            raise AttributeError(f"the envs in {self._simulator.name} have no attribute {name!r}")
        self._known.add(name)


def members_of(simulator: Simulator) -> Members:
    base = layers(simulator.env)[-1]
    if isinstance(base, SyncVectorEnv):
        return _InProcess(simulator)
    return _InWorkers(simulator) if isinstance(base, AsyncVectorEnv) else Members(simulator)
