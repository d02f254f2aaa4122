"""Measure the ``default`` entries on tasks that have no settings of their own, and try changes to those entries."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks._learning import records, untuned  # noqa: E402
from benchmarks._learning.cells import require_records  # noqa: E402
from benchmarks._learning.records import UNTUNED, BenchmarkError  # noqa: E402
from benchmarks._learning.runner import run_all  # noqa: E402
from benchmarks._learning.tasks import OURS  # noqa: E402
from benchmarks._learning.tuning import FIRST_SEED  # noqa: E402
from benchmarks._learning.untuned import CONTENDERS, DM_CONTROL, GYMNASIUM, TUNING_TASKS, Contender  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from benchmarks.learning import override, positive, prepare_process, run_action  # noqa: E402
from sb3_extra.zoo._markdown import table, text  # noqa: E402

RECORDS = ROOT / "benchmarks/untuned_results"
TRIALS = ROOT / "benchmarks/searches/dm_control.jsonl"
#: Each is a multiple of 16, so that all of an entry's envs play at once.
EVAL_EPISODES, TRIAL_EPISODES = 32, 16


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="train and score every run that has no current record")
    run.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), metavar="NAME")
    tasks = [*DM_CONTROL, *GYMNASIUM]
    run.add_argument("--envs", nargs="+", choices=tasks, default=tasks, metavar="ENV")
    run.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12], help="default: 10 11 12")
    run.set_defaults(action=run_benchmark)
    report = commands.add_parser("report", help="write the tables of docs/results.md")
    report.add_argument("--page", type=Path, default=ROOT / "docs/results.md")
    report.set_defaults(action=write_report)
    trial = commands.add_parser("try", help="train a changed entry on the nine tuning tasks, and list all trials")
    trial.add_argument("--algo", choices=OURS, help="without it, the trials are only listed")
    trial.add_argument("--hyperparams", nargs="+", action="extend", type=override, default=[], metavar="KEY:VALUE")
    trial.add_argument("--seed", type=int, default=FIRST_SEED, help=f"{FIRST_SEED} or more")
    trial.add_argument("--trials", type=Path, default=TRIALS, help="the file that the trial is added to")
    trial.set_defaults(action=run_trial)
    for command in (run, report):
        command.add_argument("--results", type=Path, default=RECORDS, help="folder of the records")
    for command in (run, trial):
        command.add_argument("--jobs", type=positive, default=1, help="runs at a time, one thread each (default: 1)")
    return parser


def run_benchmark(args: argparse.Namespace) -> None:
    if not all(0 <= seed < FIRST_SEED for seed in args.seeds):
        raise BenchmarkError(f"--seeds must be from 0 to {FIRST_SEED - 1}: higher ones are for tuning")
    runs = untuned.runs(*map(dict.fromkeys, (args.contenders, args.envs, args.seeds)))
    if failures := run_all(runs, args.results, args.jobs, EVAL_EPISODES):
        raise BenchmarkError(f"{failures} of {len(runs)} runs failed")


def write_report(args: argparse.Namespace) -> None:
    cells = untuned.current_cells(records.read_all(args.results))
    require_records(cells, args.results)
    write_block(args.page, "untuned", untuned.summary(cells))
    write_block(args.page, "untuned-dm-control", untuned.by_task(cells, DM_CONTROL))
    write_block(args.page, "untuned-gymnasium", untuned.by_task(cells, GYMNASIUM))


def run_trial(args: argparse.Namespace) -> None:
    if args.seed < FIRST_SEED:
        raise BenchmarkError(f"seeds below {FIRST_SEED} are for reported runs")
    if args.algo:
        trial = _trial(Contender(args.algo, UNTUNED, dict(args.hyperparams)), args.seed, args.jobs)
        with args.trials.open("a", encoding="utf-8") as file:
            file.write(json.dumps(trial) + "\n")
    print(_trials_table(args.trials))


def _trial(contender: Contender, seed: int, jobs: int) -> records.Record:
    runs = {task: contender.run(task, seed) for task in TUNING_TASKS}
    with tempfile.TemporaryDirectory() as folder:
        if failures := run_all(runs.values(), Path(folder), jobs, TRIAL_EPISODES):
            raise BenchmarkError(f"{failures} of {len(runs)} runs failed")
        results = {task: records.read(run.path(Path(folder))) for task, run in runs.items()}
    first = next(iter(results.values()))
    return {
        "algo": contender.algo,
        "seed": seed,
        "commit": first["commit"],
        "changed": contender.overrides,
        "config": first["config"],
        "scores": {task.removesuffix("-v1"): round(result["mean"]) for task, result in results.items()},
        "cpu_seconds": round(fmean(result["cpu_seconds"] for result in results.values())),
    }


def _trials_table(path: Path) -> str:
    trials = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    rows = []
    for trial in sorted(trials, key=lambda trial: -fmean(trial["scores"].values())):
        changed = " ".join(f"{key}:{value}" for key, value in trial["changed"].items())
        numbers = [round(fmean(trial["scores"].values())), *trial["scores"].values(), trial["cpu_seconds"]]
        rows.append([trial["algo"], str(trial["seed"]), *map(str, numbers), text(changed)])
    return table(["Algorithm", "Seed", "Mean", *TUNING_TASKS, "CPU s", "Changed"], rows)


def main(argv: list[str] | None = None) -> None:
    run_action(make_parser().parse_args(argv))


if __name__ == "__main__":
    prepare_process()
    main()
