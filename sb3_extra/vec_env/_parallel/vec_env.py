"""A VecEnv with several envs in each process."""

import multiprocessing
import multiprocessing.util
import pickle
import warnings
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import cloudpickle
import gymnasium as gym
import loky
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_extra.vec_env._access import EnvAccess, uses_methods_of
from sb3_extra.vec_env._parallel import constants, group
from sb3_extra.vec_env._parallel.channel import dump_quickly
from sb3_extra.vec_env._parallel.group import EnvGroup, Unshared
from sb3_extra.vec_env._parallel.memory import Layout, shared_file
from sb3_extra.vec_env._parallel.processes import Worker, pickled_registry, stop_workers
from sb3_extra.vec_env._step_loop import detached, joined, parts_of
from sb3_extra.vec_env._taps import MASK_METHOD


@dataclass
class _MasksAhead:
    """
    A caller that has asked for the action masks since the last step will do so after the next one. So that step reads
    them too, which saves a round trip to the workers.

    :param are_wanted: Whether the next step is to read them.
    :param others: By env index, those that are not in the shared array. None unless the present masks have been read.
    """

    are_wanted: bool = False
    others: dict[int, Any] | None = None


class ParallelVecEnv(VecEnv, EnvAccess):
    """
    Steps several envs in each of a few processes, and gives ``DummyVecEnv``'s results.

    The caller's process steps the first envs. Observations, actions, rewards and action masks lie in shared memory.

    :param env_fns: A function for each env, which makes it.
    :param n_processes: How many processes share the envs, the caller's included, and at most one for each env.
        None takes the cores that this process may use.
    :param start_method: "forkserver", "spawn" or "fork". None takes the first that the system has, as
        ``SubprocVecEnv`` does. With the first two, a script needs an ``if __name__ == "__main__":`` guard.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], gym.Env]],
        n_processes: int | None = None,
        start_method: str | None = None,
    ) -> None:
        env_fns, context = list(env_fns), _context(start_method)
        if not env_fns or not all(map(callable, env_fns)):
            raise ValueError(f"env_fns must be one or more functions that each return an env, not {env_fns!r}")
        self.n_processes = min(_process_count(n_processes), len(env_fns))
        self.closed = False
        # Rounded down, which gives the caller a smaller share: it also unpacks the workers' answers.
        self._starts = [len(env_fns) * process // self.n_processes for process in range(self.n_processes + 1)]
        self._shares = [slice(start, stop) for start, stop in pairwise(self._starts)]
        self._local, self._masks = EnvGroup(), _MasksAhead()
        self._workers: list[Worker] = []
        self._actions: Any = None
        try:
            self._start(env_fns, context)
        except BaseException:
            with suppress(Exception):
                self.close()
            raise

    def _start(self, env_fns: list[Callable[[], gym.Env]], context: Any) -> None:
        # The workers come first, so that a fork copies no live simulator, and all processes make their envs at once.
        if self.n_processes > 1:
            # Unlike ``weakref.finalize``, this is sure to run before multiprocessing waits for its children at exit.
            self._stop_workers = multiprocessing.util.Finalize(self, stop_workers, (self._workers,), exitpriority=0)
            spins, specs = self.n_processes <= loky.cpu_count(), pickled_registry()
            for share in self._shares[1:]:
                self._workers.append(Worker(context, env_fns, range(len(env_fns))[share], spins, specs))
        for worker in self._workers:
            worker.send(pickle.dumps(("make_envs", ())))
        for env_fn in env_fns[self._shares[0]]:
            self._local.add(env_fn())
        remaking = []
        for worker in self._workers:
            if changed := constants.differing(worker.receive()):
                worker.send(cloudpickle.dumps(("remake_envs", (changed,))))
                remaking.append(worker)
        for worker in remaking:
            worker.receive()

        first = self._local.envs[0]
        layout = Layout(len(env_fns), first.observation_space, first.action_space)
        with shared_file(layout.n_bytes) if self._workers else nullcontext() as path:
            self._call_groups("attach", [(layout, path, share) for share in self._shares])
        super().__init__(len(env_fns), first.observation_space, first.action_space)
        self.metadata = first.metadata

    @property
    def envs(self) -> list[gym.Env]:
        """The envs themselves, as in ``DummyVecEnv``. Only with one process."""
        if self._workers:
            raise AttributeError("most envs of this ParallelVecEnv are in other processes; use get_attr or env_method")
        return self._local.envs

    def reset(self) -> VecEnvObs:
        results = self._call_groups("reset", [(self._seeds[share], self._options[share]) for share in self._shares])
        self.reset_infos[:] = [info for infos, _ in results for info in infos]
        self._reset_seeds()
        self._reset_options()
        return self._observations([row for _, unshared in results for row in unshared])

    def step_async(self, actions: np.ndarray) -> None:
        # The step starts in ``step_wait``, as in DummyVecEnv. So any call may come between the two.
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        actions, self._actions = self._actions, None
        if actions is None:
            raise RuntimeError("step_wait() needs a step_async() before it")
        return self._step(actions, reset_ended=True)

    def _step(self, actions: Any, reset_ended: bool) -> VecEnvStepReturn:
        # Written out, and not through ``_call_groups``: a small env's step is as short as a few function calls.
        if isinstance(actions, dict) or len(actions) != self.num_envs:
            raise ValueError(f"step needs a sequence with one action for each of {self.num_envs} envs, not {actions!r}")
        read_masks = self._start_workers_step(actions, reset_ended) if self._workers else False
        own = actions[self._shares[0]]
        # Copied, as the workers' are: it must not matter where an env that edits its action lives.
        own = own.copy() if type(own) is np.ndarray and not own.dtype.hasobject else deepcopy(own)
        infos, reset_infos, unshared, other_masks = self._local.step(own, reset_ended, read_masks)
        infos = detached(infos)
        for worker in self._workers:
            its_infos, its_reset_infos, its_unshared, its_masks = worker.receive()
            infos += its_infos
            reset_infos |= its_reset_infos
            unshared += its_unshared
            other_masks = None if other_masks is None or its_masks is None else other_masks | its_masks
        for index, info in reset_infos.items():
            self.reset_infos[index] = info
        self._masks.others, shared = other_masks, self._local.shared
        return self._observations(unshared), shared.rewards.copy(), shared.dones.copy(), infos

    def _start_workers_step(self, actions: Any, reset_ended: bool) -> bool:
        """Set the workers going, and return whether this step reads the masks."""
        self._check_open()
        masks, shared = self._masks, self._local.shared.actions
        read_masks, masks.are_wanted, masks.others = masks.are_wanted, False, None
        # The shared array serves only where it converts nothing: an env gets its action in the caller's type.
        is_array = type(actions) is np.ndarray
        if shared is not None and is_array and actions.dtype == shared.dtype and actions.shape == shared.shape:
            for worker in self._workers:
                worker.catch_up()  # An interrupted step may have yet to read its actions.
            shared[...] = actions
            request = _step_request(reset_ended, read_masks)
            for worker in self._workers:
                worker.send(request)
        else:
            for worker, share in zip(self._workers, self._shares[1:], strict=True):
                worker.send(dump_quickly(("step", (actions[share], reset_ended, read_masks))))
        return read_masks

    def _observations(self, unshared: Unshared) -> VecEnvObs:
        shared = self._local.shared.observations
        if (whole := shared.get(None)) is not None:
            return whole.copy()
        space = self.observation_space
        parts = {
            key: _stacked(parts_of(space)[key], [row[key] for row in unshared]) if part is None else part.copy()
            for key, part in shared.items()
        }
        return joined(space, parts)

    def _call_groups(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        """
        Call a method of the groups, all at once, and return the results. A group that is left out gives None.

        :param arguments: A tuple for each group, or None to leave it out.
        """
        self._check_open()
        self._masks.others = None  # Any call may change an env's mask.
        for worker, each in zip(self._workers, arguments[1:], strict=True):
            if each is not None:
                worker.send(cloudpickle.dumps((method, each)))
        results = [None if arguments[0] is None else getattr(self._local, method)(*arguments[0])]
        for worker, each in zip(self._workers, arguments[1:], strict=True):
            results.append(None if each is None else worker.receive())
        return results

    def _check_open(self) -> None:
        if self.closed and self._workers:
            raise RuntimeError("this ParallelVecEnv is closed, and its workers have ended")

    def _apply(self, function: Callable[[gym.Env], Any], indices: VecEnvIndices = None) -> list[Any]:
        """Return ``function``'s result for each of these envs, in their order."""
        wanted = [indices] if isinstance(indices, Integral) else list(self._get_indices(indices))
        owners: list[int] = []
        rows: list[list[int]] = [[] for _ in self._shares]
        for given in wanted:
            if not -self.num_envs <= given < self.num_envs:
                raise IndexError(f"there is no env {given} among {self.num_envs} envs")
            index = int(given) % self.num_envs
            owners.append(owner := bisect_right(self._starts, index) - 1)
            rows[owner].append(index - self._starts[owner])
        results = self._call_groups("apply", [(function, each) if each else None for each in rows])
        remaining = [iter(each or ()) for each in results]
        return [next(remaining[owner]) for owner in owners]

    def has_attr(self, attr_name: str) -> bool:
        return all(self._apply(partial(group.has_attr, attr_name)))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._apply(partial(group.get_attr, attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._apply(partial(group.set_attr, attr_name, value), indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        if self._workers and method_name == MASK_METHOD and indices is None and not (method_args or method_kwargs):
            others, self._masks.others, self._masks.are_wanted = self._masks.others, None, True
            if others is not None:
                shared = self._local.shared.masks
                rows = [None] * self.num_envs if shared is None else list(shared.copy())
                return [others.get(index, row) for index, row in enumerate(rows)] if others else rows
        return self._apply(partial(group.call_method, method_name, method_args, method_kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._apply(partial(group.is_wrapped, wrapper_class), indices)

    def get_images(self) -> Sequence[np.ndarray | None]:
        if self.render_mode != "rgb_array":
            warnings.warn(f"The render mode is {self.render_mode}, but images need `rgb_array`.", stacklevel=2)
            return [None] * self.num_envs
        return self.env_method("render")

    def close(self) -> None:
        """Close the envs and end the workers. A worker that is stuck in an interrupted call is killed."""
        if self.closed:
            return
        # An idle worker gets all the time that its envs need, to write a video for example.
        arguments = [None if worker.is_busy or not worker.process.is_alive() else () for worker in self._workers]
        try:
            if len(arguments) == self.n_processes - 1:
                with suppress(ChildProcessError):
                    self._call_groups("close", [(), *arguments])
        finally:
            self.closed = True
            if self._workers:
                self._stop_workers()
            self._local.close()

    def local_envs(self) -> Sequence[gym.Env]:
        return self._local.envs

    def visit(self, function: Callable[[gym.Env], bool]) -> list[bool]:
        return self._apply(function)

    def reset_env(self, index: int, seed: int | None) -> Any:
        [(observation, self.reset_infos[index])] = self.env_method("reset", seed=seed, indices=index)
        return observation

    def has_stock_step(self) -> bool:
        return uses_methods_of(self, ParallelVecEnv, "step_async", "step_wait")

    def step_without_resets(self, actions: np.ndarray) -> VecEnvStepReturn:
        return self._step(actions, reset_ended=False)


@cache
def _step_request(reset_ended: bool, read_masks: bool) -> bytes:
    """Return the request for a step on the shared actions."""
    return pickle.dumps(("step", (None, reset_ended, read_masks)))


def _process_count(n_processes: int | None) -> int:
    if n_processes is None:
        # loky's count honours the CPU affinity and a container's quota. A daemon may start no process.
        return 1 if multiprocessing.current_process().daemon else loky.cpu_count()
    if isinstance(n_processes, bool) or not isinstance(n_processes, Integral) or n_processes < 1:
        raise ValueError(f"n_processes must be a whole number of at least 1, or None, not {n_processes!r}")
    return int(n_processes)


def _context(start_method: str | None) -> Any:
    known = multiprocessing.get_all_start_methods()
    if start_method is None:
        start_method = "forkserver" if "forkserver" in known else "spawn"
    if start_method not in known:
        raise ValueError(f"start_method must be one of {known}, or None, not {start_method!r}")
    return multiprocessing.get_context(start_method)


def _stacked(space: gym.Space, rows: list[Any]) -> np.ndarray:
    """Batch observations that are no numbers: objects as ``DummyVecEnv`` does, and text as ``SubprocVecEnv`` does."""
    if space.shape is None:
        return np.stack(rows)
    batch = np.zeros((len(rows), *space.shape), space.dtype)
    for index, row in enumerate(rows):
        batch[index] = row
    return batch
