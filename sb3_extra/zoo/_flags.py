"""Look at a flag of a Zoo command before, or while, Zoo parses the command line."""

import argparse
import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from sb3_extra.zoo._errors import UsageError


def peek(*flags: str, nargs: str = "?") -> Any:
    """Return the value that ``sys.argv`` gives to an option: ``None`` if it is absent, ``True`` if it has no value."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(*flags, dest="value", nargs=nargs, const=True if nargs == "?" else None)
    return parser.parse_known_args()[0].value


def import_packages(names: Iterable[str]) -> None:
    """Import what ``--gym-packages`` names."""
    for name in names:
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # The package is there, and lacks something itself.
                raise
            cause = f"there is no module {name} in {os.getcwd()} or among the installed packages"
            raise UsageError(f"--gym-packages: {cause}{'; leave out .py' * name.endswith('.py')}") from error
