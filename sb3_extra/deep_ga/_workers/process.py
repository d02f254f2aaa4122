"""Workers as local processes."""

import multiprocessing
import os
from concurrent.futures import Future
from typing import Any

from loky import ProcessPoolExecutor

from sb3_extra.deep_ga._workers.worker import Worker
from sb3_extra.vec_env._lifetime import follow

_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # loky restarts a process that has grown by 300 MB, which the parents of a large network can account for.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}

_worker = Worker()


def _call(method: str, *arguments: Any) -> Any:
    return _worker.call(method, *arguments)


def _initialize(parent_pid: int) -> None:
    follow(parent_pid)
    # loky makes itself the default start method. A process that an env starts would inherit that name, and not know it.
    multiprocessing.set_start_method(None, force=True)


class _Process:
    """An executor of its own, since loky gives up a whole executor when one of its processes dies."""

    def __init__(self) -> None:
        self._executor = ProcessPoolExecutor(1, initializer=_initialize, initargs=(os.getpid(),), env=_ENVIRONMENT)

    def submit(self, method: str, *arguments: Any) -> Future:
        return self._executor.submit(_call, method, *arguments)

    def kill(self) -> None:
        self._executor.shutdown(kill_workers=True)


class ProcessBackend:
    def spawn(self) -> _Process:
        return _Process()

    def close(self) -> None:
        """Nothing outlives the workers."""
