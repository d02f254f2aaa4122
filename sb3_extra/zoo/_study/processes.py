"""Start a run's process. This is light to import, because a cluster's nodes import it to do so."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, Protocol

_THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
_PROGRAM = "import sys; from sb3_extra.zoo._study.worker import main; main(*sys.argv[1:])"


class Launch(NamedTuple):
    """
    What a machine needs to start a run's process. Paths are absolute.

    :param order: A pickled ``worker.Order``.
    :param stop_file: The process saves and ends once this exists.
    :param import_path: Where the user's modules are.
    """

    order: bytes
    log: Path
    stop_file: Path
    working_folder: Path
    import_path: list[str]
    n_threads: int


class Process(Protocol):
    def poll(self) -> int | None:
        """Return the exit status, or None while it runs."""


def start_process(launch: Launch) -> Process:
    threads = dict.fromkeys(_THREAD_VARIABLES, str(launch.n_threads)) if launch.n_threads > 0 else {}
    environment = {**os.environ, **threads, "PYTHONPATH": os.pathsep.join(launch.import_path), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-c", _PROGRAM, str(os.getpid()), str(launch.stop_file)]
    with tempfile.TemporaryFile() as order, launch.log.open("ab") as log:
        order.write(launch.order)
        order.seek(0)
        return subprocess.Popen(
            command, cwd=launch.working_folder, env=environment, stdin=order, stdout=log, stderr=log
        )
