"""Ctrl-C and SIGTERM, put off until the model is in a state to be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_extra.vec_env._sb3_state import abandon_step

GRACE_SECONDS = 10.0


@contextmanager
def handling_stops(handler: Any) -> Iterator[None]:
    """Give both signals to ``handler``, unless the process was told to ignore one, or this is not the main thread."""
    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    wanted = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    earlier = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)


def signal_main_thread(number: int) -> None:
    """From another thread, have a signal's handler run."""
    if hasattr(signal, "pthread_kill"):  # Only a signal to the main thread itself wakes it from a blocking call.
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:  # Windows, where ``os.kill`` would end the process without a handler.
        signal.raise_signal(number)


def close_quietly(env: Any) -> None:
    """Close a VecEnv that may have failed, or been interrupted, in the middle of a step."""
    with suppress(Exception):  # An env that has failed may fail again, and must not hide the first error.
        abandon_step(env.unwrapped)
        env.close()


class StopRequest(BaseCallback):
    """
    A signal handler and a callback: raises ``KeyboardInterrupt`` at the first step after a signal.

    If no step comes, because an env hangs for example, a second Ctrl-C or the end of the grace period raises it
    wherever training is. Outside ``interruptible``, where the model is saved, nothing is ever raised.
    """

    def __init__(self) -> None:
        super().__init__()
        self.signal: int | None = None
        self._is_interruptible = self._is_overdue = False
        self._timer = threading.Timer(GRACE_SECONDS, self._insist)

    def handle(self, number: int, _frame: Any) -> None:
        if self.signal is None:
            self.signal = number
            if self._is_interruptible:
                self._timer.start()
        elif self._is_interruptible and (self._is_overdue or number == signal.SIGINT):
            raise KeyboardInterrupt

    def _insist(self) -> None:
        self._is_overdue = True
        signal_main_thread(self.signal or signal.SIGINT)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._is_interruptible = True
        try:
            yield
        finally:
            self._is_interruptible = False
            self._timer.cancel()

    def _on_step(self) -> bool:
        self.check()
        return True

    def check(self) -> None:
        if self.signal is not None:
            raise KeyboardInterrupt
