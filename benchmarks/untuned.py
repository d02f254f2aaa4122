"""Try one setting on all nine of the dm_control tasks that are set aside for tuning, and list the trials so far."""

import argparse
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks._learning import records  # noqa: E402
from benchmarks._learning.records import Run  # noqa: E402
from benchmarks._learning.runner import ONE_THREAD, run_all  # noqa: E402
from benchmarks._learning.tasks import OURS  # noqa: E402
from benchmarks._learning.tuning import FIRST_SEED  # noqa: E402
from benchmarks.learning import override, positive  # noqa: E402
from sb3_extra.zoo._markdown import table, text  # noqa: E402

TUNING_TASKS = [
    *("BallInCupCatch", "CartpoleSwingup", "CartpoleSwingupSparse", "CheetahRun", "FingerSpin"),
    *("HopperStand", "PendulumSwingup", "ReacherEasy", "WalkerWalk"),
]
ON_ENVPOOL = {"batched": "envpool", "policy": "MultiInputPolicy", "n_timesteps": "1000000"}
EVAL_EPISODES = 10


def run_trial(algo: str, overrides: dict[str, str], seed: int, jobs: int) -> dict[str, Any]:
    """Train the ``default`` entry with ``overrides`` on each task, and return the trial's record."""
    runs = {task: Run(algo, f"{task}-v1", seed, "trial", {**ON_ENVPOOL, **overrides}) for task in TUNING_TASKS}
    with tempfile.TemporaryDirectory() as folder:
        if failures := run_all(runs.values(), Path(folder), jobs, EVAL_EPISODES):
            sys.exit(f"error: {failures} of {len(runs)} runs failed")
        results = {task: records.read(run.path(Path(folder))) for task, run in runs.items()}
    return {
        "algo": algo,
        "seed": seed,
        "commit": results[TUNING_TASKS[0]]["commit"],
        "changed": overrides,
        "config": results[TUNING_TASKS[0]]["config"],
        "scores": {task: round(result["mean"]) for task, result in results.items()},
        "cpu_seconds": round(fmean(result["cpu_seconds"] for result in results.values())),
    }


def trials_table(path: Path) -> str:
    trials = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    rows = []
    for trial in sorted(trials, key=lambda trial: -fmean(trial["scores"].values())):
        changed = " ".join(f"{key}:{value}" for key, value in trial["changed"].items())
        numbers = [round(fmean(trial["scores"].values())), *trial["scores"].values(), trial["cpu_seconds"]]
        rows.append([trial["algo"], str(trial["seed"]), *map(str, numbers), text(changed)])
    return table(["Algorithm", "Seed", "Mean", *TUNING_TASKS, "CPU s", "Changed"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=OURS, help="without it, the trials are only listed")
    parser.add_argument("--hyperparams", nargs="+", action="extend", type=override, default=[], metavar="KEY:VALUE")
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help=f"{FIRST_SEED} or more")
    parser.add_argument("--jobs", type=positive, default=1, help="runs at a time, one thread each (default: 1)")
    parser.add_argument("--trials", type=Path, default=ROOT / "benchmarks/searches/dm_control.jsonl")
    args = parser.parse_args()
    if args.seed < FIRST_SEED:
        parser.error(f"seeds below {FIRST_SEED} are for reported runs")
    if args.algo:
        trial = run_trial(args.algo, dict(args.hyperparams), args.seed, args.jobs)
        with args.trials.open("a", encoding="utf-8") as file:
            file.write(json.dumps(trial) + "\n")
    print(trials_table(args.trials))


if __name__ == "__main__":
    os.environ.update(ONE_THREAD)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the training processes end too
    main()
