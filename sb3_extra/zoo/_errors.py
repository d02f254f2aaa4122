"""The error that the command reports without a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """
    A mistake in a command or a config; the message says where it is and why.

    Not a ``ValueError``: on those, Zoo's ``enjoy`` looks for the model on the Hub and Optuna prunes the trial.
    """


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return ``"; did you mean ...?"`` if one of the known names is close, else an empty string."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
