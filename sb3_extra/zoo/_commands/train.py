"""The ``train`` and ``resume`` commands."""

import argparse
from pathlib import Path

from sb3_extra.zoo._config.flags import train_parser
from sb3_extra.zoo._rl_zoo import StoreDict
from sb3_extra.zoo._training import train as training
from sb3_extra.zoo._training.resume import resume_run
from sb3_extra.zoo._training.search import search


def train(words: list[str]) -> None:
    flags, command = train_parser().parse_args(words), ["sb3-extra", "train", *words]
    if flags.optimize_hyperparameters:
        training.prepare_process(flags)
        search(flags, training.read_settings(flags), command)
    else:
        training.train(flags, command)


def resume(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-extra resume",
        description="Take a stopped run from its newest whole checkpoint to its own budget, with its own flags.",
    )
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER", help="such as logs/acer/CartPole-v1_1")
    for flag in ("--env-kwargs", "--eval-env-kwargs"):
        summary = "credentials, which a run does not save"
        parser.add_argument(flag, nargs="+", action=StoreDict, metavar="KEY:VALUE", help=summary)
    args = parser.parse_args(words)
    resume_run(args.folder, args.env_kwargs, args.eval_env_kwargs)
