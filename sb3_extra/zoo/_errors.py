"""What the command reports without a traceback."""

import difflib
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """
    A mistake in a command or a config; the message says where it is and why.

    Not a ``ValueError``: on those, Zoo's ``enjoy`` looks for the model on the Hub and Optuna prunes the trial.
    """


def warn(message: str) -> None:
    print(f"sb3-extra: warning: {message}", file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return ``"; did you mean ...?"`` if one of the known names is close, else an empty string."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


@contextmanager
def refusals_as_messages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _explains_itself(error):
            raise
        sys.exit(f"sb3-extra: error: {error}")


def _explains_itself(error: Exception) -> bool:
    """Tell a refusal by Zoo or by us from a crash, in the user's env for example, whose traceback is needed."""
    if getattr(error, "stopped_training", False):  # An env's missing file, say, is no mistake in the command.
        return False
    if isinstance(error, UsageError | FileNotFoundError | PermissionError | NotADirectoryError):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = (frame.f_globals.get("__package__") or "").partition(".")[0]
    is_refusal = isinstance(error, ValueError | AssertionError | ImportError) and bool(str(error))
    return is_refusal and package in ("sb3_extra", "rl_zoo3", "huggingface_sb3")
