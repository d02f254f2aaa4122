"""The program of a worker process: it runs the methods of an ``EnvGroup`` that the caller asks for."""

import pickle
import random
import signal
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_extra.vec_env._lifetime import follow
from sb3_extra.vec_env._parallel import constants
from sb3_extra.vec_env._parallel.channel import Failure, dump_quickly, open_channel
from sb3_extra.vec_env._parallel.group import EnvGroup, Unshared
from sb3_extra.vec_env._step_loop import Info

#: How long a worker has to close its envs, once nobody waits for its answers.
GRACE_SECONDS = 5.0
#: Two requests besides the group's methods: to send the argument back as it is, and to end.
ECHO, STOP = "echo", "stop"


class _WorkerGroup(EnvGroup):
    """
    :param env_fns: The functions that make the envs, or a pickle of them.
    :param specs: Pickles of the entries in the caller's Gymnasium registry, by id.
    """

    def __init__(self, env_fns: Sequence[Callable[[], gym.Env]] | bytes, specs: dict[str, bytes]) -> None:
        super().__init__()
        self._env_fns, self._specs = env_fns, specs

    def make_envs(self) -> dict[constants.Place, str]:
        """Make the envs, and return the fingerprints of their constants. A fork has the caller's constants already."""
        _seed_global_generators(None)
        env_fns = self._env_fns
        if isinstance(env_fns, bytes):
            env_fns = pickle.loads(env_fns)
            # The caller may have registered an id anew, and its envs would then play another task than these.
            self._register_the_callers_envs(self._specs.keys() & gym.registry.keys())
        for env_fn in env_fns:
            try:
                env = env_fn()
            except gym.error.UnregisteredEnv:
                # Only on need, since an entry may import any package.
                self._register_the_callers_envs(self._specs.keys() - gym.registry.keys())
                env = env_fn()
            self.add(env)
        return constants.fingerprints(self.envs) if isinstance(self._env_fns, bytes) else {}

    def remake_envs(self, values: dict[constants.Place, Any]) -> None:
        """Take the caller's constants, and make the envs again, since a constructor may have read them."""
        while self.envs:
            self.envs.pop().close()
        constants.assign(values)
        self.make_envs()

    def _register_the_callers_envs(self, ids: set[str]) -> None:
        for env_id in ids:
            with suppress(Exception):
                gym.registry[env_id] = pickle.loads(self._specs[env_id])

    def reset(self, seeds: Sequence[int | None], options: Sequence[Info]) -> tuple[list[Info], Unshared]:
        if seeds[0] is not None:
            _seed_global_generators(int(seeds[0]))
        return super().reset(seeds, options)


def _seed_global_generators(seed: int | None) -> None:
    """For envs that draw from them. Forked workers would all draw the same numbers, and others never repeat a run."""
    random.seed(seed)
    np.random.seed(None if seed is None else seed % 2**32)


def serve(
    pipes: tuple[Connection, Connection],
    callers_pipes: Sequence[Connection],
    parent_pid: int,
    spins: bool,
    env_fns: Any,
    specs: dict[str, bytes],
) -> None:
    """
    Answer requests until the caller says stop, or is gone.

    :param callers_pipes: The caller's ends, if a fork has copied them. They would hide the caller's death.
    """
    for pipe in callers_pipes:
        pipe.close()
    follow(parent_pid, GRACE_SECONDS)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A fork has the caller's handler.
    channel = open_channel(*pipes, spins)
    with closing(_WorkerGroup(env_fns, specs)) as group, suppress(EOFError, OSError):
        while (answer := _answer(group, channel.receive())) is not None:
            channel.send(answer)


def _answer(group: EnvGroup, request: bytes) -> bytes | None:
    try:
        method, arguments = pickle.loads(request)
        if method == STOP:
            return None
        return arguments if method == ECHO else dump_quickly(getattr(group, method)(*arguments))
    except BaseException as error:  # An env's SystemExit too is the caller's to handle, as in a DummyVecEnv.
        return dump_quickly(Failure(error))
