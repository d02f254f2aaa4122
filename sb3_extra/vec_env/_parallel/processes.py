"""The caller's side of the workers: starting them, asking them, and ending them."""

import os
import pickle
import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import cloudpickle
import gymnasium as gym

from sb3_extra.vec_env._lifetime import kill_descendants
from sb3_extra.vec_env._parallel.channel import HEADER_BYTES, Failure, open_channel
from sb3_extra.vec_env._parallel.worker import ECHO, GRACE_SECONDS, STOP, serve

# A message this short is written to a pipe whole or not at all.
_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 512) - HEADER_BYTES


class Worker:
    """
    A process with an ``EnvGroup``. Each ``send`` asks for one call, and ``receive`` returns its result.

    An exception, Ctrl-C above all, may come between the two or within either. The next ``send`` drops the old answer.

    :param context: The ``multiprocessing`` context to start it with.
    :param env_fns: The functions for all envs.
    :param indices: Which of them are this worker's.
    :param spins: Whether both sides poll before they sleep.
    :param specs: From ``pickled_registry``.
    """

    def __init__(
        self,
        context: Any,
        env_fns: Sequence[Callable[[], gym.Env]],
        indices: range,
        spins: bool,
        specs: dict[str, bytes],
    ) -> None:
        envs = f"env {indices[0]}" if len(indices) == 1 else f"envs {indices[0]} to {indices[-1]}"
        self._name = f"the ParallelVecEnv worker of {envs}"
        is_fork = context.get_start_method() == "fork"
        functions = _for_the_worker([env_fns[index] for index in indices], is_fork)
        (its_input, requests), (answers, its_output) = context.Pipe(duplex=False), context.Pipe(duplex=False)
        self._channel = open_channel(answers, requests, spins)
        self.is_busy = self._is_half_sent = False
        arguments = (its_input, its_output), (answers, requests) if is_fork else (), os.getpid(), spins
        # Not a daemon, which could not start processes of its own. An env in a DummyVecEnv can.
        self.process = context.Process(target=serve, args=(*arguments, functions, specs), daemon=False)
        with its_input, its_output:
            self.process.start()

    def catch_up(self) -> None:
        """Wait for the end of a call whose result nobody has received, if there is one, and drop that result."""
        if not self.is_busy:
            return
        if self._is_half_sent:
            raise ChildProcessError(f"{self._name} was interrupted in the middle of a request; make a new VecEnv")
        marker = os.urandom(16)
        try:
            self._channel.send(pickle.dumps((ECHO, marker)))
            self._channel.skip_past(marker, self.process.is_alive)
        except (EOFError, BrokenPipeError):
            self._report_death()
        self.is_busy = False

    def send(self, request: bytes) -> None:
        """Send a pickled pair of a method's name and its arguments."""
        self.catch_up()
        self.is_busy, self._is_half_sent = True, len(request) > _ATOMIC_BYTES
        try:
            self._channel.send(request)
        except BrokenPipeError:
            self._is_half_sent = False
            self._report_death()
        self._is_half_sent = False

    def receive(self) -> Any:
        try:
            answer = self._channel.receive(self.process.is_alive)
        except EOFError:
            self._report_death()
        self.is_busy = False
        result = pickle.loads(answer)
        if type(result) is Failure:
            result.raise_from(self._name)
        return result

    def _report_death(self) -> NoReturn:
        self.wait_for_end(1)
        raise ChildProcessError(
            f"{self._name} (process {self.process.pid}) has died, with exit code {self.process.exitcode}"
        ) from None

    def wait_for_end(self, seconds: float) -> None:
        # ``join`` alone would wait for a child that a dead worker has forked.
        if self.process.is_alive():
            self.process.join(seconds)

    def __getstate__(self) -> NoReturn:
        raise TypeError("a ParallelVecEnv with workers cannot be copied or pickled; pass on a function that makes one")

    def hang_up(self) -> None:
        """Have the worker close its envs and end, after whatever it is doing."""
        if not self._is_half_sent:
            with suppress(OSError):
                self._channel.send(pickle.dumps((STOP, ())))
        self._channel.close()


def stop_workers(workers: Sequence[Worker]) -> None:
    """End the workers. Those that have not ended after the grace period, or at a Ctrl-C, are killed."""
    try:
        for worker in workers:
            worker.hang_up()
        deadline = time.monotonic() + GRACE_SECONDS
        for worker in workers:
            worker.wait_for_end(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            if worker.process.is_alive():
                kill_descendants(worker.process.pid)
                worker.process.kill()
                worker.process.join()


def _for_the_worker(env_fns: list[Callable[[], gym.Env]], is_fork: bool) -> Any:
    try:
        # For a fork too: cloudpickle then knows the functions' classes, and keeps their identity in later messages.
        pickled = cloudpickle.dumps(env_fns)
    except Exception as error:
        if not is_fork:
            raise ValueError(
                f"env_fns must be picklable to reach the workers ({error}); "
                "a function should build its env, not hold one"
            ) from error
    return env_fns if is_fork else pickled


def pickled_registry() -> dict[str, bytes]:
    """Return Gymnasium's registered envs, which a new process lacks if a script or a notebook registered them."""
    specs = {}
    for env_id, spec in gym.registry.items():
        with suppress(Exception):
            specs[env_id] = cloudpickle.dumps(spec)
    return specs
