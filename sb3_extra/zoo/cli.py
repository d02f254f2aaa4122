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
    extra: str = "zoo"
    # Our module with a function named after the command, where Zoo's script does not work as it is.
    module: str | None = None


_COMMANDS = {
    "train": _Command("train an agent, go on from a saved one (-i) or tune (-optimize)", module="_commands.scripts"),
    "resume": _Command("take a stopped run to the end of its budget", module="_commands.resume"),
    "compare": _Command("train several algorithms on several envs and seeds, and report", "plots", "_study.command"),
    "enjoy": _Command("play a trained agent and print its score"),
    "record_video": _Command("record a video of an agent", "video"),
    "record_training": _Command("record one video of all the checkpoints of a run", "video", "_commands.video"),
    "plot_train": _Command("plot the returns of training episodes", "plots"),
    "all_plots": _Command("plot and tabulate the evaluations of several algorithms", "plots"),
    "plot_from_file": _Command("plot what all_plots saved", "plots"),
    "benchmark": _Command("score every agent in a log folder", module="_commands.benchmark"),
    "push_to_hub": _Command("upload an agent to the Hugging Face Hub", "video", "_commands.hub"),
    "load_from_hub": _Command("download an agent from the Hugging Face Hub", module="_commands.hub"),
}
_EXTRAS = {"zoo": ["rl_zoo3", "requests", "pandas"], "plots": ["matplotlib", "seaborn"], "video": ["moviepy"]}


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
    _require(name, "zoo" if name == "push_to_hub" and peek("--no-render") else command.extra)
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


def _require(command: str, extra: str) -> None:
    if missing := [module for module in dict.fromkeys(_EXTRAS["zoo"] + _EXTRAS[extra]) if find_spec(module) is None]:
        raise UsageError(f'{command} needs {", ".join(missing)}. Install with: pip install "sb3_extra[{extra}]"')


def _default_to_the_training_folder() -> None:
    """Zoo trains into logs/ but plays from its collection of trained agents, which has none of ours."""
    algo = peek("--algo")
    if is_ours(algo) and not Path("rl-trained-agents", algo).is_dir():
        sys.argv[1:1] = ["--folder", "logs"]  # The user's own --folder comes later, and wins.
