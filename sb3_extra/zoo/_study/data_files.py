"""The data files that a run's env has read. A study does not reuse a run whose data has changed since."""

import hashlib
import json
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sb3_extra.vec_env._own_code import is_installed, is_the_users
from sb3_extra.zoo._logs.folders import subfolder_of, write_bytes

DATA_FILE = "data_files.json"
_CODE_SUFFIXES = (".py", ".pyc")
_SYSTEM_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))


class DataFiles:
    """
    Notes each file that the user's code opens only to read, for the record of one run.

    :param run: The run's folder.
    :param study: The study's folder, which holds no data.
    """

    def __init__(self, run: Path, study: Path) -> None:
        self._run, self._elsewhere = run, (study.absolute(), *_SYSTEM_FOLDERS)
        self._project = Path.cwd()
        #: None stands for a file that does not count.
        self._digests: dict[str, str | None] = {
            os.path.abspath(path): digest for path, digest in recorded_digests(run).items()
        }

    def watch(self) -> None:
        """Start to note files. An audit hook cannot be removed, so this is for a process that serves one run."""
        sys.addaudithook(self._on_event)

    def add(self, name: str) -> None:
        """Note a file, if there is one of this name. A simulator may read it without Python."""
        path = Path(os.path.abspath(name))
        is_elsewhere = is_installed(path) or any(map(path.is_relative_to, self._elsewhere))
        if str(path) not in self._digests and path.suffix not in _CODE_SUFFIXES and not is_elsewhere:
            self._digests[str(path)] = None  # First, since reading the file is an event too.
            self._digests[str(path)] = _digest(path)

    def save(self) -> None:
        data = {path: digest for path, digest in self._digests.copy().items() if digest}
        for path, digest in list(data.items()):
            if Path(path).is_relative_to(self._project):  # A copy of the project reads its own copy of the file.
                data[str(Path(path).relative_to(self._project))] = digest
        if data and subfolder_of(self._run) is not None:
            write_bytes(self._run / DATA_FILE, json.dumps(data).encode())

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        name, _, flags = arguments
        if flags & (os.O_WRONLY | os.O_RDWR):  # A log or a cache, which the next run changes.
            self._digests[os.path.abspath(os.fsdecode(name))] = None
        elif _is_users_code_running():
            self.add(os.fsdecode(name))


def changed_data(run: Path) -> list[str]:
    """Return the run's data files that hold something else now."""
    return changed_files(recorded_digests(run).items())


def changed_files(digests: Iterable[tuple[str, str]]) -> list[str]:
    """Return the paths whose digest is another now. A study may be read where its data is missing."""
    files = {(os.path.abspath(path), digest) for path, digest in digests}
    return sorted({path for path, digest in files if _digest(Path(path)) not in (None, digest)})


def recorded_digests(run: Path) -> dict[str, str]:
    return json.loads((run / DATA_FILE).read_bytes()) if (run / DATA_FILE).exists() else {}


def _is_users_code_running() -> bool:
    files = ((frame.f_globals.get("__name__", ""), frame.f_code.co_filename) for frame, _ in traceback.walk_stack(None))
    return any(not file.startswith("<") and is_the_users(str(module), Path(file)) for module, file in files)


def _digest(path: Path) -> str | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
