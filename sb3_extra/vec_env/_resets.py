"""
Stepping and resetting the slots of SB3's own VecEnvs by hand.

They reset an ended slot at once and with no seed, so a seeded episode would cost two resets. This is the one module
that relies on how they are built.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

_IMMUTABLE = (float, int, str, np.number, np.bool_)


def vec_layers(env: VecEnv) -> list[VecEnv]:
    """Return the wrappers and then what steps the envs, which may be a wrapper of something that is no VecEnv."""
    return [env, *vec_layers(env.venv)] if isinstance(env, VecEnvWrapper) and isinstance(env.venv, VecEnv) else [env]


def can_seed_slots(env: VecEnv) -> bool:
    """Whether one slot can be reset, with a seed, while the others play on."""
    return isinstance(vec_layers(env)[-1], DummyVecEnv | SubprocVecEnv)


def can_step_by_hand(base: VecEnv) -> bool:
    """Whether ``step_without_resets`` would bypass nothing of a subclass's."""
    methods = [getattr(method, "__func__", None) for method in (base.step_async, base.step_wait)]
    return any(methods == [kind.step_async, kind.step_wait] for kind in (DummyVecEnv, SubprocVecEnv))


def step_without_resets(base: Any, actions: np.ndarray) -> VecEnvStepReturn:
    """Step as ``base`` would, but leave the slots that end at their final observations."""
    if isinstance(base, DummyVecEnv):
        results = [env.step(action) for env, action in zip(base.envs, actions, strict=True)]
    else:
        # Not its ``env_method``, which gives all slots the same arguments.
        for remote, action in zip(base.remotes, actions, strict=True):
            remote.send(("env_method", ("step", (action,), {})))
        results = [remote.recv() for remote in base.remotes]
    n_envs, infos = len(results), []
    observations = _empty_batch(base.observation_space, n_envs)
    rewards, dones = np.empty(n_envs, np.float32), np.empty(n_envs, bool)
    for slot, (observation, rewards[slot], terminated, truncated, info) in enumerate(results):
        _write_row(observations, slot, observation)
        info = {key: value if isinstance(value, _IMMUTABLE) else copy.deepcopy(value) for key, value in info.items()}
        info["TimeLimit.truncated"] = truncated and not terminated
        dones[slot] = done = terminated or truncated
        if done:
            info["terminal_observation"] = copy.deepcopy(observation)
        infos.append(info)
    return observations, rewards, dones, infos


def _empty_batch(space: Any, n_envs: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _empty_batch(part, n_envs) for key, part in space.spaces.items()}
    return np.empty((n_envs, *space.shape), space.dtype)


def _write_row(observations: Any, slot: int, observation: Any) -> None:
    if isinstance(observations, dict):
        for key, part in observations.items():
            part[slot] = observation[key]
    else:
        observations[slot] = observation


class SlotResets:
    """
    Seeded resets at any time, also under a ``Monitor`` that allows no early ones.

    :param base: A ``DummyVecEnv`` or ``SubprocVecEnv``.
    """

    def __init__(self, base: VecEnv) -> None:
        self._base = base
        monitored = [slot for slot, is_wrapped in enumerate(base.env_is_wrapped(Monitor)) if is_wrapped]
        allowed = base.get_attr("allow_early_resets", monitored)
        self._strict = [slot for slot, is_allowed in zip(monitored, allowed, strict=True) if not is_allowed]

    def reset_all(self, seeds: Mapping[int, int]) -> VecEnvObs:
        """Reset with a seed for some slots. Options that were set on the VecEnv apply."""
        self._end_episodes(self._strict)
        self._base._seeds = [seeds.get(slot, pending) for slot, pending in enumerate(self._base._seeds)]
        return self._base.reset()

    def reset(self, slot: int, seed: int | None, observations: Any) -> None:
        """Reset one slot, and put what it shows into the batch."""
        base = self._base
        if slot in self._strict:
            self._end_episodes([slot])
        [(observation, info)] = base.env_method("reset", seed=seed, indices=[slot])
        base.reset_infos = [info if index == slot else old for index, old in enumerate(base.reset_infos)]
        _write_row(observations, slot, observation)

    def _end_episodes(self, slots: list[int]) -> None:
        if slots:
            self._base.env_method("set_wrapper_attr", "needs_reset", True, indices=slots)


class Seal:
    """
    Shows whether an env has been used since. A step or a reset gives some attribute of some layer a new object.

    :param env: The env, with all its wrappers.
    """

    def __init__(self, env: VecEnv) -> None:
        self._contents = [(layer, dict(vars(layer))) for layer in _stateful_layers(vec_layers(env)[-1])]

    def is_intact(self) -> bool:
        return all(vars(layer).get(name) is value for layer, old in self._contents for name, value in old.items())


def _stateful_layers(base: VecEnv) -> Iterator[Any]:
    yield base
    # A user who gave the model a plain env still holds it, and may step it past the VecEnv.
    for env in base.envs if isinstance(base, DummyVecEnv) else ():
        while isinstance(env, gym.Wrapper):
            yield env
            env = env.env
        yield env


def task_of(env: VecEnv) -> str | None:
    """Describe the registered task that an env plays, if it tells."""
    base = vec_layers(env)[-1]
    if not isinstance(base, DummyVecEnv) or (spec := base.envs[0].spec) is None:
        return None
    arguments = {name: value for name, value in sorted(spec.kwargs.items()) if name != "render_mode"}
    return repr((spec.id, spec.max_episode_steps, arguments))
