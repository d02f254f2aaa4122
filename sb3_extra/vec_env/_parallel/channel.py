"""Messages between the caller's process and a worker."""

import copyreg
import io
import os
import pickle
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from sb3_extra.vec_env._parallel.spinner import Spinner

_LIFE_CHECK_SECONDS = 0.5
HEADER_BYTES = 8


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
    """One process's ends of two pipes, on any system."""

    def __init__(self, incoming: Connection, outgoing: Connection) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: bytes) -> None:
        self._outgoing.send_bytes(message)

    def receive(self, is_alive: Callable[[], bool] | None = None) -> bytes:
        """Return the next message. Raise ``EOFError`` if the other process has ended."""
        self._wait(is_alive)
        return self._incoming.recv_bytes()

    def skip_past(self, marker: bytes, is_alive: Callable[[], bool]) -> None:
        """Drop all input up to the message ``marker``."""
        while self.receive(is_alive) != marker:
            pass

    def _wait(self, is_alive: Callable[[], bool] | None) -> None:
        # A dead process's pipe stays open while a child that it forked lives.
        while is_alive is not None and not self._incoming.poll(_LIFE_CHECK_SECONDS):
            if not is_alive() and not self._incoming.poll():
                raise EOFError

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()


class _PosixChannel(Channel):
    """
    Uses the pipes' descriptors: ``Connection``'s own methods would add a few percent to the step of a small env.

    :param spins: Whether to poll before sleeping. That pays only while each process has a core of its own.
    """

    def __init__(self, incoming: Connection, outgoing: Connection, spins: bool) -> None:
        super().__init__(incoming, outgoing)
        self._reader = io.BufferedReader(io.FileIO(incoming.fileno(), closefd=False))
        self._spinner = Spinner(incoming.fileno()) if spins else None

    def send(self, message: bytes) -> None:
        descriptor, data = self._outgoing.fileno(), len(message).to_bytes(HEADER_BYTES, "big") + message
        n_written = os.write(descriptor, data)
        while n_written < len(data):  # A signal has cut a long write short.
            n_written += os.write(descriptor, data[n_written:])

    def receive(self, is_alive: Callable[[], bool] | None = None) -> bytes:
        self._wait(is_alive)
        size = int.from_bytes(self._reader.read(HEADER_BYTES), "big")
        message = self._reader.read(size)
        if not message or len(message) < size:
            raise EOFError
        return message

    def skip_past(self, marker: bytes, is_alive: Callable[[], bool]) -> None:
        # By bytes, since an interrupt may have left a message half read.
        tail = b""
        while not tail.endswith(marker):
            self._wait(is_alive)
            if not (chunk := self._reader.read1(2**16)):
                raise EOFError
            tail = tail[-len(marker) :] + chunk

    def _wait(self, is_alive: Callable[[], bool] | None) -> None:
        if self._spinner is None or not self._spinner.finds_input():
            super()._wait(is_alive)


def open_channel(incoming: Connection, outgoing: Connection, spins: bool) -> Channel:
    return _PosixChannel(incoming, outgoing, spins) if os.name == "posix" else Channel(incoming, outgoing)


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
