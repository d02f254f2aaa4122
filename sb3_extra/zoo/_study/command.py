"""The ``compare`` command."""

import argparse
import shlex
import signal
import sys
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

from rl_zoo3.utils import ALGOS

from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._study.jobs import Job
from sb3_extra.zoo._study.report import write_study
from sb3_extra.zoo._study.runner import Outcome, run_jobs
from sb3_extra.zoo._training.stopping import handling_stops

_tell = partial(print, flush=True)


def compare() -> None:
    args, flags = _parser().parse_known_args()
    cells = dict.fromkeys(product(args.seeds, args.envs, args.algos))  # A seed of each first, should the study stop.
    jobs = [Job(algo, env, seed, args.log_folder, tuple(flags), args.score_episodes) for seed, env, algo in cells]
    _check_flags(jobs)
    outcomes: list[Outcome] = []
    try:
        with handling_stops(signal.default_int_handler), closing(run_jobs(jobs, args.jobs, _tell)) as coming:
            for outcome in coming:
                outcomes.append(outcome)
                _tell(f"[{len(outcomes)}/{len(jobs)}] {outcome.job}: {_summary(outcome)}")
    except KeyboardInterrupt:
        raise UsageError(f"stopped after {len(outcomes)} of {len(jobs)} runs; the same command goes on") from None
    outcomes.sort(key=lambda each: (args.algos.index(each.job.algo), args.envs.index(each.job.env), each.job.seed))
    tables = write_study(outcomes, args.log_folder, shlex.join(["sb3-extra", "compare", *sys.argv[1:]]))
    _tell(f"\n{tables}\n\nWrote {args.log_folder / 'report.md'} and {args.log_folder / 'scores.csv'}")
    if n_failed := sum(outcome.result is None for outcome in outcomes):
        raise UsageError(f"{n_failed} of {len(jobs)} runs failed; the same command tries them again")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Train each algorithm on each env with each seed, score the final models, and write a report. "
        "Finished runs are skipped and stopped ones resumed.",
        epilog="Any other flag goes to train, such as -n, --hyperparams, --conf-file or --gym-packages.",
        allow_abbrev=False,
    )
    parser.add_argument("--algos", nargs="+", required=True, choices=list(ALGOS), metavar="ALGO", help="ours or Zoo's")
    parser.add_argument("--envs", nargs="+", required=True, metavar="ENV")
    # Given a negative seed, Zoo would draw one.
    parser.add_argument("--seeds", nargs="+", type=partial(_whole, 0), default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--jobs", type=partial(_whole, 1), default=1, help="runs at a time (default: 1)")
    parser.add_argument("--score-episodes", type=partial(_whole, 1), default=50, help="for each run (default: 50)")
    parser.add_argument("-f", "--log-folder", type=Path, default=Path("study"), help="default: study")
    return parser


def _whole(least: int, text: str) -> int:
    if not (text.isdecimal() and least <= int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from {least} to 2**32 - 1")
    return int(text)


def _check_flags(jobs: list[Job]) -> None:
    for job in jobs:
        flags = job.arguments()
        if (flags.algo, flags.env, flags.seed, Path(flags.log_folder)) != (job.algo, job.env, job.seed, job.study):
            raise UsageError("compare takes --algos, --envs, --seeds and -f in place of train's flags for one run")
        if flags.optimize_hyperparameters or flags.uuid:
            raise UsageError("compare takes neither -optimize nor --uuid")


def _summary(outcome: Outcome) -> str:
    if outcome.result is None:
        return f"FAILED: {outcome.error}" + f" (see {outcome.job.log})" * outcome.job.log.exists()
    return f"{outcome.result.score:.6g}" + " (finished earlier)" * (not outcome.is_new)
