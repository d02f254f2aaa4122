"""Measure how well the algorithms learn with the shipped configs, and write the results into the docs."""

import argparse
import itertools
import os
import re
import signal
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks._learning import evolution, objectives, tuning  # noqa: E402
from benchmarks._learning.records import BenchmarkError, Run  # noqa: E402
from benchmarks._learning.runner import ONE_THREAD, run_all  # noqa: E402
from benchmarks._learning.tasks import OURS  # noqa: E402
from benchmarks._learning.untuned import CONTENDERS  # noqa: E402


def positive(text: str) -> int:
    number = float(text)
    if not (number >= 1 and number.is_integer()):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above zero")
    return int(number)


def label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.=+-]*", text):
        raise argparse.ArgumentTypeError("a label is part of a file name: use letters, digits and _ . = + -")
    return text


def override(text: str) -> tuple[str, str]:
    key, _, value = text.partition(":")
    if not (key and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not key:value")
    return key, value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="train and score every run of a matrix that has no current record")
    run.add_argument("--algos", nargs="+", required=True, help="RL Zoo names, ours or Zoo's own")
    run.add_argument("--envs", nargs="+", required=True)
    run.add_argument("--label", type=label, help="name of a variant; needed with the next two options")
    run.add_argument("--hyperparams", nargs="+", action="extend", type=override, default=[], metavar="KEY:VALUE")
    run.add_argument("--n-timesteps", type=positive)
    run.set_defaults(action=run_matrix)
    ppo = commands.add_parser("objectives", help="make the runs that repeat Table 1 of the PPO paper")
    ppo.set_defaults(action=run_comparison, runs=objectives.runs)
    ga = commands.add_parser("evolution", help="make the runs that compare both kinds of GA with ARS")
    ga.set_defaults(action=run_comparison, runs=evolution.runs)
    for command in (run, ppo, ga):
        command.add_argument("--seeds", nargs="+", type=int, default=[20, 21, 22], help="default: 20 21 22")
        command.add_argument("--jobs", type=positive, default=1, help="runs at a time, one thread each (default: 1)")
        command.add_argument("--eval-episodes", type=positive, default=50, help="default: 50")
    tune = commands.add_parser("tune", help="search near a shipped entry with -optimize, and record the trials")
    tune.add_argument("--algo", required=True, choices=OURS)
    tune.add_argument("--env", required=True)
    tune.add_argument("--space", required=True, type=tuning.space, help="YAML: a list of values for each argument")
    tune.add_argument("--hyperparams", nargs="+", action="extend", type=override, default=[], metavar="KEY:VALUE")
    tune.add_argument("--n-trials", type=positive, default=12, help="default: 12")
    tune.add_argument("--seed", type=int, default=tuning.FIRST_SEED, help=f"{tuning.FIRST_SEED} or more")
    tune.add_argument("--results", type=Path, default=ROOT / "benchmarks/searches", help="folder of the records")
    tune.set_defaults(action=run_search)
    report = commands.add_parser("report", help="write the tables of docs/results.md and the plots under docs/img/")
    report.add_argument("--docs", type=Path, default=ROOT / "docs", help="folder of results.md and img/")
    report.set_defaults(action=write_docs)
    for command in (run, ppo, ga, report):
        command.add_argument("--results", type=Path, default=ROOT / "benchmarks/results", help="folder of the records")
    return parser


def run_matrix(args: argparse.Namespace) -> None:
    overrides = dict(args.hyperparams)
    if args.n_timesteps:
        overrides["n_timesteps"] = str(args.n_timesteps)
    if overrides and not args.label:
        raise BenchmarkError("--hyperparams and --n-timesteps make a variant: name it with --label")
    cells = dict.fromkeys(itertools.product(args.algos, args.envs, args.seeds))
    runs = [Run(*cell, args.label or "", overrides) for cell in cells]
    for run in runs:
        if run.algo in CONTENDERS and not (run.label or run.has_tuned_entry()):
            raise BenchmarkError(f"{run.algo} has no tuned entry for {run.env}; to run its default one, give a --label")
    make_runs(runs, args)


def run_comparison(args: argparse.Namespace) -> None:
    make_runs(args.runs(dict.fromkeys(args.seeds)), args)


def run_search(args: argparse.Namespace) -> None:
    run = Run(args.algo, args.env, args.seed, overrides=dict(args.hyperparams))
    tuning.search(run, args.space, args.n_trials, args.results)


def make_runs(runs: list[Run], args: argparse.Namespace) -> None:
    if min(args.seeds) < 0:
        raise BenchmarkError("--seeds must not be negative: RL Zoo would pick a random seed")
    if failures := run_all(runs, args.results, args.jobs, args.eval_episodes):
        raise BenchmarkError(f"{failures} of {len(runs)} runs failed")


def write_docs(args: argparse.Namespace) -> None:
    from benchmarks._learning.report import write_report  # Imports matplotlib, which `run` does not need.

    write_report(args.results, args.docs)


def run_action(args: argparse.Namespace) -> None:
    """Carry out the chosen command. A failure that its message explains ends the program with that message."""
    try:
        args.action(args)
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


def prepare_process() -> None:
    """Give each run one thread, and make SIGTERM an exception, so that the training processes end too."""
    os.environ.update(ONE_THREAD)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


def main(argv: list[str] | None = None) -> None:
    run_action(make_parser().parse_args(argv))


if __name__ == "__main__":
    prepare_process()
    main()
