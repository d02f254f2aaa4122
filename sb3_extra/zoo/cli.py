"""The ``sb3-extra`` command."""

import argparse
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import NamedTuple

from sb3_extra import __version__
from sb3_extra.zoo._catalog import CLASS_NAMES
from sb3_extra.zoo._errors import refusals_as_messages, require_modules

__all__ = ["main"]


class _Command(NamedTuple):
    """
    :param module: Has a function of the command's name, which takes its flags. None for one of Zoo's plotting scripts.
    :param extra: The extra that the command needs.
    :param needs: What it imports beyond the zoo extra.
    """

    summary: str
    module: str | None
    extra: str = "zoo"
    needs: tuple[str, ...] = ()


_ZOO = ("rl_zoo3", "requests", "pandas")
_VIDEO, _FIGURES, _ZOO_PLOTS = ("video", ("moviepy",)), ("plots", ("matplotlib",)), ("plots", ("matplotlib", "seaborn"))
_COMMANDS = {
    "train": _Command("train an agent, or go on from a saved one (-i)", "_commands.train"),
    "resume": _Command("take a stopped run to the end of its budget", "_commands.train"),
    "tune": _Command(
        "search for settings, check the best on fresh seeds, and write a config", "_study.tune", *_FIGURES
    ),
    "compare": _Command("train several algorithms on several envs and seeds, and report", "_study.compare", *_FIGURES),
    "enjoy": _Command("play a trained agent and print its score", "_commands.enjoy"),
    "export": _Command("write a trained policy as ONNX or as a torch program", "_commands.export"),
    "record_video": _Command("record a video of an agent", "_commands.video", *_VIDEO),
    "record_training": _Command("record one video of all the checkpoints of a run", "_commands.video", *_VIDEO),
    "plot_train": _Command("plot the returns of training episodes", None, *_ZOO_PLOTS),
    "all_plots": _Command("plot and tabulate the evaluations of several algorithms", None, *_ZOO_PLOTS),
    "plot_from_file": _Command("plot what all_plots saved", None, *_ZOO_PLOTS),
    "benchmark": _Command("score every agent in a log folder", "_commands.benchmark"),
    "push_to_hub": _Command("upload an agent to the Hugging Face Hub", "_commands.upload"),
    "load_from_hub": _Command("download an agent from the Hugging Face Hub", "_commands.download"),
}


def main(argv: list[str] | None = None) -> None:
    """
    Run a command.

    :param argv: The command and its flags; by default those of the process.
    """
    args = _parser().parse_args(argv)
    process_path = list(sys.path)
    try:
        with nullcontext() if args.traceback else refusals_as_messages():
            _run(args.command, args.flags)
    finally:
        sys.path[:] = process_path


def _parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:18}{command.summary}" for name, command in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="sb3-extra",
        description=f"RL Zoo's commands, with these algorithms added:\n  {', '.join(CLASS_NAMES)}",
        epilog=f"commands:\n{commands}\n\n'sb3-extra COMMAND --help' lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error was raised")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of the commands below")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="the command's flags").required = False
    return parser


def _run(name: str, words: list[str]) -> None:
    command = _COMMANDS[name]
    require_modules(name, (*_ZOO, *command.needs), command.extra)
    # Imported here, because --help and --version need neither torch nor RL Zoo.
    from sb3_extra.zoo._registration import add_algorithms
    from sb3_extra.zoo._rl_zoo import run_plot_script

    add_algorithms()
    if not getattr(sys.flags, "safe_path", False):  # As ``python -m`` does, for the user's envs and configs.
        sys.path.insert(0, os.getcwd())
    if command.module is None:
        run_plot_script(name, words)
    else:
        getattr(import_module(f"sb3_extra.zoo.{command.module}"), name)(words)
