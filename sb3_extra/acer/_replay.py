"""The sequence replay buffer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

from sb3_extra.acer._transitions import Transitions
from sb3_extra.data.observations import Observations, count, map_observations, stack, take

_POINTER_BYTES = np.dtype(object).itemsize


def _bytes_per_row(field: Observations) -> int:
    arrays = field.values() if isinstance(field, dict) else [field]
    return sum(array.itemsize * int(np.prod(array.shape[1:])) for array in arrays)


class SequenceReplayBuffer:
    """
    A ring of transitions, in which whole segments follow one another.

    Each segment carries the observation that follows it, so the ring knows neither the number of envs nor the segments'
    length, and both may change. Nothing is allocated until the first ``add``.

    :param buffer_size: The most transitions that it holds.
    """

    def __init__(self, buffer_size: int) -> None:
        self.buffer_size = buffer_size
        self._size = 0
        #: The row that is written next.
        self._position = 0
        #: Its ``finals`` is an object array with an observation at each row that is cut, and None elsewhere.
        self._rows: Any = None

    def __len__(self) -> int:
        return self._size

    def size(self) -> int:
        """The number of transitions held, over all envs."""
        return self._size

    @property
    def nbytes(self) -> int:
        """The bytes of the transitions held, final observations included."""
        if self._rows is None:
            return 0
        return self._bytes(self._rows, self._size, int(np.count_nonzero(self._rows.cut)))

    @staticmethod
    def _bytes(like: Transitions, n_rows: int, n_finals: int) -> int:
        row = sum(map(_bytes_per_row, like[:-1])) + _POINTER_BYTES
        return n_rows * row + n_finals * _bytes_per_row(like.observations)

    def _allocate(self, like: Transitions) -> None:
        needed = self._bytes(like, self.buffer_size, int(self.buffer_size * like.cut.mean()))
        available = psutil.virtual_memory().available
        # The system hands out pages only as they are written, so without this a run would be killed hours later.
        if needed > available:
            raise ValueError(
                f"buffer_size={self.buffer_size} is not allowed: the replay buffer would need {needed / 1e9:,.2f} GB "
                f"and {available / 1e9:,.2f} GB of memory is available, so it must be at most "
                f"{self.buffer_size * available // needed}"
            )

        def allocate(array: np.ndarray) -> np.ndarray:
            return np.zeros((self.buffer_size, *array.shape[1:]), dtype=array.dtype)

        fields: list[Any] = [map_observations(allocate, field) for field in like[:-1]]
        self._rows = Transitions._make([*fields, np.full(self.buffer_size, None)])

    def add(self, new: Transitions) -> None:
        """Store transitions in place of the oldest."""
        if self._rows is None:
            self._allocate(new)
        size = len(new.rewards)
        finals = np.full(size, None)
        for index, row in enumerate(np.flatnonzero(new.cut).tolist()):
            # A copy, or one final observation would keep its whole batch alive.
            finals[row] = map_observations(lambda array, index=index: np.array(array[index]), new.finals)
        kept = min(size, self.buffer_size)
        rows = (self._position + np.arange(kept)) % self.buffer_size

        def write(store: np.ndarray, array: np.ndarray) -> np.ndarray:
            store[rows] = array[-kept:]
            return store

        for store, field in zip(self._rows, new._replace(finals=finals), strict=True):
            map_observations(write, store, field)
        self._position = (self._position + kept) % self.buffer_size
        self._size = min(self._size + kept, self.buffer_size)

    def sample(self, n_segments: int, n_steps: int, rng: np.random.Generator) -> Transitions:
        """Draw segments of ``n_steps`` consecutive rows, uniformly and with replacement."""
        length = min(n_steps, self._size)
        # Counted back from the write position, so that none crosses it and each is a segment as it was collected.
        numbers = rng.integers(1, -(-self._size // length) + 1, size=n_segments)
        starts = self._position - np.minimum(numbers * length, self._size)
        return self._read((starts[:, None] + np.arange(length)).ravel(), length)

    def chunks(self, max_bytes: int) -> Iterator[Transitions]:
        """Yield all that is held, oldest first, in pieces that ``add`` puts together again."""
        if self._rows is not None:
            rows = np.arange(self._position - self._size, self._position)
            # The first piece is the largest, and stands for the rest when memory is reckoned.
            step = max(1, max_bytes * self._size // self.nbytes)
            for start in range(0, self._size, step):
                yield self._read(rows[start : start + step])

    def _read(self, rows: np.ndarray, segment_length: int | None = None) -> Transitions:
        rows = rows % self.buffer_size
        read = Transitions._make(take(field, rows) for field in self._rows)
        finals: Any = read.finals
        if segment_length is not None:
            ends = np.arange(segment_length - 1, len(rows), segment_length)
            # Only if ``n_steps`` has changed, or does not divide the size, does a segment end inside a stored one.
            for end in ends[read.continues[ends]].tolist():
                read.cut[end] = True
                finals[end] = take(self._rows.observations, np.array((rows[end] + 1) % self.buffer_size))
        finals = finals[read.cut]
        return read._replace(finals=stack(list(finals)) if count(finals) else take(read.observations, slice(0)))
