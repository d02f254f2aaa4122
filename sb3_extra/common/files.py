"""Writing files so that a failure loses nothing, and recognising our own model files."""

import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

PathOrFile = str | Path | io.BufferedIOBase

FORMAT_KEY = "_sb3_extra_format"
MODEL_FORMAT_VERSION = 1


@contextmanager
def safe_writer(target: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """
    Open a file beside ``target``, and rename it to ``target`` only once the block has finished.

    :param target: A path, or an open binary file, which is written directly and left open.
    :param suffix: Added to a path that has none, as SB3 does.
    """
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    # Resolved, so that a symbolic link is written through and not replaced.
    path = (path if path.suffix else Path(f"{path}.{suffix}")).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def reader(source: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """Open a path, with or without its ``suffix``. An open binary file is passed on and left open."""
    if not isinstance(source, str | os.PathLike):
        yield source
        return
    path = Path(source)
    # A folder of the same name is common: RL Zoo keeps "CartPole-v1/" beside "CartPole-v1.zip".
    with open_path(Path(f"{path}.{suffix}") if path.is_dir() else path, "r", suffix=suffix) as file:
        yield file


def read_model_header(file: io.BufferedIOBase, algorithm: str) -> dict[str, Any]:
    """Check that ``file`` holds a whole model of ``algorithm``, and return its attributes with nothing unpickled."""
    name = getattr(file, "name", "the given file")
    try:
        with zipfile.ZipFile(file) as archive:
            if (member := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"bad checksum of {member}")
            header = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{name} is truncated, damaged or not a saved model ({error})") from None
    stamp = header.get(FORMAT_KEY)
    if stamp is None:
        raise ValueError(f"{name} was not saved by {algorithm} or any other sb3_extra algorithm; use its own class")
    if stamp["algorithm"] != algorithm:
        raise ValueError(f"{name} was saved by {stamp['algorithm']}, not {algorithm}; use {stamp['algorithm']}.load")
    if stamp["version"] > MODEL_FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {stamp['version']}, and this release reads up to {MODEL_FORMAT_VERSION}; "
            "upgrade sb3_extra"
        )
    return header
