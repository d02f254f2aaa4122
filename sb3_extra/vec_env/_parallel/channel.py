"""Messages between the caller's process and a worker."""

import copyreg
import io
import os
import pickle
import select
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import numpy as np

# Waking a sleeping process costs as much as several steps of a small env, so a process first polls for this long. That
# covers the policy's turn between two steps, and is little beside an update.
_SPIN_SECONDS = 1e-3
_LIFE_CHECK_SECONDS = 0.5


def _reduce_scalar(value: np.generic) -> tuple[type, tuple[Any]]:
    return type(value), (value.item(),)


def _reduce_float(value: Any) -> tuple[type, tuple[float]]:
    return type(value), (float(value),)


# Infos are mostly NumPy scalars, whose own pickling is several times slower.
_REDUCERS: dict[type, Any] = {
    **dict.fromkeys([np.bool_, np.int32, np.int64], _reduce_scalar),
    **dict.fromkeys([np.float32, np.float64], _reduce_float),
}


def dump_quickly(value: Any) -> bytes:
    """Pickle plain data quickly, and anything else as ``cloudpickle`` does."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, **_REDUCERS}
    try:
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return cloudpickle.dumps(value)
    return file.getvalue()


class Channel:
    """
    One process's ends of two pipes.

    :param spins: Whether to poll before sleeping. That pays only while each process has a core of its own.
    """

    def __init__(self, incoming: Connection, outgoing: Connection, spins: bool) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self.send = outgoing.send_bytes
        self._poller = None
        if spins and hasattr(select, "poll"):  # ``Connection.poll`` is too slow for it.
            self._poller = select.poll()
            self._poller.register(incoming, select.POLLIN)

    def receive(self, is_alive: Callable[[], bool] | None = None) -> bytes:
        """Return the next message. Raise ``EOFError`` if the other process has ended."""
        self._wait(is_alive)
        return self._incoming.recv_bytes()

    def skip_past(self, marker: bytes, is_alive: Callable[[], bool]) -> None:
        """Drop all input up to the message ``marker``, including the rest of a message that was half read."""
        tail = b""
        while not tail.endswith(marker):
            self._wait(is_alive)
            # Windows's pipes keep messages whole.
            chunk = self._incoming.recv_bytes() if os.name == "nt" else os.read(self._incoming.fileno(), 2**16)
            if not chunk:
                raise EOFError
            tail = tail[-len(marker) :] + chunk

    def _wait(self, is_alive: Callable[[], bool] | None) -> None:
        if self._poller is not None:
            poll, deadline = self._poller.poll, time.perf_counter() + _SPIN_SECONDS
            while time.perf_counter() < deadline:
                if poll(0):
                    return
                os.sched_yield()
        # A dead process's pipe stays open while a child that it forked lives.
        while is_alive is not None and not self._incoming.poll(_LIFE_CHECK_SECONDS):
            if not is_alive() and not self._incoming.poll():
                raise EOFError

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()


class WorkerTraceback(Exception):
    """The cause of an exception that came from a worker. Its message is the traceback there."""


class Failure:
    """An exception on its way from a worker."""

    def __init__(self, error: BaseException) -> None:
        self._traceback = "".join(traceback.format_exception(error))
        self._summary = "".join(traceback.format_exception_only(error)).strip()
        try:
            self._pickled = cloudpickle.dumps(error)
        except Exception:
            self._pickled = b""

    def raise_from(self, worker: str) -> NoReturn:
        """Raise the exception, or a ``RuntimeError`` with its words if it does not survive pickling."""
        try:
            error = pickle.loads(self._pickled)
        except Exception:
            error = RuntimeError(self._summary)
        raise error from WorkerTraceback(f"in {worker}:\n\n{self._traceback}")
