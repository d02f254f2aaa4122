"""Running a queue of seeded episodes through the slots of a VecEnv."""

import copy
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn


def can_seed_slots(env: VecEnv) -> bool:
    """Whether one slot can be reset, with a seed, while the others play on."""
    return isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv)


@dataclass(frozen=True)
class Ending:
    """
    The end of a queued episode.

    :param slot: Where it was played.
    :param job: Its key in the queue.
    :param length: Its number of steps.
    :param observation: Its final observation, before any VecEnv wrapper.
    :param was_cut: Whether ``max_episode_steps`` ended it, so that wrappers inside the slot never saw it end.
    """

    slot: int
    job: int
    length: int
    observation: Any
    was_cut: bool


class _Queue(VecEnvWrapper):
    """
    Sits beneath all VecEnv wrappers, and starts the next queued episode in each slot whose episode ends.

    The wrappers see only an ordinary end and automatic reset, so frame stacks and the like stay right.
    """

    def __init__(self, venv: VecEnv, seeds: Mapping[int, int], max_episode_steps: int | None) -> None:
        super().__init__(venv)
        self.waiting = deque(seeds.items())
        self.jobs: dict[int, int] = {}
        self.endings: list[Ending] = []
        self._can_seed_slots = can_seed_slots(venv)
        self._limit = max_episode_steps or np.inf
        self._clock = 0
        self._starts: dict[int, int] = {}

    def reset(self) -> VecEnvObs:
        if not self._can_seed_slots:
            self.venv.seed(self.waiting[0][1])
        observations = self.venv.reset()
        for slot in range(min(self.num_envs, len(self.waiting))):
            self._start(slot, observations)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._clock += 1
        self.endings = []
        cut_off = self._clock - self._limit
        for slot in [slot for slot, start in self._starts.items() if dones[slot] or start <= cut_off]:
            info, was_cut = infos[slot], not dones[slot]
            final = info["terminal_observation"] if "terminal_observation" in info else _copy_row(observations, slot)
            length = self._clock - self._starts.pop(slot)
            self.endings.append(Ending(slot, self.jobs.pop(slot), length, copy.deepcopy(final), was_cut))
            if was_cut:
                dones[slot] = True
                info.update({"terminal_observation": final, "TimeLimit.truncated": True})
            if self.waiting and self._can_seed_slots:
                self._start(slot, observations)
            elif was_cut and self._can_seed_slots:
                self._reset_slot(slot, None, observations)
        return observations, rewards, dones, infos

    def _start(self, slot: int, observations: Any) -> None:
        self.jobs[slot], seed = self.waiting.popleft()
        self._starts[slot] = self._clock
        if self._can_seed_slots:
            self._reset_slot(slot, seed, observations)

    def _reset_slot(self, slot: int, seed: int | None, observations: Any) -> None:
        [(observation, info)] = self.venv.env_method("reset", seed=seed, indices=[slot])
        self.venv.reset_infos = [info if index == slot else old for index, old in enumerate(self.venv.reset_infos)]
        if isinstance(observations, dict):
            for key, part in observations.items():
                part[slot] = observation[key]
        else:
            observations[slot] = observation


def _copy_row(observations: Any, slot: int) -> Any:
    if isinstance(observations, dict):
        return {key: part[slot].copy() for key, part in observations.items()}
    return observations[slot].copy()


class Slots:
    """
    A VecEnv that plays a queue of episodes.

    The queue and the frozen statistics are in place only during ``reset`` and ``step``. Between those calls, callbacks
    find the env as the user built it, with the elite's statistics.

    :param env: The env, with all its wrappers.
    :param seeds: The env seed of each episode to play, by a key of the caller's.
    :param max_episode_steps: Where to cut an episode short, if anywhere.
    :param normalization: Attributes to give the env's ``VecNormalize``.
    """

    def __init__(
        self, env: VecEnv, seeds: Mapping[int, int], max_episode_steps: int | None, normalization: dict[str, Any]
    ) -> None:
        self.queue = _Queue(env.unwrapped, seeds, max_episode_steps)
        self._env: VecEnv = self.queue
        self._overrides: list[tuple[dict[str, Any], dict[str, Any]]] = []
        if isinstance(env, VecEnvWrapper):
            self._env = innermost = env
            while isinstance(innermost.venv, VecEnvWrapper):
                innermost = innermost.venv
            self._overrides.append((vars(innermost), {"venv": self.queue}))
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            self._overrides.append((vars(normalizer), normalization))

    def reset(self) -> Any:
        """Start a queued episode in every slot, as far as they go."""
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
