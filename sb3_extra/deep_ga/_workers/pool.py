"""Keeping workers busy, and replacing those that die or stall."""

import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from sb3_extra.deep_ga._workers.worker import Failure, Report, Task

MAX_ATTEMPTS = 3
# Importing torch on a busy machine can take far longer than a short episode's timeout.
_MIN_START_SECONDS = 120.0
_CLOSE_SECONDS = 5.0
_POLL_SECONDS = 0.5


class Handle(Protocol):
    """One ``Worker`` somewhere else."""

    def submit(self, method: str, *arguments: Any) -> Future:
        """Call a method of it. The future fails only if the worker is lost."""

    def kill(self) -> None:
        """End it, whatever it is doing."""


class Backend(Protocol):
    def spawn(self) -> Handle: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class _Member:
    handle: Handle
    failed_starts: int = 0
    is_ready: bool = False
    future: Future | None = None
    task: int | None = None
    since: float = 0.0

    def call(self, method: str, *arguments: Any) -> Future:
        self.since = time.monotonic()
        try:
            self.future = self.handle.submit(method, *arguments)
        except RuntimeError as error:  # It died while idle.
            self.future = Future()
            self.future.set_exception(error)
        return self.future


class Pool:
    """
    :param backend: Where the workers run. The pool closes it.
    :param n_workers: How many.
    :param timeout: Seconds after which a task counts as stalled, or None.
    :param setup: Returns the pickled ``WorkerSetup`` for a worker that starts now.
    """

    def __init__(self, backend: Backend, n_workers: int, timeout: float | None, setup: Callable[[], bytes]) -> None:
        self._backend, self._n_workers, self._setup = backend, n_workers, setup
        self._timeout = float("inf") if timeout is None else timeout
        self._members: list[_Member] = []
        self._n_envs: int | None = None
        self._tasks: Sequence[Task] = ()
        self._waiting: deque[int] = deque()
        self._reports: dict[int, Report] = {}
        self._losses: Counter[int] = Counter()

    def n_envs(self) -> int:
        """Return the number of envs in a worker's VecEnv. The first call starts the workers."""
        if not self._members:
            setup = self._setup()
            for _ in range(self._n_workers):
                self._spawn(setup)
        while self._n_envs is None:
            self._attend(_POLL_SECONDS)
        return self._n_envs

    def run(self, tasks: Sequence[Task]) -> Iterator[Report]:
        """Yield the tasks' reports in the tasks' order, so that nothing depends on who was faster."""
        self._tasks, self._waiting, self._reports, self._losses = tasks, deque(range(len(tasks))), {}, Counter()
        for index in range(len(tasks)):
            self._attend(0)
            while index not in self._reports:
                self._attend(_POLL_SECONDS)
            yield self._reports.pop(index)

    def close(self) -> None:
        """Let idle workers close their envs, then end all."""
        members, self._members = self._members, []
        with ExitStack() as endings:
            endings.callback(self._backend.close)
            for member in members:
                endings.callback(member.handle.kill)
            with suppress(Exception):
                wait([each.call("close") for each in members if each.future is None], _CLOSE_SECONDS)

    def _spawn(self, setup: bytes, failed_starts: int = 0) -> None:
        self._members.append(_Member(self._backend.spawn(), failed_starts))
        self._members[-1].call("start", setup)

    def _attend(self, seconds: float) -> None:
        """Wait up to ``seconds`` for news, deal with it, and hand out waiting tasks."""
        wait([each.future for each in self._members if each.future is not None], seconds, FIRST_COMPLETED)
        for member in list(self._members):
            self._check(member)
        for member in self._members:
            if member.future is None and self._waiting:
                member.task = self._waiting.popleft()
                member.call("play", self._tasks[member.task])

    def _check(self, member: _Member) -> None:
        future = member.future
        if future is None:
            return
        if not future.done():
            limit = self._timeout if member.is_ready else max(self._timeout, _MIN_START_SECONDS)
            if time.monotonic() - member.since > limit:
                self._replace(member, f"gave no answer for {limit:g} s (see worker_timeout)", None)
            return
        if (error := future.exception()) is not None:
            self._replace(member, f"died ({type(error).__name__})", error)
            return
        result, task = future.result(), member.task
        member.future = member.task = None
        if isinstance(result, Failure):
            raise result.exception()
        if task is None:
            member.is_ready, self._n_envs = True, result
        else:
            self._reports[task] = result

    def _replace(self, member: _Member, fate: str, cause: BaseException | None) -> None:
        member.handle.kill()
        self._members.remove(member)
        failed_starts = 0
        if member.task is not None:
            self._losses[member.task] += 1
            if self._losses[member.task] == MAX_ATTEMPTS:
                raise RuntimeError(f"{MAX_ATTEMPTS} workers were lost on the same episode; the last {fate}") from cause
            self._waiting.appendleft(member.task)
        elif (failed_starts := member.failed_starts + 1) == MAX_ATTEMPTS:
            if not self._members:
                raise RuntimeError(f"no worker could be started in {MAX_ATTEMPTS} attempts; the last {fate}") from cause
            warnings.warn(f"a DeepGA worker {fate} at each of its starts; going on without it", stacklevel=2)
            return
        warnings.warn(f"a DeepGA worker {fate}; another takes over its work", stacklevel=2)
        self._spawn(self._setup(), failed_starts)
