"""The ``sb3-extra`` command."""

import argparse
import sys
from importlib import import_module

from sb3_extra.zoo import register

__all__ = ["main"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="sb3-extra")
    parser.add_argument("command", choices=["train", "enjoy"])
    command = parser.parse_args(sys.argv[1:2]).command
    register()
    del sys.argv[1]
    getattr(import_module(f"rl_zoo3.{command}"), command)()
