"""Ending a worker process, and all that it has started, when its parent is gone."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.5


def follow(parent_pid: int, grace_seconds: float = 0.0) -> None:
    """
    In a worker: leave Ctrl-C to the parent, which ends its workers, and end anyway if the parent is killed.

    :param grace_seconds: How long the worker then has to end by itself.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=(parent_pid, grace_seconds), daemon=True).start()


def _exit_after(pid: int, grace_seconds: float) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    time.sleep(grace_seconds)
    kill_descendants(os.getpid())
    os._exit(1)


def kill_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
