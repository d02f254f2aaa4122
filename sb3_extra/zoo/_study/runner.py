"""Train a study's runs, each in a process of its own, so that no failure reaches another."""

import glob
import os
import signal
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import load_results

from sb3_extra.zoo._catalog import PARENTS
from sb3_extra.zoo._errors import UsageError, require_modules
from sb3_extra.zoo._logs.folders import claim
from sb3_extra.zoo._rl_zoo import ALGOS
from sb3_extra.zoo._study.processes import Launch, Process, start_process
from sb3_extra.zoo._study.runs import Located, RunIndex, RunResult, RunSpec
from sb3_extra.zoo._study.worker import Order
from sb3_extra.zoo._training.stopping import handling_stops

_POLL_SECONDS, _NEWS_SECONDS = 0.1, 60


class RunOutcome(NamedTuple):
    """
    :param error: Why there is no result.
    :param is_new: Whether this command had anything to do for the run.
    """

    spec: RunSpec
    result: RunResult | None
    error: str = ""
    is_new: bool = True


@dataclass
class ActiveRun:
    spec: RunSpec
    folder: Path
    process: Process
    stop_file: Path

    def stop(self) -> None:
        """Ask the run to save and end."""
        self.stop_file.touch()

    def news(self) -> str:
        with suppress(Exception):  # The files are being written, or not yet there.
            episodes = load_results(glob.escape(str(self.folder)))
            recent = episodes["r"].tail(100).mean()
            if len(episodes):
                return f"{self.spec}: about {episodes['l'].sum():,} steps, recent return {recent:.4g}"
        return f"{self.spec}: starting, or in its first episodes"

    def outcome(self, status: int) -> RunOutcome:
        self.stop_file.unlink(missing_ok=True)
        with suppress(OSError):  # Only if it is empty, because the run never began.
            self.folder.rmdir()
        if (result := self.spec.result(self.folder)) is not None:
            return RunOutcome(self.spec, result)
        if status < 0 or status == 128 + signal.SIGTERM:
            return RunOutcome(self.spec, None, f"ended by signal {abs(status) % 128}")
        last_line = self.spec.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return RunOutcome(
            self.spec, None, last_line.removeprefix("sb3-extra: error: ") or f"ended with status {status}"
        )


class Runner:
    """
    A finished run is not repeated, and a stopped one is resumed. On ``close``, the runs under way save and end.

    :param n_at_once: By default 1, or as many as the cluster has CPUs.
    :param tell: Called with a line of progress now and then.
    :param ray_address: The cluster to train on, if not this machine.
    """

    def __init__(self, n_at_once: int | None, tell: Callable[[str], None], ray_address: str | None = None) -> None:
        self.active: list[ActiveRun] = []
        self._tell, self._told, self._index = tell, time.monotonic(), RunIndex()
        self._n_at_once, self._cluster = n_at_once, None
        if ray_address is not None:
            require_modules("--ray-address", ["ray"], "ray")
            from sb3_extra.zoo._study.cluster import Cluster

            self._cluster = Cluster(ray_address, n_at_once or 1, tell)

    @property
    def has_room(self) -> bool:
        return len(self.active) < (self._n_at_once or (self._cluster.n_cpus if self._cluster else 1))

    def run_all(self, specs: Iterable[RunSpec]) -> Iterator[RunOutcome]:
        """Yield each run's outcome as it comes."""
        waiting = deque(specs)
        while waiting or self.active:
            while waiting and self.has_room:
                if (outcome := self.start(waiting.popleft())) is not None:
                    yield outcome
            yield from self.collect()

    def start(self, spec: RunSpec) -> RunOutcome | None:
        """Start or resume a run. Return its outcome instead if it is finished, or cannot start."""
        try:
            located = self._index.locate(spec)
        except UsageError as error:
            return RunOutcome(spec, None, str(error))
        if located.folder is not None and (result := spec.result(located.folder)) is not None:
            return RunOutcome(spec, result, is_new=False)
        self._tell(f"{spec}: starting" if located.folder is None else f"{spec}: going on in {located.folder}")
        folder = located.folder or claim(spec.log_folder / spec.algo, spec.env_name)
        launch = _launch(located, folder)
        process = start_process(launch) if self._cluster is None else self._cluster.start(launch)
        self.active.append(ActiveRun(spec, folder, process, launch.stop_file))
        return None

    def collect(self) -> list[RunOutcome]:
        """Wait a little, and return the outcomes of the runs that have ended."""
        if self.active:
            time.sleep(_POLL_SECONDS)
        outcomes = []
        for run in list(self.active):
            if (status := run.process.poll()) is not None:
                self.active.remove(run)
                outcomes.append(run.outcome(status))
        if time.monotonic() - self._told > _NEWS_SECONDS:
            self._told = time.monotonic()
            for run in self.active:
                self._tell(run.news())
        return outcomes

    def close(self) -> None:
        try:
            with handling_stops(signal.SIG_IGN):
                for run in self.active:
                    run.stop()
                while self.active:
                    self.collect()
        finally:
            if self._cluster is not None:
                self._cluster.close()


def _launch(located: Located, folder: Path) -> Launch:
    spec = located.spec
    algorithms: dict[str, type] = {spec.algo: ALGOS[spec.algo]} if spec.algo in PARENTS else {}
    order = cloudpickle.dumps(Order(spec, located.key, folder, _portable_spec(spec.env), algorithms))
    log = spec.log.absolute()
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    stop_file = log.with_name(f".{uuid.uuid4().hex}.stop")
    import_path = [os.path.abspath(each) for each in sys.path]
    return Launch(order, log, stop_file, Path.cwd(), import_path, spec.train_flags().num_threads)


def _portable_spec(env_id: str) -> EnvSpec | None:
    """Return an env's registration, unless it holds a connection or the like: then ``--gym-packages`` must make it."""
    with suppress(Exception):
        cloudpickle.dumps(spec := gym.spec(env_id))
        return spec
    return None
