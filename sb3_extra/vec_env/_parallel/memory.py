"""The arrays that all processes of a ``ParallelVecEnv`` share."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_extra.data.actions import choice_sizes
from sb3_extra.vec_env._step_loop import parts_of

_MEMORY_FOLDER = "/dev/shm"
_ALIGNMENT = 64


class _Field(NamedTuple):
    """An array's shape and type."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def n_bytes(self) -> int:
        return math.ceil(math.prod(self.shape) * self.dtype.itemsize / _ALIGNMENT) * _ALIGNMENT


class SharedArrays(NamedTuple):
    """
    Arrays with a row for each env. What has no array here is pickled, and travels through the pipes.

    :param observations: By the keys of ``parts_of``.
    """

    observations: dict[Any, np.ndarray | None]
    rewards: np.ndarray
    dones: np.ndarray
    actions: np.ndarray | None
    masks: np.ndarray | None


class Layout:
    """Where each array lies in one block of memory."""

    def __init__(self, n_envs: int, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._observations = {key: _field_for(part, n_envs) for key, part in parts_of(observation_space).items()}
        masks = _mask_field(action_space, n_envs)
        rewards, dones = _Field((n_envs,), np.dtype(np.float32)), _Field((n_envs,), np.dtype(bool))
        self._others = [rewards, dones, _field_for(action_space, n_envs), masks]
        self.n_bytes = sum(field.n_bytes for field in [*self._observations.values(), *self._others] if field)

    def arrays(self, path: str | None) -> SharedArrays:
        """Return the arrays in a file from ``shared_file``, or without one in this process's own memory."""
        block = bytearray(self.n_bytes) if path is None else _mapped(path, self.n_bytes)
        offset = 0

        def place(field: _Field | None) -> Any:
            nonlocal offset
            if field is None:
                return None
            array = np.frombuffer(block, field.dtype, math.prod(field.shape), offset).reshape(field.shape)
            offset += field.n_bytes
            return array

        return SharedArrays({key: place(field) for key, field in self._observations.items()}, *map(place, self._others))


def _field_for(space: spaces.Space, n_envs: int) -> _Field | None:
    dtype = np.dtype(space.dtype)
    if space.shape is None or dtype.kind not in "biufc":
        return None
    return _Field((n_envs, *space.shape), dtype)


def _mask_field(space: Any, n_envs: int) -> _Field | None:
    # A space may stand for more actions than could ever be listed, or be a grid of bits, and then has no masks.
    if np.ndim(getattr(space, "n", 0)) > 0 or not 0 < (size := sum(choice_sizes(space))) <= 2**20:
        return None
    return _Field((n_envs, size), np.dtype(bool))


@contextmanager
def shared_file(n_bytes: int) -> Iterator[str]:
    """
    Yield the path of a file for processes to map. After the block it has no name, so nothing can leave it behind.

    Unlike ``multiprocessing.shared_memory``, a mapping lives exactly as long as the arrays in it.
    """
    # A container's /dev/shm is small by default.
    has_room = os.access(_MEMORY_FOLDER, os.W_OK) and shutil.disk_usage(_MEMORY_FOLDER).free > n_bytes
    with tempfile.NamedTemporaryFile(prefix="sb3_extra_", dir=_MEMORY_FOLDER if has_room else None) as file:
        file.write(bytes(n_bytes))  # Written in full: a lack of space is an error now, and not a SIGBUS later.
        file.flush()
        yield file.name


def _mapped(path: str, n_bytes: int) -> mmap.mmap:
    descriptor = os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))  # Windows needs that flag.
    try:
        return mmap.mmap(descriptor, n_bytes)
    finally:
        os.close(descriptor)
