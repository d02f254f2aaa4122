"""Run a study's jobs, each in a process of its own, so that no failure reaches another."""

import glob
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import NamedTuple

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.monitor import load_results

from sb3_extra.zoo._catalog import PARENTS
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._study.jobs import Job, Result
from sb3_extra.zoo._training.stopping import handling_stops

_THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
_NEWS_SECONDS = 60


class Outcome(NamedTuple):
    """
    :param error: Why there is no result.
    :param is_new: Whether this call had anything to do for the job.
    """

    job: Job
    result: Result | None
    error: str = ""
    is_new: bool = True


def _portable_spec(env_id: str) -> EnvSpec | None:
    """Return an env's registration, unless it holds a connection or the like: then ``--gym-packages`` must make it."""
    with suppress(Exception):
        cloudpickle.dumps(spec := gym.spec(env_id))
        return spec
    return None


class _Worker:
    def __init__(self, job: Job, key: str) -> None:
        self.job, self._key = job, key
        threads = dict.fromkeys(_THREAD_VARIABLES, str(n)) if (n := job.arguments().num_threads) > 0 else {}
        environment = {**os.environ, **threads, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
        algorithms = {job.algo: ALGOS[job.algo]} if job.algo in PARENTS else {}
        job.log.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile() as order, job.log.open("ab") as log:
            cloudpickle.dump((job, key, _portable_spec(job.env), algorithms), order)
            order.seek(0)
            command = [sys.executable, "-m", "sb3_extra.zoo._study.worker"]
            self.process = subprocess.Popen(command, env=environment, stdin=order, stdout=log, stderr=log)

    def news(self) -> str:
        with suppress(Exception):  # The files are being written, or not yet there.
            episodes = load_results(glob.escape(str(self.job.folder(self._key))))
            recent = episodes["r"].tail(100).mean()
            if len(episodes):
                return f"{self.job}: {episodes['l'].sum():,} steps in ended episodes, recent return {recent:.4g}"
        return f"{self.job}: training"

    def outcome(self) -> Outcome:
        if (result := self.job.result(self.job.folder(self._key))) is not None:
            return Outcome(self.job, result)
        if (status := self.process.returncode) < 0 or status == 128 + signal.SIGTERM:
            return Outcome(self.job, None, f"ended by signal {abs(status) % 128}")
        last_line = self.job.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return Outcome(self.job, None, last_line.removeprefix("sb3-extra: error: ") or f"ended with status {status}")


def run_jobs(jobs: Iterable[Job], n_at_once: int, tell: Callable[[str], None]) -> Generator[Outcome, None, None]:
    """
    Yield each job's outcome as it comes. A finished run is not repeated, and a stopped one is resumed.

    If the generator is closed or interrupted, the runs under way save and end.

    :param tell: Called with a line of progress now and then.
    """
    waiting, active, told = deque(jobs), list[_Worker](), time.monotonic()
    try:
        while waiting or active:
            while waiting and len(active) < n_at_once:
                job = waiting.popleft()
                try:
                    folder = job.folder(key := job.key())
                except UsageError as error:
                    yield Outcome(job, None, str(error))
                    continue
                if (result := job.result(folder)) is not None:
                    yield Outcome(job, result, is_new=False)
                    continue
                tell(f"{job}: {'starting' if folder is None else f'going on in {folder}'}")
                active.append(_Worker(job, key))
            time.sleep(0.1)
            for worker in [worker for worker in active if worker.process.poll() is not None]:
                active.remove(worker)
                yield worker.outcome()
            if time.monotonic() - told > _NEWS_SECONDS:
                told = time.monotonic()
                for worker in active:
                    tell(worker.news())
    finally:
        with handling_stops(signal.SIG_IGN):
            for worker in active:
                worker.process.terminate()
            for worker in active:
                worker.process.wait()
