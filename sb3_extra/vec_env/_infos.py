"""Gymnasium's dict of arrays as SB3's list of dicts."""

from collections.abc import Iterator, Sequence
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
        self._rows: list[Any] = [None] * length

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        if self._rows[index] is None:
            self._rows[index] = row(self._columns, index, len(self))
        return self._rows[index]

    def __setitem__(self, index: int, info: dict[str, Any]) -> None:
        self._rows[index] = info

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return repr(list(self))


def row(columns: Columns, index: int, length: int) -> dict[str, Any]:
    """Return one of ``length`` envs' info. A value without a row per env belongs to all."""
    info = {}
    for key, column in columns.items():
        is_mask = str(key).startswith("_") and key[1:] in columns
        if is_mask or ((mask := columns.get(f"_{key}")) is not None and not mask[index]):
            continue
        if isinstance(column, dict):
            info[key] = row(column, index, length)
        elif not isinstance(column, np.ndarray) or column.shape[:1] != (length,):
            info[key] = column
        else:
            info[key] = column.item(index) if column.ndim == 1 else column[index]
    return info


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(part) for key, part in value.items()}
    return np.array(value) if hasattr(value, "__array__") and np.ndim(value) else value
