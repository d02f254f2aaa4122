"""The ``compare`` command."""

import argparse
import re
from itertools import product
from typing import NamedTuple

from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._study import shared
from sb3_extra.zoo._study.report import write_study
from sb3_extra.zoo._study.runs import OUTPUT_FOLDER, RunSpec


class _Variant(NamedTuple):
    """:param name: Empty for an algorithm under its own name."""

    name: str
    algo: str
    config: str


def compare(words: list[str]) -> None:
    args, flags = _parser().parse_known_args(words)
    variants = list(dict.fromkeys(args.algos))
    names = [variant.name or variant.algo for variant in variants]
    if repeated := [name for name in names if [each.lower() for each in names].count(name.lower()) > 1]:
        raise UsageError(f"--algos: {repeated[0]} names two variants")
    cells = dict.fromkeys(product(args.seeds, args.envs, variants))  # A seed of each first, should the study stop.
    specs = [_spec(args, flags, *cell) for cell in cells]
    shared.check_flags("compare", specs)
    with shared.running(args) as runner:
        outcomes = shared.run_with_progress(runner, specs)
    outcomes.sort(key=lambda each: (names.index(each.spec.name), args.envs.index(each.spec.env), each.spec.seed))
    tables = write_study(outcomes, args.log_folder, shared.command_line("compare", words))
    shared.tell(f"\n{tables}\n\nWrote {args.log_folder / 'report.md'} and {args.log_folder / 'scores.csv'}")
    if n_failed := sum(outcome.result is None for outcome in outcomes):
        raise UsageError(f"{n_failed} of {len(specs)} runs failed; the same command tries them again")


def _spec(args: argparse.Namespace, flags: list[str], seed: int, env: str, variant: _Variant) -> RunSpec:
    own_config = [f"--conf-file={variant.config}"] if variant.config else []
    scoring = args.score_episodes, args.stochastic
    return RunSpec(
        variant.algo, env, seed, args.log_folder, (*flags, *own_config), *scoring, variant.name, variant.name
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sb3-extra compare",
        description="Train each algorithm on each env with each seed, score the final models, and write a report. "
        "Finished runs are skipped and stopped ones resumed.",
        allow_abbrev=False,
    )
    algos_help = "ours or Zoo's. NAME=ALGO:FILE is a named variant with a config of its own"
    parser.add_argument("--algos", nargs="+", required=True, type=_variant, metavar="ALGO", help=algos_help)
    parser.add_argument("--envs", nargs="+", required=True, metavar="ENV")
    parser.add_argument("--seeds", nargs="+", type=shared.seed_number, default=[0, 1, 2], help="default: 0 1 2")
    shared.add_study_flags(parser, "study")
    return parser


def _variant(text: str) -> _Variant:
    if not re.search("[=:]", text):
        return _Variant("", text, "")
    found = re.fullmatch(r"(\w[\w.+-]*)=([^:]+)(?::(.+))?", text)
    if found is None or found[1].lower() == OUTPUT_FOLDER:
        rule = f"the name is a folder's: letters, digits and _ . + -, and not '{OUTPUT_FOLDER}'"
        raise argparse.ArgumentTypeError(f"{text!r} is neither ALGO nor NAME=ALGO:FILE; {rule}")
    return _Variant(found[1], found[2], found[3] or "")
