"""What runs in a worker, on any backend, and the messages to and from it."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_extra.data.actions import require_same_order
from sb3_extra.deep_ga._evaluator import LocalEvaluator, PlaySettings, StageConditions
from sb3_extra.deep_ga._genome import Decoder, Genome
from sb3_extra.deep_ga._policies import MlpPolicy
from sb3_extra.deep_ga._stage import Episode, EpisodeResult, Progress
from sb3_extra.vec_env._batched import batched_if_vector_env

EnvFactory = Callable[[], gym.Env | VecEnv]

# The rest of an info may be large, or impossible to pickle.
_RELAYED_KEYS = ("episode", "is_success", "TimeLimit.truncated")


@dataclass(frozen=True)
class WorkerSetup:
    """
    All that a worker is told once, at its start. Only here do weights travel.

    :param env_factory: Builds its env.
    :param policy: The network, for its structure and its buffers.
    :param settings: How to play.
    :param decoder: Holds the present parents, so that a worker that joins late need not replay their history.
    :param vec_normalize: The attributes of the model's ``VecNormalize``, if it has one.
    """

    env_factory: EnvFactory
    policy: MlpPolicy
    settings: PlaySettings
    decoder: Decoder
    vec_normalize: dict[str, Any]


@dataclass(frozen=True)
class Task:
    """Episodes to play, and the parents whose weights to hold from now on."""

    jobs: dict[int, Episode]
    parents: tuple[Genome, ...]
    conditions: StageConditions


class Played(NamedTuple):
    """An episode that ended at the task's env step number ``position``, counted from zero."""

    position: int
    job: int
    result: EpisodeResult
    info: dict[str, Any]


@dataclass(frozen=True)
class Report:
    n_steps: int
    episodes: list[Played]


class WorkerTraceback(Exception):
    """Shows where in a worker an exception arose."""


@dataclass(frozen=True)
class Failure:
    """An exception in a worker. Sent as a result, so that it is never mistaken for the worker's death."""

    pickled: bytes
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(pickled, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))

    def exception(self) -> Exception:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            error = RuntimeError(f"a worker raised {self.summary}")
        error.__cause__ = WorkerTraceback(f"\n{self.traceback}")
        return error


def _build_env(setup: WorkerSetup) -> VecEnv:
    env = batched_if_vector_env(setup.env_factory())
    if not isinstance(env, gym.Env | VecEnv):
        raise ValueError(f"env_factory returned {env!r}: it must return a gymnasium.Env or a VecEnv")
    settings = setup.vec_normalize
    normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    if normalizer is not None and (not settings or normalizer.norm_obs != settings["norm_obs"]):
        raise ValueError("the env from env_factory has a VecNormalize that the model's env does not have")
    env = BaseAlgorithm._wrap_env(env)
    if normalizer is None and settings:
        env = VecNormalize(env, norm_obs=settings["norm_obs"], norm_obs_keys=settings["norm_obs_keys"])
    policy = setup.policy
    for name, space in {"observation_space": policy.observation_space, "action_space": policy.env_action_space}.items():
        if getattr(env, name) != space:
            raise ValueError(
                f"the env from env_factory has the {name} {getattr(env, name)}, but the model's is "
                f"{space}: give both the same wrappers"
            )
    require_same_order(policy.env_action_space, env.action_space)
    return env


class Worker:
    """Answers one call at a time."""

    _evaluator: LocalEvaluator
    _decoder: Decoder

    def call(self, method: str, *arguments: Any) -> Any:
        """Return what the method returns, or a ``Failure``."""
        try:
            return getattr(self, method)(*arguments)
        except Exception as error:
            return Failure.of(error)

    def start(self, pickled_setup: bytes) -> int:
        """Build the VecEnv, and return its number of envs."""
        th.set_num_threads(1)
        setup = pickle.loads(pickled_setup)
        self._decoder = setup.decoder
        self._evaluator = LocalEvaluator(_build_env(setup), setup.policy, setup.settings)
        return self._evaluator.env.num_envs

    def play(self, task: Task) -> Report:
        self._decoder = self._decoder.holding(task.parents)
        evaluator, n_steps = self._evaluator, 0
        progress, episodes = Progress(), []
        for step in evaluator.play(task.jobs, self._decoder, task.conditions, progress):
            for ending in sorted(evaluator.endings, key=lambda each: each.env_index):
                result, info = progress.results[ending.job], step["infos"][ending.env_index]
                relayed = {key: info[key] for key in _RELAYED_KEYS if key in info}
                relayed.setdefault("episode", {"r": round(result.score.total_reward, 6), "l": ending.length})
                episodes.append(Played(n_steps + ending.env_index, ending.job, result, relayed))
            n_steps += evaluator.env.num_envs
            if n_steps >= task.conditions.steps_left:
                break
        return Report(n_steps, episodes)

    def close(self) -> None:
        self._evaluator.env.close()
