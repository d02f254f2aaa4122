"""The commit that a record was measured on."""

import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: Records and docs change while a benchmark runs, and do not affect it.
_MEASURED = ("sb3_extra", "hyperparams")


@cache
def commit() -> str | None:
    """Return the checkout's commit, with "-dirty" if the measured code differs from it. None outside a clone."""
    if not (ROOT / ".git").exists():
        return None
    name = _git("rev-parse", "--short=10", "HEAD")
    return f"{name}-dirty" if _git("status", "--porcelain", "--", *_MEASURED) else name


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()
