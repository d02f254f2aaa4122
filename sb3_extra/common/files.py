"""Writing files so that a failure loses nothing, and recognising our own model files."""

import io
import json
import os
import platform
import re
import shutil
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from stable_baselines3.common.save_util import open_path

PathOrFile = str | Path | io.BufferedIOBase

FORMAT_KEY = "_sb3_extra_format"
MODEL_FORMAT_VERSION = 2

# A file that is being written is named after its writer, so that a later save can tell whether that one still lives.
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\.(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{32}\.partial")
_ABANDONED_AFTER_SECONDS = 3600


@contextmanager
def safe_writer(target: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """
    Open a file beside ``target``, and rename it to ``target`` only once the block has finished.

    :param target: A path, or an open binary file, which is written directly and left open.
    :param suffix: Added to a path that has none, as SB3 does, and to one that names a folder.
    """
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    # Resolved, so that a symbolic link is written through and not replaced.
    path = (path if path.suffix and not path.is_dir() else Path(f"{path}.{suffix}")).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    partial = path.with_name(f".{_HOST}-{os.getpid()}-{uuid.uuid4().hex}.partial")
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


def _remove_abandoned(folder: Path) -> None:
    """Remove what killed saves left. Another machine's process cannot be asked, so its file must have lain idle."""
    for path in folder.glob(".*.partial"):
        if writer := _PARTIAL.fullmatch(path.name):
            is_dead = writer["host"] == _HOST and not psutil.pid_exists(int(writer["pid"]))
            with suppress(OSError):  # It may be another user's, or just have been renamed.
                if is_dead or time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()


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


@contextmanager
def damage_named(name: object, kind: str) -> Iterator[None]:
    """Turn whatever the block raises into a ``ValueError`` that names the file and the ``kind`` that it should be."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # For one wrong byte, zipfile and its codecs raise a dozen unrelated types.
        raise ValueError(f"{name} is truncated, damaged or not {kind} ({error})") from None


def whole_archive(file: io.BufferedIOBase) -> zipfile.ZipFile:
    """Open a zip file, having checked all its members. Use it under ``damage_named``."""
    archive = zipfile.ZipFile(file)
    # No checksum covers the directory, where a wrong length makes an entry swallow the next ones.
    if any(b"PK\x01\x02" in entry.extra + entry.comment for entry in archive.infolist()):
        raise zipfile.BadZipFile("members are missing from its directory")
    if (member := archive.testzip()) is not None:
        raise zipfile.BadZipFile(f"bad checksum of {member}")
    return archive


def read_model_header(file: io.BufferedIOBase, algorithm: str, sb3_attributes: tuple[str, ...] = ()) -> dict[str, Any]:
    """
    Check that ``file`` holds a whole model of ``algorithm``, and return its attributes with nothing unpickled.

    :param sb3_attributes: Those by which a file of SB3's own version of the algorithm is known, if it has one.
    """
    name = getattr(file, "name", "the given file")
    with damage_named(name, "a saved model"), whole_archive(file) as archive:
        header = json.loads(archive.read("data"))
        stamp = header.get(FORMAT_KEY)
    way_out = f" or, to start from its weights, make a {algorithm} with the same policy and call its set_parameters"
    if algorithm == "DeepGA":
        way_out = " and then, to start from its actor, DeepGA.from_policy"
    if stamp is None:
        if sb3_attributes and set(sb3_attributes) <= set(header):
            return header
        raise ValueError(
            f"{name} was not saved by {algorithm} or any other sb3_extra algorithm; use its own class{way_out}"
        )
    if (saver := stamp["algorithm"]) != algorithm:
        way_out = "" if saver == "DeepGA" else way_out  # its network is no actor-critic's
        raise ValueError(f"{name} was saved by {saver}, not {algorithm}; use {saver}.load{way_out}")
    if stamp["version"] > MODEL_FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {stamp['version']}, and this release reads up to {MODEL_FORMAT_VERSION}; "
            "upgrade sb3_extra"
        )
    return header
