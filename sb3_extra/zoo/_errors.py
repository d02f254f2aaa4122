"""What the command reports without a traceback."""

import difflib
import errno
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from sb3_extra.zoo._credentials import without_credentials

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class UsageError(Exception):
    """
    A mistake in a command or a config; the message says where it is and why.

    Not a ``ValueError``, which a search takes for a trial that has diverged.
    """


def warn(message: str) -> None:
    print(f"sb3-extra: warning: {without_credentials(message)}", file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return ``"; did you mean ...?"`` if one of the known names is close, else an empty string."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def require_modules(command: str, modules: Iterable[str], extra: str) -> None:
    if missing := ", ".join(module for module in modules if find_spec(module) is None):
        raise UsageError(f'{command} needs {missing}. Install with: pip install "sb3_extra[{extra}]"')


@contextmanager
def refusals_as_messages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _explains_itself(error):
            raise
        sys.exit(f"sb3-extra: error: {without_credentials(_message(error))}")


def _message(error: Exception) -> str:
    # Python's tempfile tries to write a few bytes into each candidate, and does not say why that failed.
    if isinstance(error, FileNotFoundError) and "No usable temporary directory" in str(error):
        return f"the disk is full or read-only: {error.strerror}. Free some space, or set TMPDIR"
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return f"the disk is full: {error}"
    return str(error)


def _explains_itself(error: Exception) -> bool:
    """Tell a refusal by Zoo or by us from a crash, in the user's env for example, whose traceback is needed."""
    if getattr(error, "stopped_training", False):  # An env's missing file, say, is no mistake in the command.
        return False
    if isinstance(error, UsageError | FileNotFoundError | PermissionError | NotADirectoryError):
        return True
    if isinstance(error, OSError) and error.errno in (*NO_ROOM, errno.EROFS):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = (frame.f_globals.get("__package__") or "").partition(".")[0]
    is_refusal = isinstance(error, ValueError | AssertionError | ImportError) and bool(str(error))
    return is_refusal and package in ("sb3_extra", "rl_zoo3", "huggingface_sb3")
