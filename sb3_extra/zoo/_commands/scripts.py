"""Run RL Zoo's commands in this process, where our algorithms are registered."""

import argparse
import runpy
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

from sb3_extra.zoo._config.batched import register_pool_task
from sb3_extra.zoo._flags import import_packages
from sb3_extra.zoo._playing.player import PLAYER

_FUNCTIONS = {
    "enjoy": "rl_zoo3.enjoy",
    **dict.fromkeys(["all_plots", "plot_from_file", "plot_train"], "rl_zoo3.plots"),
}
_SPAWNED = {("python", "enjoy.py"): "enjoy", ("python", "-m", "rl_zoo3.record_video"): "record_video"}


def run_script(name: str, arguments: list[str] | None = None, **script_globals: Any) -> dict[str, Any]:
    """Run one of Zoo's commands with ``arguments``, by default those of ``sys.argv``; return a script's globals."""
    with patch.object(sys, "argv", [f"sb3-extra {name}", *(sys.argv[1:] if arguments is None else arguments)]):
        if name in _FUNCTIONS:
            getattr(import_module(_FUNCTIONS[name]), name)()
            return {}
        # These have no main(). runpy warns about a module that is already imported.
        module = sys.modules.pop(f"rl_zoo3.{name}", None)
        try:
            with patch("rl_zoo3.ALGOS", PLAYER.algorithms), patch("rl_zoo3.utils.ALGOS", PLAYER.algorithms):
                return runpy.run_module(f"rl_zoo3.{name}", init_globals=script_globals, run_name="__main__")
        finally:
            if module is not None:
                sys.modules[module.__name__] = module


def train() -> None:
    train_with(train_parser().parse_args())


def train_with(args: argparse.Namespace) -> None:
    """Run ``train`` with flags that are parsed already."""
    import_packages(args.gym_packages)  # An id that one of them registers comes before EnvPool's.
    register_pool_task(args.env)
    _train_parsing_by(lambda parser: args)


class _ParserFound(Exception):
    pass


def train_parser() -> argparse.ArgumentParser:
    """Return the parser of ``train``, which Zoo builds and uses in the one function that also trains."""

    def leave(parser: argparse.ArgumentParser) -> NoReturn:
        raise _ParserFound(parser)

    try:
        _train_parsing_by(leave)
    except _ParserFound as found:
        parser = found.args[0]
        del parser.parse_args
        parser.set_defaults(device=None)  # Unlike "auto", this leaves the choice to the manager.
        vec_env = next(action for action in parser._actions if action.dest == "vec_env")
        vec_env.choices = [*vec_env.choices, "parallel"]
        return parser
    raise AssertionError("RL Zoo's train did not parse its flags")


def _train_parsing_by(parse: Callable[[argparse.ArgumentParser], argparse.Namespace]) -> None:
    def make_parser() -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser()
        vars(parser)["parse_args"] = lambda: parse(parser)
        return parser

    module = import_module("rl_zoo3.train")
    with patch.object(module, "argparse", SimpleNamespace(ArgumentParser=make_parser)):
        module.train()


@contextmanager
def spawning_in_process(*, survive_errors: bool = False) -> Iterator[None]:
    """
    Run here the stock commands that a script spawns: they know neither our names nor, often, this Python.

    :param survive_errors: Turn a command's exception into an exit status, as a process would.
    """
    stock_call = subprocess.call

    def call(command: Any, *args: Any, **kwargs: Any) -> int:
        for prefix, name in _SPAWNED.items():
            if isinstance(command, list) and tuple(command[: len(prefix)]) == prefix:
                try:
                    # An EnvironmentName prints as a folder name; the command needs the id.
                    run_script(name, [str(getattr(word, "gym_id", word)) for word in command[len(prefix) :]])
                except (Exception, SystemExit) as error:
                    if not survive_errors:
                        raise
                    print(*traceback.format_exception_only(error), end="", file=sys.stderr)
                    return 1
                return 0
        return stock_call(command, *args, **kwargs)

    with patch.object(subprocess, "call", call):
        yield
