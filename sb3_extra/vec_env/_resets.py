"""Seeded resets of single envs, and telling whether an env is still the one that was left."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_extra.vec_env._access import EnvAccess
from sb3_extra.vec_env._layers import access_to, local_envs, vec_layers
from sb3_extra.vec_env._sb3_state import seed_next_reset
from sb3_extra.vec_env._step_loop import write_observation


def can_seed_each_env(env: VecEnv) -> bool:
    """Whether one env can be reset, with a seed, while the others play on."""
    return access_to(env) is not None


class SingleResets:
    """
    Seeded resets at any time, also under a ``Monitor`` that allows no early ones.

    :param base: The VecEnv beneath all wrappers.
    :param access: The access to its envs.
    """

    def __init__(self, base: VecEnv, access: EnvAccess) -> None:
        self._base, self._access = base, access
        monitored = [env_index for env_index, is_wrapped in enumerate(base.env_is_wrapped(Monitor)) if is_wrapped]
        allowed = base.get_attr("allow_early_resets", monitored)
        self._strict = [env_index for env_index, is_allowed in zip(monitored, allowed, strict=True) if not is_allowed]

    def reset_all(self, seeds: Mapping[int, int]) -> VecEnvObs:
        """Reset with a seed for some envs. Options that were set on the VecEnv apply."""
        self._end_episodes(self._strict)
        seed_next_reset(self._base, seeds)
        return self._base.reset()

    def reset(self, env_index: int, seed: int | None, observations: Any) -> None:
        """Reset one env, and put what it shows into the batch."""
        if env_index in self._strict:
            self._end_episodes([env_index])
        parts = observations if isinstance(observations, dict) else {None: observations}
        write_observation(parts, env_index, self._access.reset_env(env_index, seed))

    def _end_episodes(self, episodes: list[int]) -> None:
        if episodes:
            self._base.env_method("set_wrapper_attr", "needs_reset", True, indices=episodes)


class Seal:
    """
    Shows whether an env has been used since. A step or a reset gives some attribute of some layer a new object.

    :param env: The env, with all its wrappers.
    """

    def __init__(self, env: VecEnv) -> None:
        self._contents = [(layer, _attributes(layer)) for layer in _stateful_layers(vec_layers(env)[-1])]

    def is_intact(self) -> bool:
        return all(vars(layer).get(name) is value for layer, old in self._contents for name, value in old.items())


def _attributes(layer: Any) -> dict[str, Any]:
    # Methods that stand in for the length of a ``quick_copies`` block are no part of the state.
    return {name: value for name, value in vars(layer).items() if name not in ("step_async", "step_wait")}


def _stateful_layers(base: VecEnv) -> Iterator[Any]:
    yield base
    # A user who gave the model a plain env still holds it, and may step it past the VecEnv.
    for env in local_envs(base):
        while isinstance(env, gym.Wrapper):
            yield env
            env = env.env
        yield env


def task_of(env: VecEnv) -> str | None:
    """Describe the registered task that an env plays, if it tells."""
    envs = local_envs(env)
    if not envs or (spec := envs[0].spec) is None:
        return None
    arguments = {name: value for name, value in sorted(spec.kwargs.items()) if name != "render_mode"}
    return repr((spec.id, spec.max_episode_steps, arguments))
