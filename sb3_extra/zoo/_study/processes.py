"""Start a run's process. This is light to import, because a cluster's nodes import it to do so."""

import os
import socket
import subprocess
import sys
import tempfile
import time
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

    @property
    def started_file(self) -> Path:
        """Exists once a cluster's node has taken the run."""
        return self.stop_file.with_suffix(".started")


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


def run_on_node(launch: Launch) -> int:
    """Run the process on a cluster's node, and return its exit status."""
    if not (launch.log.exists() and launch.working_folder.is_dir()):
        folders = f"{launch.log.parent.parent} and {launch.working_folder}"
        raise FileNotFoundError(f"{socket.gethostname()} must share {folders}, under the same paths")
    launch.started_file.touch()
    process = start_process(launch)
    while (status := process.poll()) is None:
        time.sleep(0.2)
    return status
