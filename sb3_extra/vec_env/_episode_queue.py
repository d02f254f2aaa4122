"""Running a queue of seeded episodes through the envs of a VecEnv."""

import copy
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_extra.vec_env._layers import access_to, vec_layers
from sb3_extra.vec_env._resets import SingleResets
from sb3_extra.vec_env._taps import copy_final_observations


@dataclass(frozen=True)
class Ending:
    """
    The end of a queued episode.

    :param env_index: Where it was played.
    :param job: Its key in the queue.
    :param length: Its number of steps.
    :param observation: Its final observation, before any VecEnv wrapper.
    :param was_cut: Whether ``max_episode_steps`` ended it, so that wrappers inside the env never saw it end.
    """

    env_index: int
    job: int
    length: int
    observation: Any
    was_cut: bool


class _Queue(VecEnvWrapper):
    """
    Sits beneath all VecEnv wrappers, and starts the next queued episode in each env whose episode ends.

    The wrappers see only an ordinary end and automatic reset, so frame stacks and the like stay right.
    """

    def __init__(self, venv: VecEnv, seeds: Mapping[int, int], episode_limit: float) -> None:
        super().__init__(venv)
        self.waiting = deque(seeds.items())
        self.jobs: dict[int, int] = {}
        self.endings: list[Ending] = []
        access = access_to(venv)
        self._resets = None if access is None else SingleResets(venv, access)
        # A VecEnv's own step resets an ended env at once and with no seed, so a seeded episode would cost two resets.
        self._by_hand = access if access is not None and access.has_stock_step() else None
        if access is not None and self._by_hand is None:
            access.visit(copy_final_observations)
        self._limit = episode_limit
        self._clock = 0
        self._starts: dict[int, int] = {}

    def reset(self) -> VecEnvObs:
        seeds = {env_index: self._start(env_index) for env_index in range(min(self.num_envs, len(self.waiting)))}
        if self._resets is not None:
            return self._resets.reset_all(seeds)
        # Some simulators are seeded once, when they are made.
        with suppress(NotImplementedError, AttributeError):
            self.venv.seed(seeds[0])
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        if not self._by_hand:
            self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        result = self._by_hand.step_without_resets(self._actions) if self._by_hand else self.venv.step_wait()
        observations, _, dones, infos = result
        self._clock += 1
        cut_off = self._clock - self._limit
        ended = [env_index for env_index, start in self._starts.items() if dones[env_index] or start <= cut_off]
        self.endings = [self._end(env_index, observations, dones, infos[env_index]) for env_index in ended]
        # After the last episode nothing is reset, since the next queue starts with that.
        if self._resets is not None and (self.jobs or self.waiting):
            cut = [each.env_index for each in self.endings if each.was_cut]
            for env_index in dones.nonzero()[0].tolist():
                if self.waiting:
                    self._resets.reset(env_index, self._start(env_index), observations)
                elif self._by_hand or env_index in cut:
                    self._resets.reset(env_index, None, observations)
        return result

    def _start(self, env_index: int) -> int:
        """Give the env the next episode, and return its seed."""
        self.jobs[env_index], seed = self.waiting.popleft()
        self._starts[env_index] = self._clock
        return seed

    def _end(self, env_index: int, observations: Any, dones: np.ndarray, info: dict[str, Any]) -> Ending:
        was_cut = not dones[env_index]
        final = info["terminal_observation"] if "terminal_observation" in info else _copy_row(observations, env_index)
        if was_cut:
            dones[env_index] = True
            info.update({"terminal_observation": final, "TimeLimit.truncated": True})
        return Ending(
            env_index,
            self.jobs.pop(env_index),
            self._clock - self._starts.pop(env_index),
            copy.deepcopy(final),
            was_cut,
        )


def _copy_row(observations: Any, env_index: int) -> Any:
    if isinstance(observations, dict):
        return {key: part[env_index].copy() for key, part in observations.items()}
    return observations[env_index].copy()


class QueuedEpisodes:
    """
    A VecEnv that plays a queue of episodes.

    The queue and the frozen statistics are in place only during ``reset`` and ``step``. Between those calls, callbacks
    find the env as the user built it, with the elite's statistics.

    :param env: The env, with all its wrappers.
    :param seeds: The env seed of each episode to play, by a key of the caller's.
    :param episode_limit: Where to cut an episode short.
    :param normalization: Attributes to give the env's ``VecNormalize``.
    """

    def __init__(
        self, env: VecEnv, seeds: Mapping[int, int], episode_limit: float, normalization: dict[str, Any]
    ) -> None:
        *wrappers, base = vec_layers(env)
        self.queue = _Queue(base, seeds, episode_limit)
        self._env = env if wrappers else self.queue
        self._overrides: list[tuple[dict[str, Any], dict[str, Any]]] = []
        if wrappers:
            self._overrides.append((vars(wrappers[-1]), {"venv": self.queue}))
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            self._overrides.append((vars(normalizer), normalization))

    def reset(self) -> Any:
        """Start a queued episode in every env, as far as they go."""
        return self._call(self._env.reset)

    def step(self, actions: np.ndarray) -> Any:
        return self._call(self._env.step, actions)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        originals = [(attributes, {name: attributes[name] for name in new}) for attributes, new in self._overrides]
        try:
            for attributes, new in self._overrides:
                attributes.update(new)
            return method(*arguments)
        finally:
            for attributes, original in originals:
                attributes.update(original)
