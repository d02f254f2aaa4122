"""``EnvAccess`` to SB3's own VecEnvs. This is the one module that relies on how they are built."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from stable_baselines3.common.vec_env.patch_gym import _patch_env
from stable_baselines3.common.vec_env.subproc_vec_env import _stack_obs

from sb3_extra.vec_env._access import EnvAccess, uses_methods_of
from sb3_extra.vec_env._step_loop import StepArrays, detached, joined, parts_of, step_envs, write_observation
from sb3_extra.vec_env._taps import copy_final_observations


class _Sb3Access(EnvAccess):
    """
    SB3's classes put the env's own array into ``terminal_observation``, and then reset the env.

    So within ``keeping_final_observations``, this object's ``step_async`` and ``step_wait`` stand in for theirs.
    """

    _stock_class: ClassVar[type]
    _step_methods: ClassVar[tuple[str, ...]] = ("step_async", "step_wait")

    def __init__(self, base: Any) -> None:
        self._base = base

    @abstractmethod
    def step_async(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def step_wait(self) -> VecEnvStepReturn: ...

    def reset_env(self, index: int, seed: int | None) -> Any:
        [(observation, info)] = self._base.env_method("reset", seed=seed, indices=[index])
        self._base.reset_infos = [info if each == index else old for each, old in enumerate(self._base.reset_infos)]
        return observation

    def has_stock_step(self) -> bool:
        return self._is_standing_in() or uses_methods_of(self._base, self._stock_class, *self._step_methods)

    def _is_standing_in(self) -> bool:
        return isinstance(getattr(self._base.step_wait, "__self__", None), _Sb3Access)

    @contextmanager
    def keeping_final_observations(self) -> Iterator[None]:
        if not self.has_stock_step():  # That step has to run, so the envs make the copies.
            self.visit(copy_final_observations)
            yield
            return
        attributes = vars(self._base)
        stand_ins = {"step_async": self.step_async, "step_wait": self.step_wait}
        replaced = {name: attributes[name] for name in stand_ins if name in attributes}
        attributes.update(stand_ins)
        try:
            yield
        finally:
            for name in stand_ins:
                attributes.pop(name, None)
            attributes.update(replaced)


class _DummyAccess(_Sb3Access):
    """Its step is also the quicker one: SB3's deep-copies all observations and infos, at the cost of a small env."""

    _stock_class = DummyVecEnv
    _step_methods = (*_Sb3Access._step_methods, "_save_obs", "_obs_from_buf")

    def local_envs(self) -> Sequence[gym.Env]:
        return self._base.envs

    def visit(self, function: Callable[[gym.Env], bool]) -> list[bool]:
        return list(map(function, self._base.envs))

    def step_async(self, actions: np.ndarray) -> None:
        self._base.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self._step(self._base.actions, reset_ended=True)

    def step_without_resets(self, actions: np.ndarray) -> VecEnvStepReturn:
        return self._step(actions, reset_ended=False)

    def _step(self, actions: np.ndarray, reset_ended: bool) -> VecEnvStepReturn:
        base = self._base
        out = StepArrays(base.buf_obs, base.buf_rews, base.buf_dones)
        base.buf_infos[:], reset_infos = step_envs(base.envs, actions, out, reset_ended)
        for index, info in reset_infos.items():
            base.reset_infos[index] = info
        observations = joined(base.observation_space, {key: part.copy() for key, part in base.buf_obs.items()})
        return observations, out.rewards.copy(), out.dones.copy(), detached(base.buf_infos)


class _SubprocAccess(_Sb3Access):
    _stock_class = SubprocVecEnv

    def local_envs(self) -> Sequence[gym.Env]:
        return []

    def visit(self, function: Callable[[gym.Env], bool]) -> list[bool]:
        return visit_wrappers(self._base, function)

    def step_async(self, actions: np.ndarray) -> None:
        # The worker's own "step" would reset the env, and the VecEnv's ``env_method`` gives all envs the same action.
        for remote, action in zip(self._base.remotes, actions, strict=True):
            remote.send(("env_method", ("step", (action,), {})))
        self._base.waiting = True

    def step_wait(self) -> VecEnvStepReturn:
        base = self._base
        observations, rewards, dones, infos = self._receive_steps()
        if ended := [index for index, done in enumerate(dones) if done]:
            reset_infos = list(base.reset_infos)
            for index, result in zip(ended, base.env_method("reset", indices=ended), strict=True):
                observations[index], reset_infos[index] = result
            base.reset_infos = reset_infos
        base.waiting = False
        return _stack_obs(observations, base.observation_space), np.stack(rewards), np.stack(dones), infos

    def step_without_resets(self, actions: np.ndarray) -> VecEnvStepReturn:
        self.step_async(actions)
        observations, rewards, dones, infos = self._receive_steps()
        self._base.waiting = False
        # In the types of the space, so that the GA scores a genome as it would on a DummyVecEnv.
        space: Any = self._base.observation_space
        layout: dict[Any, Any] = parts_of(space)
        parts = {key: np.empty((len(infos), *part.shape), part.dtype) for key, part in layout.items()}
        for row, observation in enumerate(observations):
            write_observation(parts, row, observation)
        return joined(space, parts), np.array(rewards, np.float32).reshape(-1), np.array(dones, bool), infos

    def _receive_steps(self) -> tuple[list[Any], list[Any], list[Any], list[dict[str, Any]]]:
        observations, rewards, dones, infos = [], [], [], []
        for remote in self._base.remotes:
            observation, reward, terminated, truncated, info = remote.recv()
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = observation
            observations.append(observation)
            rewards.append(reward)
            dones.append(terminated or truncated)
            infos.append(info)
        return observations, rewards, dones, infos


def sb3_access(base: VecEnv) -> EnvAccess | None:
    """Return the access to a ``DummyVecEnv`` or a ``SubprocVecEnv``, or None for any other class."""
    if isinstance(base, DummyVecEnv):
        return _DummyAccess(base)
    return _SubprocAccess(base) if isinstance(base, SubprocVecEnv) else None


class _Visitor:
    """``env_is_wrapped`` tests each env against a class. No other call hands a worker's env to our code."""

    def __init__(self, function: Callable[[gym.Env], bool]) -> None:
        self._function = function

    def __instancecheck__(self, env: Any) -> bool:
        return self._function(env)


def visit_wrappers(env: VecEnv, function: Callable[[gym.Env], bool]) -> list[bool]:
    """Run ``function`` on each env by SB3's interface alone, which reaches only an env that has a wrapper."""
    try:
        return env.env_is_wrapped(_Visitor(function))  # type: ignore[arg-type]
    except (NotImplementedError, TypeError):  # a VecEnv with no gym envs in it, or one that wants a real class
        return [False] * env.num_envs


def seed_next_reset(base: VecEnv, seeds: Mapping[int, int]) -> None:
    """Give some envs a seed each, by index. SB3's ``seed`` only counts up from one number."""
    base._seeds = [seeds.get(index, pending) for index, pending in enumerate(base._seeds)]


def abandon_step(base: VecEnv) -> None:
    """End the workers of a ``SubprocVecEnv`` that was interrupted in a step. Its ``close`` would wait for ever."""
    if isinstance(base, SubprocVecEnv) and base.waiting:
        for process in base.processes:
            process.kill()
            process.join()


def as_gymnasium(env: Any) -> gym.Env:
    """Convert an env of OpenAI Gym, or refuse what is no env, as SB3's VecEnvs do."""
    return _patch_env(env)
