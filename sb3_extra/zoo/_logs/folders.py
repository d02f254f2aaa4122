"""Run folders: their numbers, their locks, and their record of flags and settings."""

import os
import pickle
import re
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle
import yaml

from sb3_extra.saving.files import damage_named, safe_writer
from sb3_extra.zoo._errors import UsageError, warn


def numbered(parent: Path, name: str) -> dict[int, Path]:
    """Return the entries ``name_1``, ``name_2``, ... of a folder, in order."""
    pattern = re.compile(rf"{re.escape(name)}_([0-9]+)")
    matches = map(pattern.fullmatch, os.listdir(parent) if parent.is_dir() else [])
    return dict(sorted((int(match[1]), parent / match[0]) for match in matches if match))


def claim(parent: Path, name: str) -> Path:
    """Make the next numbered folder. Of several processes that try at once, each gets its own."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(max(numbered(parent, name), default=0) + 1):
        with suppress(FileExistsError):
            (folder := parent / f"{name}_{number}").mkdir()
            break
    return folder


@contextmanager
def locked(subfolder: Path) -> Iterator[None]:
    """Keep other processes from training in a run. The system frees the lock of a process that is killed."""
    with (subfolder / ".lock").open("ab") as file:
        try:
            _lock(file.fileno())
        except (BlockingIOError, PermissionError):
            raise UsageError(f"{subfolder.parent} is in use: its run is still training") from None
        except OSError:  # Some network file systems have no locks.
            pass
        yield


def _lock(descriptor: int) -> None:
    """Not filelock, which falls back on a marker file: a killed run's would keep every other machine from resuming."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def subfolder_of(run: Path) -> Path | None:
    """Return the folder, named after the env, with a run's flags, settings and statistics."""
    return next((path.parent for path in sorted(run.glob("*/config.yml"))), None)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    with safe_writer(path, "") as file:
        file.write(content)


def write_record(path: Path, values: Mapping[str, Any]) -> None:
    """Write flags or settings as Zoo does, but so that functions and classes without a module can be read back."""
    write_bytes(path, yaml.dump(OrderedDict((key, _portable(value)) for key, value in values.items())).encode())


def read_record(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    with damage_named(path, "readable without a module that the run used"):
        return dict(yaml.unsafe_load(content))


class _Pickled:
    """Dumps as YAML that any unsafe loader, Zoo's included, turns back into the value."""

    def __init__(self, value: Any) -> None:
        self._content = cloudpickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._content,)


def _portable(value: Any) -> Any:
    if type(value) is dict:
        return {key: _portable(item) for key, item in value.items()}
    if type(value) is list:
        return [_portable(item) for item in value]
    with suppress(Exception):
        text = yaml.dump(value)
        yaml.unsafe_load(text)
        if ":__main__." not in text:
            return value
    try:
        return _Pickled(value)
    except Exception as error:
        warn(f"{value!r} cannot be saved with the run ({error}), so the run cannot be resumed")
        return repr(value)
