"""Playing genomes on workers, and telling the model of their steps as if its own env had taken them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.deep_ga._evaluator import StageConditions, Ticks
from sb3_extra.deep_ga._genome import Decoder
from sb3_extra.deep_ga._stage import Episode, Progress
from sb3_extra.deep_ga._workers.pool import Backend, Pool
from sb3_extra.deep_ga._workers.process import ProcessBackend
from sb3_extra.deep_ga._workers.worker import Task, WorkerSetup
from sb3_extra.vec_env._monitors import EpisodeLog
from sb3_extra.vec_env._stepper import Step


def make_backend(name: str, ray_address: str | None, n_workers: int) -> Backend:
    if name == "process":
        return ProcessBackend()
    from sb3_extra.deep_ga._workers.ray import RayBackend  # Ray is optional, and slow to import.

    return RayBackend(ray_address, n_workers)


@dataclass
class _Telling:
    """The jobs of the task whose report is being told, and how many of its steps the model has heard of."""

    jobs: dict[int, Episode]
    n_told: int = 0


class _Ticker:
    """Groups env steps into ticks of ``n_envs``, as a VecEnv would. The transitions themselves stay in the workers."""

    def __init__(self, n_envs: int) -> None:
        self._n_envs = n_envs
        self._n_steps = 0
        self._ends: dict[int, dict[str, Any]] = {}

    def end_episode(self, info: dict[str, Any]) -> None:
        """Mark the next step as the last of an episode."""
        self._ends[self._n_steps] = info

    def advance(self, telling: _Telling, position: int) -> Iterator[dict[str, Any]]:
        """Tell of a task's steps before ``position``."""
        while telling.n_told < position:
            n_steps = min(position - telling.n_told, self._n_envs - self._n_steps)
            telling.n_told += n_steps
            self._n_steps = (self._n_steps + n_steps) % self._n_envs
            if self._n_steps:
                return
            dones = np.zeros(self._n_envs, dtype=bool)
            infos: list[dict[str, Any]] = [{} for _ in range(self._n_envs)]
            while self._ends:
                env_index, info = self._ends.popitem()
                dones[env_index], infos[env_index] = True, info
            yield {**dict.fromkeys(Step.__dataclass_fields__), "dones": dones, "infos": infos}


class RemoteEvaluator:
    """
    An ``Evaluator`` on workers.

    :param env: The model's VecEnv, for its number of envs and its monitor.
    :param setup: What to tell a new worker.
    :param backend: Where the workers run.
    :param n_workers: How many.
    :param timeout: Seconds after which a worker counts as stalled, or None.
    """

    def __init__(
        self, env: VecEnv, setup: WorkerSetup, backend: Backend, n_workers: int, timeout: float | None
    ) -> None:
        self._setup = setup
        self._pool = Pool(backend, n_workers, timeout, self._pickled_setup)
        self._ticker = _Ticker(env.num_envs)
        self._n_envs = env.num_envs
        self._log = EpisodeLog(env)

    def play(
        self, jobs: Mapping[int, Episode], decoder: Decoder, conditions: StageConditions, progress: Progress
    ) -> Ticks:
        self._setup = replace(self._setup, decoder=decoder)
        # Whole ticks, so that a task that stops at the budget has also brought the model's count to it.
        steps_left, parents = self._n_envs * np.ceil(conditions.steps_left / self._n_envs), tuple(decoder.known)
        tellings = self._share_out(jobs, progress)
        tasks = [
            Task(each.jobs, parents, replace(conditions, steps_left=each.n_told + steps_left)) for each in tellings
        ]
        for telling, report in zip(tellings, self._pool.run(tasks), strict=True):
            self._telling = telling
            for position, job, result, info in report.episodes:
                if job not in progress.results:
                    yield from self._ticker.advance(telling, position)
                    progress.results[job] = result
                    self._ticker.end_episode({**info, "episode": self._log.add(info["episode"])})
            yield from self._ticker.advance(telling, report.n_steps)

    def pause(self) -> _Telling:
        return self._telling

    def _share_out(self, jobs: Mapping[int, Episode], progress: Progress) -> list[_Telling]:
        """
        Cut the jobs into tasks, without regard to the number of workers, so that the steps counted do not depend on it.

        Workers end with ``learn``. So a task that was under way is played again from its seeds, and goes on from there.
        """
        left, progress.under_way = progress.under_way, None
        begun = [left] if isinstance(left, _Telling) and not left.jobs.keys().isdisjoint(jobs) else []
        items = [(key, job) for key, job in jobs.items() if not (begun and key in left.jobs)]
        size = self._pool.n_envs()
        return begun + [_Telling(dict(items[start : start + size])) for start in range(0, len(items), size)]

    def close(self) -> None:
        self._pool.close()

    def _pickled_setup(self) -> bytes:
        policy = self._setup.policy
        try:
            on_cpu = policy if policy.device.type == "cpu" else copy.deepcopy(policy).cpu()
            return cloudpickle.dumps(replace(self._setup, policy=on_cpu))
        except Exception as error:
            raise ValueError(
                f"env_factory, behavior_fn and the policy must be picklable to reach the workers ({error}); "
                "a factory should build its env, not hold one"
            ) from error
