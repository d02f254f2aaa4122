"""A ring of records. A model that was saved with its replay buffer names this class by its path."""

from typing import Any

import numpy as np

from sb3_extra.data.inputs import arrays_in, map_arrays
from sb3_extra.data.observations import widened


def bytes_per_row(record: Any) -> int:
    return sum(array.itemsize * int(np.prod(array.shape[1:])) for array in arrays_in(record))


class Ring:
    """
    Holds the rows numbered from ``start`` up to ``end``, counted from the first that was ever written.

    :param like: A record of arrays with the shapes and types of the rows.
    """

    def __init__(self, like: Any, capacity: int, start: int = 0) -> None:
        self.capacity, self.start, self.end = capacity, start, start
        self.arrays = map_arrays(lambda array: np.zeros((capacity, *array.shape[1:]), array.dtype), like)

    def __len__(self) -> int:
        return self.end - self.start

    def drop_for(self, n_rows: int) -> None:
        """Give up the rows that ``n_rows`` more will replace."""
        self.start = max(self.start, self.end + n_rows - self.capacity)

    def append(self, record: Any, n_rows: int) -> None:
        """Write at most ``capacity`` rows. If that is interrupted, none of them counts."""
        self.drop_for(n_rows)
        places = np.arange(self.end, self.end + n_rows) % self.capacity

        def write(store: np.ndarray, new: np.ndarray) -> np.ndarray:
            store = store if store.dtype == new.dtype else widened(store, new.dtype)
            store[places] = new
            return store

        self.arrays = map_arrays(write, self.arrays, record)
        self.end += n_rows

    def read(self, numbers: np.ndarray) -> Any:
        places = numbers % self.capacity
        return map_arrays(lambda array: array.take(places, axis=0), self.arrays)

    def resized(self, capacity: int) -> "Ring":
        ring = Ring(self.arrays, capacity, self.start)
        ring.append(self.read(np.arange(self.start, self.end)), len(self))
        return ring
