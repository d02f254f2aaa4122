"""Workers as local processes."""

import os
import signal
import threading
import time
from concurrent.futures import Future
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from sb3_extra.deep_ga._workers.worker import Worker

_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # loky restarts a process that has grown by 300 MB, which the parents of a large network can account for.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}

_worker = Worker()


def _call(method: str, *arguments: Any) -> Any:
    return _worker.call(method, *arguments)


def _follow(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent, which ends its workers, and end anyway if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=(parent_pid,), daemon=True).start()


def _exit_after(pid: int) -> None:
    try:
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    except psutil.NoSuchProcess:
        pass
    os._exit(1)


class _Process:
    """An executor of its own, since loky gives up a whole executor when one of its processes dies."""

    def __init__(self) -> None:
        self._executor = ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=_ENVIRONMENT)

    def submit(self, method: str, *arguments: Any) -> Future:
        return self._executor.submit(_call, method, *arguments)

    def kill(self) -> None:
        self._executor.shutdown(kill_workers=True)


class ProcessBackend:
    def spawn(self) -> _Process:
        return _Process()

    def close(self) -> None:
        """Nothing outlives the workers."""
