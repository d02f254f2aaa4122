"""Finding the VecEnv beneath the wrappers, and reaching its envs."""

from collections.abc import Callable, Sequence

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_extra.vec_env._access import EnvAccess
from sb3_extra.vec_env._sb3_state import sb3_access, visit_wrappers


def vec_layers(env: VecEnv) -> list[VecEnv]:
    """Return the wrappers and then what steps the envs, which may be a wrapper of something that is no VecEnv."""
    return [env, *vec_layers(env.venv)] if isinstance(env, VecEnvWrapper) and isinstance(env.venv, VecEnv) else [env]


def access_to(env: VecEnv) -> EnvAccess | None:
    """Return the access to the single envs beneath all wrappers, if the VecEnv gives one."""
    base = vec_layers(env)[-1]
    return base if isinstance(base, EnvAccess) else sb3_access(base)


def local_envs(env: VecEnv) -> Sequence[gym.Env]:
    """Return the envs that are known to live in this process. They are the first ones."""
    access = access_to(env)
    return [] if access is None else access.local_envs()


def visit(env: VecEnv, function: Callable[[gym.Env], bool]) -> list[bool]:
    """Return a picklable ``function``'s result for each env, or False for one that it cannot reach."""
    access = access_to(env)
    return visit_wrappers(env, function) if access is None else access.visit(function)
