"""Train runs through ``sb3-extra train`` and record them."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import sb3_extra

from . import records
from .records import BenchmarkError, Record, Run

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
PACKAGES = ["stable_baselines3", "sb3_contrib", "rl_zoo3", "torch", "numpy", "gymnasium", "mujoco", "box2d"]


class Training:
    """One ``sb3-extra train`` process, with a temporary log folder."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.folder = Path(tempfile.mkdtemp(prefix="sb3-extra-"))
        # A copy, so that the record stays true if the shipped file is edited meanwhile.
        config_file = Path(shutil.copy(records.config_file(run.algo), self.folder))
        self.config = run.config(config_file)
        command = [sys.executable, "-m", "sb3_extra", "train", "--algo", run.algo, "--env", run.env]
        command += ["--seed", str(run.seed), "--conf-file", str(config_file), "--log-folder", str(self.folder)]
        command += ["--device", "cpu", "--num-threads", "1", "--eval-freq", "-1", "--verbose", "0"]
        if run.overrides:
            command += ["--hyperparams", *(f"{key}:{value}" for key, value in run.overrides.items())]
        search_path = [str(Path(sb3_extra.__file__).parent.parent), os.environ.get("PYTHONPATH")]
        environment = {**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(filter(None, search_path))}
        self.started = time.time()
        with (self.folder / "errors.txt").open("w") as errors:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=subprocess.DEVNULL, stderr=errors
            )
        self.cpu_seconds = 0.0

    def has_ended(self) -> bool:
        pid, status, usage = os.wait4(self.process.pid, os.WNOHANG)
        if pid:
            self.process.returncode = os.waitstatus_to_exitcode(status)
            self.cpu_seconds = usage.ru_utime + usage.ru_stime
        return bool(pid)

    def record(self, eval_episodes: int) -> Record:
        from .measure import measure  # Imports torch, which a matrix with nothing left to run does not need.

        run = self.run
        if self.process.returncode != 0:
            errors = (self.folder / "errors.txt").read_text(errors="replace")[-3000:]
            raise BenchmarkError(f"training ended with status {self.process.returncode}\n{errors}")
        name = run.env.replace("/", "-")
        folder = self.folder / run.algo / f"{name}_1"
        measured = measure(run.algo, run.env, run.seed, folder, eval_episodes)
        if measured["steps"] < self.config["n_timesteps"] and "callback" not in self.config:
            raise BenchmarkError(f"training was interrupted at step {measured['steps']}")  # Zoo then exits with 0.
        return {
            **asdict(run),
            "config": self.config,
            "versions": _versions(),
            # Up to the saving of the model: this process may have been busy scoring another run since.
            "wall_seconds": round((folder / f"{name}.zip").stat().st_mtime - self.started, 1),
            "cpu_seconds": round(self.cpu_seconds, 1),
            **measured,
        }

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.terminate()
            self.process.wait()
        shutil.rmtree(self.folder)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "sb3_extra": sb3_extra.__version__}
    for package in PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def _finished(run: Run, results: Path, eval_episodes: int) -> Record | None:
    if not run.path(results).exists():
        return None
    record = records.read(run.path(results))
    return record if record["config"] == run.config() and record["eval_episodes"] >= eval_episodes else None


def _announce(record: Record, note: str = "") -> None:
    print(
        f"{Run.of(record)}: {record['mean']:.1f} +/- {record['std']:.1f} after {record['steps']} steps, "
        f"{record['wall_seconds']:.0f} s wall, {record['cpu_seconds']:.0f} s CPU{note}",
        flush=True,
    )


def run_all(runs: Iterable[Run], results: Path, jobs: int, eval_episodes: int) -> int:
    """Make the runs that have no current record, ``jobs`` at a time, and return how many failed."""
    waiting = list(runs)
    for run in waiting:
        run.config()  # A misspelt algorithm should not surface hours later.
    active: list[Training] = []
    failures = 0
    try:
        while waiting or active:
            while waiting and len(active) < jobs:
                run = waiting.pop(0)
                if record := _finished(run, results, eval_episodes):
                    _announce(record, " (already recorded)")
                else:
                    active.append(Training(run))
            time.sleep(0.1)
            for training in [training for training in active if training.has_ended()]:
                try:
                    record = training.record(eval_episodes)
                    records.write(record, results)
                    _announce(record)
                except Exception as error:  # One run's failure must not end the others.
                    failures += 1
                    print(f"{training.run}: FAILED: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
                active.remove(training)
                training.close()
    finally:
        for training in active:
            training.close()
    return failures
