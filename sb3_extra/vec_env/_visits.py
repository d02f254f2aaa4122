"""Running a function on each env of a VecEnv, in whichever process the env lives."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper


class _Visitor:
    """``env_is_wrapped`` tests each env against a class. No other call hands a worker's env to our code."""

    def __init__(self, function: Callable[[gym.Env], bool]) -> None:
        self._function = function

    def __instancecheck__(self, env: Any) -> bool:
        return self._function(env)


def visit(env: VecEnv, function: Callable[[gym.Env], bool]) -> list[bool]:
    """Return a picklable ``function``'s result for each env, or False for one that it cannot reach."""
    inner = env
    while isinstance(inner, VecEnvWrapper):
        inner = inner.venv
    if isinstance(inner, DummyVecEnv):
        return list(map(function, inner.envs))
    try:
        return env.env_is_wrapped(_Visitor(function))  # type: ignore[arg-type]
    except (NotImplementedError, TypeError):  # a VecEnv with no gym envs in it, or one that wants a real class
        return [False] * env.num_envs
