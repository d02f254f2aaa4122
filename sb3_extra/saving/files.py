"""Writing files so that a failure loses nothing, and naming a damaged one."""

import io
import os
import platform
import re
import shutil
import stat
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from stable_baselines3.common.save_util import open_path

PathOrFile = str | Path | io.BufferedIOBase

# A file that is being written is named after its writer, so that a later save can tell whether that one still lives.
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{32}\.partial")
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
        # Never more open than the file that it replaces, even while it is written.
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # There may be no earlier file, and some network shares refuse chmod.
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
