"""Gymnasium's dict of arrays as SB3's list of dicts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from operator import contains
from typing import Any

import numpy as np

#: A vector env's info: a row per env under each key, nested like the envs' own. ``_key`` marks the rows that have one.
Columns = dict[str, Any]


class Infos(Sequence[dict[str, Any]]):
    """
    The info of each env. A dict is made when it is first read, and then kept, so that it can be written to.

    :param columns: The vector env's info. It is copied, since a simulator may reuse its arrays.
    :param length: The number of envs.
    """

    def __init__(self, columns: Columns, length: int) -> None:
        self._columns = _copy(columns)
        self._length = length
        self._rows: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        return self.take([range(self._length)[index]])[0]

    def __setitem__(self, index: int, info: dict[str, Any]) -> None:
        self._rows[range(self._length)[index]] = info

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self[:])

    def __repr__(self) -> str:
        return repr(self[:])

    def take(self, envs: Sequence[int]) -> list[dict[str, Any]]:
        """Return several envs' infos, which is quicker than one at a time."""
        if unread := [env for env in envs if env not in self._rows]:
            for env, info in zip(unread, rows(self._columns, unread, len(self)), strict=True):
                self._rows[env] = info
        return [self._rows[env] for env in envs]

    def candidates(self, key: str) -> list[int]:
        """Return the envs whose infos may have ``key``, without making any."""
        marked = self._columns.get(f"_{key}", np.full(self._length, key in self._columns))
        return [*self._rows, *np.flatnonzero(marked).tolist()]


def envs_with(infos: Sequence[dict[str, Any]], key: str) -> Iterable[int]:
    """Return the envs whose infos have ``key``, with no Python loop over the others."""
    if type(infos) is Infos:
        return [env for env in infos.candidates(key) if key in infos[env]]
    return compress(range(len(infos)), map(contains, infos, repeat(key)))


def rows(columns: Columns, envs: list[int], length: int) -> list[dict[str, Any]]:
    """Return the infos of some of ``length`` envs. A value without a row per env belongs to all."""
    infos: list[dict[str, Any]] = [{} for _ in envs]
    for key, column in columns.items():
        if str(key).startswith("_") and key[1:] in columns:
            continue
        values: Iterable[Any] = repeat(column)
        if isinstance(column, dict):
            values = rows(column, envs, length)
        elif isinstance(column, np.ndarray) and column.shape[:1] == (length,):
            values = column[envs].tolist() if column.ndim == 1 else column[envs]
        pairs, mask = zip(infos, values, strict=False), columns.get(f"_{key}")
        for info, value in pairs if mask is None else compress(pairs, mask[envs]):
            info[key] = value
    return infos


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(part) for key, part in value.items()}
    return np.array(value) if hasattr(value, "__array__") and np.ndim(value) else value
