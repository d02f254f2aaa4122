"""Polling for a moment before going to sleep, since waking a process costs as much as several steps of a small env."""

import os
import select
import time

# Covers the policy's turn between two steps, and is little beside an update.
_SPIN_SECONDS = 2e-3
_POLLS_PER_YIELD = 32
# A round of polls that takes this long has lost its core to another process.
_PREEMPTED_SECONDS = 5e-4
# A virtual machine loses its core now and then too. So each loss adds strikes, and each good spin takes one away.
_STRIKES_PER_LOSS, _MAX_STRIKES = 8, 24
_PAUSE_SECONDS = 0.5


class Spinner:
    """
    Polls a file descriptor, unless other programs compete for the core.

    There, a process that polls waits a whole time slice for its turn, whereas one that sleeps is woken at once.
    """

    def __init__(self, descriptor: int) -> None:
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)
        self._strikes, self._paused_until = 0, 0.0

    def finds_input(self) -> bool:
        """Return True as soon as there is input, or False when it is time to sleep."""
        poll, now = self._poller.poll, time.perf_counter()
        if now < self._paused_until:
            return bool(poll(0))
        deadline = now + _SPIN_SECONDS
        while now < deadline:
            for _ in range(_POLLS_PER_YIELD):
                if poll(0):
                    if self._strikes:
                        self._strikes -= 1
                    return True
            os.sched_yield()  # The other process may be waiting for this very core.
            before, now = now, time.perf_counter()
            if now - before > _PREEMPTED_SECONDS:
                self._count_loss(now)
                break
        return False

    def _count_loss(self, now: float) -> None:
        self._strikes += _STRIKES_PER_LOSS
        if self._strikes >= _MAX_STRIKES:
            self._strikes, self._paused_until = 0, now + _PAUSE_SECONDS
