"""The ``sb3-extra`` command."""

import argparse
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from sb3_extra import __version__
from sb3_extra.zoo import register
from sb3_extra.zoo._catalog import CLASS_NAMES, is_ours
from sb3_extra.zoo._errors import UsageError, refusals_as_messages
from sb3_extra.zoo._flags import import_packages, peek

__all__ = ["main"]


class _Command(NamedTuple):
    summary: str
    # What it imports beyond the zoo extra.
    needs: tuple[str, ...] = ()
    # Our module with a function named after the command, where Zoo's script does not work as it is.
    module: str | None = None


_ZOO, _VIDEO = ("rl_zoo3", "requests", "pandas"), ("moviepy",)
_FIGURES, _ZOO_PLOTS = ("matplotlib",), ("matplotlib", "seaborn")
_EXTRAS = {(): "zoo", _VIDEO: "video", _FIGURES: "plots", _ZOO_PLOTS: "plots"}
_COMMANDS = {
    "train": _Command("train an agent, go on from a saved one (-i) or tune (-optimize)", module="_commands.scripts"),
    "resume": _Command("take a stopped run to the end of its budget", module="_commands.resume"),
    "compare": _Command("train several algorithms on several envs and seeds, and report", _FIGURES, "_study.command"),
    "enjoy": _Command("play a trained agent and print its score"),
    "record_video": _Command("record a video of an agent", _VIDEO),
    "record_training": _Command("record one video of all the checkpoints of a run", _VIDEO, "_commands.video"),
    "plot_train": _Command("plot the returns of training episodes", _ZOO_PLOTS),
    "all_plots": _Command("plot and tabulate the evaluations of several algorithms", _ZOO_PLOTS),
    "plot_from_file": _Command("plot what all_plots saved", _ZOO_PLOTS),
    "benchmark": _Command("score every agent in a log folder", _FIGURES, "_commands.benchmark"),
    "push_to_hub": _Command("upload an agent to the Hugging Face Hub", _VIDEO, "_commands.hub"),
    "load_from_hub": _Command("download an agent from the Hugging Face Hub", module="_commands.hub"),
}


def main(argv: list[str] | None = None) -> None:
    """
    Run one of RL Zoo's commands with our algorithms registered.

    :param argv: The command and its flags; by default those of the process.
    """
    args = _parser().parse_args(argv)
    process_argv, process_path = sys.argv, list(sys.path)
    sys.argv = [f"sb3-extra {args.command}", *args.flags]
    try:
        with nullcontext() if args.traceback else refusals_as_messages():
            _run(args.command)
    finally:
        sys.argv, sys.path[:] = process_argv, process_path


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
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="RL Zoo's flags for the command").required = False
    return parser


def _run(name: str) -> None:
    command = _COMMANDS[name]
    _require(name, () if name == "push_to_hub" and peek("--no-render") else command.needs)
    register()
    if not getattr(sys.flags, "safe_path", False):  # As ``python -m`` does, for the user's envs and configs.
        sys.path.insert(0, os.getcwd())
    import_packages(peek("--gym-packages", nargs="*") or [])  # Before --algo is parsed: one may register a name.
    if name in ("enjoy", "record_video", "record_training"):
        _default_to_the_training_folder()
    if command.module is None:
        import_module("sb3_extra.zoo._commands.scripts").run_script(name)
    else:
        getattr(import_module(f"sb3_extra.zoo.{command.module}"), name)()


def _require(command: str, needs: tuple[str, ...]) -> None:
    if missing := ", ".join(module for module in (*_ZOO, *needs) if find_spec(module) is None):
        raise UsageError(f'{command} needs {missing}. Install with: pip install "sb3_extra[{_EXTRAS[needs]}]"')


def _default_to_the_training_folder() -> None:
    """Zoo trains into logs/ but plays from its collection of trained agents, which has none of ours."""
    algo = peek("--algo")
    if is_ours(algo) and not Path("rl-trained-agents", algo).is_dir():
        sys.argv[1:1] = ["--folder", "logs"]  # The user's own --folder comes later, and wins.
