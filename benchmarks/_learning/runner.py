"""Make runs with the engine of ``sb3-extra compare``, and record them."""

import platform
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import pstdev
from typing import TYPE_CHECKING, Any

import sb3_extra
from benchmarks._commit import commit
from sb3_extra.zoo import register

from . import records
from .records import Record, Run

if TYPE_CHECKING:
    from sb3_extra.zoo._study.runs import RunResult

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
PACKAGES = ["stable_baselines3", "sb3_contrib", "rl_zoo3", "torch", "numpy", "gymnasium", "mujoco", "box2d", "envpool"]


def training_flags(run: Run, config_file: Path) -> tuple[str, ...]:
    overrides = ["--hyperparams", *(f"{key}:{value}" for key, value in run.overrides.items())] if run.overrides else []
    return ("--conf-file", str(config_file), "--device", "cpu", "--eval-freq", "-1", "--verbose", "0", *overrides)


def _record(run: Run, config: dict[str, Any], result: "RunResult") -> Record:
    return {
        **asdict(run),
        "config": config,
        "commit": commit(),
        "versions": _versions(),
        "wall_seconds": round(result.wall_seconds, 1),
        "cpu_seconds": round(result.cpu_seconds, 1),
        "steps": result.timesteps,
        "mean": round(result.score, 2),
        "std": round(pstdev(result.returns), 2),
        "eval_episodes": len(result.returns),
        "curve": [[steps, round(mean, 2)] for steps, mean in result.curve],
    }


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
    waiting = []
    for run in runs:
        run.config()  # A misspelt algorithm should not surface hours later.
        if record := _finished(run, results, eval_episodes):
            _announce(record, " (already recorded)")
        else:
            waiting.append(run)
    if not waiting:
        return 0
    register()
    from sb3_extra.zoo._study.runner import Runner  # These import RL Zoo, which patches Gymnasium.
    from sb3_extra.zoo._study.runs import RunSpec

    failures = 0
    with tempfile.TemporaryDirectory(prefix="sb3-extra-") as scratch:
        plan = {}
        for number, run in enumerate(waiting):
            (folder := Path(scratch, str(number))).mkdir()
            flags = training_flags(run, run.copy_entry(folder))  # The shipped file may be edited meanwhile.
            plan[RunSpec(run.algo, run.env, run.seed, folder, flags, eval_episodes)] = run, run.config()
        with closing(Runner(jobs, tell=lambda line: None)) as runner:
            for spec, result, error, _ in runner.run_all(plan):
                run, config = plan[spec]
                if result is None:
                    failures += 1
                    output = spec.log.read_text(errors="replace")[-3000:] if spec.log.exists() else ""
                    print(f"{run}: FAILED: {error}\n{output}", file=sys.stderr, flush=True)
                else:
                    records.write(record := _record(run, config, result), results)
                    _announce(record)
                shutil.rmtree(spec.study)
    return failures
