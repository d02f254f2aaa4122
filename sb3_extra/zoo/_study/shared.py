"""What ``compare`` and ``tune`` have in common: flags, and a runner that a signal stops."""

import argparse
import shlex
import signal
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from sb3_extra.zoo._config.names import algorithm_named, import_packages
from sb3_extra.zoo._credentials import without_credentials, words_without_credentials
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._study.runner import Runner, RunOutcome
from sb3_extra.zoo._study.runs import RunSpec
from sb3_extra.zoo._training.stopping import handling_stops


def tell(line: str) -> None:
    print(without_credentials(line), flush=True)


def whole_number(least: int, text: str) -> int:
    if not (text.isdecimal() and least <= int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from {least} to 2**32 - 1")
    return int(text)


positive = partial(whole_number, 1)
# Given a negative seed, ``train`` would draw one.
seed_number = partial(whole_number, 0)


def add_study_flags(parser: argparse.ArgumentParser, folder: str) -> None:
    add = parser.add_argument
    add("-f", "--log-folder", type=Path, default=Path(folder), help=f"default: {folder}")
    add("--jobs", "--n-jobs", type=positive, help="runs at a time (default: 1, or a cluster's CPUs)")
    add("--ray-address", metavar="HOST:PORT", help="a Ray cluster whose nodes share this folder and the log folder")
    add("--score-episodes", type=positive, default=50, help="for each run (default: 50)")
    add("--stochastic", action="store_true", help="score with sampled actions, not the most likely ones")
    parser.epilog = "Any other flag goes to train, such as -n, --hyperparams, --conf-file or --gym-packages."


def check_flags(command: str, specs: Iterable[RunSpec]) -> None:
    """Import ``--gym-packages``, and refuse the flags of ``train`` that would undo the study's own."""
    for spec in specs:
        flags = spec.train_flags()
        import_packages(flags.gym_packages)
        algorithm_named(spec.algo)
        chosen = (flags.algo, flags.env, flags.seed, Path(flags.log_folder))
        if chosen != (spec.algo, spec.env, spec.seed, spec.log_folder):
            raise UsageError(f"{command} takes its own flags for the algorithm, env, seeds and folder; see its --help")
        if flags.optimize_hyperparameters or flags.uuid:
            raise UsageError(f"{command} takes neither -optimize nor --uuid")


def command_line(command: str, words: list[str]) -> str:
    return shlex.join(["sb3-extra", command, *words_without_credentials(words)])


@contextmanager
def running(args: argparse.Namespace) -> Iterator[Runner]:
    """Give a runner. SIGTERM then acts as Ctrl-C does: the runs save, and ``KeyboardInterrupt`` is raised."""
    # In this order, because joining a cluster sets Ray's own handler.
    with closing(Runner(args.jobs, tell, args.ray_address)) as runner, handling_stops(signal.default_int_handler):
        yield runner


def run_with_progress(runner: Runner, specs: list[RunSpec]) -> list[RunOutcome]:
    outcomes: list[RunOutcome] = []
    try:
        for outcome in runner.run_all(specs):
            outcomes.append(outcome)
            tell(f"[{len(outcomes)}/{len(specs)}] {outcome.spec}: {summary(outcome)}")
    except KeyboardInterrupt:
        raise UsageError(f"stopped after {len(outcomes)} of {len(specs)} runs; the same command goes on") from None
    return outcomes


def summary(outcome: RunOutcome) -> str:
    if outcome.result is None:
        hint = f" (see {outcome.spec.log})" if outcome.spec.log.exists() else ""
        return f"FAILED: {outcome.error}{hint}"
    return f"{outcome.result.score:.6g}" if outcome.is_new else f"{outcome.result.score:.6g} (finished earlier)"
