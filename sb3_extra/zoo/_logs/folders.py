"""Run folders: their numbers, their locks, and their record of flags and settings."""

import os
import pickle
import re
import sys
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle
import yaml

from sb3_extra.saving.files import damage_named, safe_writer
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import UsageError, warn

_RECORD_START = re.compile(rb"(#.*\n)*!!python/object/apply:collections\.OrderedDict")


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
def locked(folder: Path, busy_message: str, wait_seconds: float = 0.0) -> Iterator[None]:
    """Keep other processes out of a folder. The system frees the lock of a process that is killed."""
    deadline = time.monotonic() + wait_seconds
    with (folder / ".lock").open("ab") as file:
        while _is_held_elsewhere(file.fileno()):
            if time.monotonic() >= deadline:
                raise UsageError(busy_message)
            time.sleep(0.2)
        yield


def _is_held_elsewhere(descriptor: int) -> bool:
    try:
        _lock(descriptor)
    except (BlockingIOError, PermissionError):
        return True
    except OSError:  # Some network file systems have no locks.
        pass
    return False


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


def record_text(values: Mapping[str, Any]) -> str:
    """Spell flags or settings as Zoo does, without credentials. Functions and classes need no module to be read."""
    public = without_credentials(dict(values))
    return yaml.dump(OrderedDict((key, _portable(public[key])) for key in sorted(public)))


def write_record(path: Path, values: Mapping[str, Any]) -> None:
    write_bytes(path, record_text(values).encode())


def is_record(path: Path) -> bool:
    """Tell whether a file is a run's ``config.yml``, whose settings are in no named entry."""
    with suppress(OSError), path.open("rb") as file:
        return _RECORD_START.match(file.read(4096)) is not None
    return False


def read_record(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    with damage_named(path, "readable without a module that the run used"):
        return dict(yaml.unsafe_load(content))


def record_beside(model: Path, name: str) -> dict[str, Any] | None:
    """Return ``config.yml`` or ``args.yml`` of the run that saved a model, or None if it is missing or unreadable."""
    subfolder = subfolder_of(model.parent)
    try:
        return None if subfolder is None else read_record(subfolder / name)
    except (FileNotFoundError, ValueError):  # It may name a module that is gone, which the model itself does not need.
        return None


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
