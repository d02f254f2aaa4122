"""Playing genomes on workers, and telling the model of their steps as if its own env had taken them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.deep_ga._evaluator import Conditions, Job, Outcome
from sb3_extra.deep_ga._genome import Decoder
from sb3_extra.deep_ga._workers.pool import Backend, Pool
from sb3_extra.deep_ga._workers.process import ProcessBackend
from sb3_extra.deep_ga._workers.worker import Setup, Task
from sb3_extra.vec_env._monitors import EpisodeLog
from sb3_extra.vec_env._stepper import Step


def make_backend(name: str, ray_address: str | None, n_workers: int) -> Backend:
    if name == "process":
        return ProcessBackend()
    from sb3_extra.deep_ga._workers.ray import RayBackend  # Ray is optional, and slow to import.

    return RayBackend(ray_address, n_workers)


class _Ticker:
    """Groups env steps into ticks of ``n_envs``, as a VecEnv would. The transitions themselves stay in the workers."""

    def __init__(self, n_envs: int) -> None:
        self._n_envs = n_envs
        self._n_steps = 0
        self._ends: dict[int, dict[str, Any]] = {}

    def end_episode(self, info: dict[str, Any]) -> None:
        """Mark the next step as the last of an episode."""
        self._ends[self._n_steps] = info

    def advance(self, n_steps: int) -> Iterator[dict[str, Any]]:
        n_ticks, self._n_steps = divmod(self._n_steps + n_steps, self._n_envs)
        for _ in range(n_ticks):
            dones = np.zeros(self._n_envs, dtype=bool)
            infos: list[dict[str, Any]] = [{} for _ in range(self._n_envs)]
            while self._ends:
                slot, info = self._ends.popitem()
                dones[slot], infos[slot] = True, info
            yield {**dict.fromkeys(Step._fields), "dones": dones, "infos": infos}


class RemoteEvaluator:
    """
    An ``Evaluator`` on workers.

    :param env: The model's env, for its number of slots and its monitor.
    :param setup: What to tell a new worker.
    :param backend: Where the workers run.
    :param n_workers: How many.
    :param timeout: Seconds after which a worker counts as stalled, or None.
    """

    def __init__(self, env: VecEnv, setup: Setup, backend: Backend, n_workers: int, timeout: float | None) -> None:
        self._setup = setup
        self._pool = Pool(backend, n_workers, timeout, self._pickled_setup)
        self._ticker = _Ticker(env.num_envs)
        self._n_envs = env.num_envs
        self._log = EpisodeLog(env)

    def play(
        self, jobs: Mapping[int, Job], decoder: Decoder, conditions: Conditions, outcomes: dict[int, Outcome]
    ) -> Iterator[dict[str, Any]]:
        self._setup = replace(self._setup, decoder=decoder)
        # Whole ticks, so that a task that stops at the budget has also brought the model's count to it.
        conditions = replace(conditions, steps_left=conditions.steps_left + -conditions.steps_left % self._n_envs)
        # Tasks are cut without regard to the number of workers, so that the steps counted do not depend on it.
        size, items, parents = self._pool.n_slots(), list(jobs.items()), tuple(decoder.known)
        tasks = [Task(dict(items[start : start + size]), parents, conditions) for start in range(0, len(items), size)]
        for report in self._pool.run(tasks):
            told = 0
            for position, job, outcome, info in report.episodes:
                yield from self._ticker.advance(position - told)
                told = position
                outcomes[job] = outcome
                self._ticker.end_episode({**info, "episode": self._log.add(info["episode"])})
            yield from self._ticker.advance(report.n_steps - told)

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
