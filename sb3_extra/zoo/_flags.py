"""Look at a flag of a Zoo command before, or while, Zoo parses the command line."""

import argparse
from typing import Any


def peek(*flags: str) -> Any:
    """Return the value that ``sys.argv`` gives to an option: ``None`` if it is absent, ``True`` if it has no value."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(*flags, dest="value", nargs="?", const=True)
    return parser.parse_known_args()[0].value
