"""The sequence replay buffer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil

from sb3_extra.acer._transitions import Transitions
from sb3_extra.data.inputs import Inputs, join, map_arrays
from sb3_extra.data.observations import Observations
from sb3_extra.data.ring import Ring, bytes_per_row
from sb3_extra.saving.migrations import PADDED_WITH_NAN

#: Observations are stored as the env gave them, or as the policy saw them through ``VecNormalize`` and other wrappers.
RAW, AS_SEEN = "raw", "as seen"


def _extras(inputs: Inputs) -> list[tuple[int, ...] | None]:
    return [None if each is None else each.shape[1:] for each in (inputs.masks, inputs.state)]


class SequenceReplayBuffer:
    """
    A ring of transitions, in which whole segments follow one another.

    Each segment carries the state that follows it, so the ring knows neither the number of envs nor the segments'
    length, and both may change. Nothing is allocated until the first ``add``.

    :param buffer_size: The most transitions that it holds.
    """

    #: For a buffer that an earlier release pickled into a model's file.
    observation_form = PADDED_WITH_NAN

    def __init__(self, buffer_size: int) -> None:
        self.buffer_size, self.observation_form = buffer_size, RAW
        #: Transitions whose ``finals`` is a number for each row: that of the next state in ``_finals``.
        self._rows: Any = None
        self._finals: Any = None

    def __len__(self) -> int:
        return 0 if self._rows is None else len(self._rows)

    def size(self) -> int:
        """The number of transitions held, over all envs."""
        return len(self)

    @property
    def nbytes(self) -> int:
        """The bytes of the transitions held, final observations included."""
        if self._rows is None:
            return 0
        finals = min(self._finals.end, self._finals.capacity)
        return len(self) * bytes_per_row(self._rows.arrays) + finals * bytes_per_row(self._finals.arrays)

    def _allocate(self, rows: Transitions, finals: Any) -> None:
        n_finals = int(self.buffer_size * rows.cut.mean())
        needed = self.buffer_size * bytes_per_row(rows) + n_finals * bytes_per_row(finals)
        available = psutil.virtual_memory().available
        # The system hands out pages only as they are written, so without this a run would be killed hours later.
        if needed > available:
            raise ValueError(
                f"buffer_size={self.buffer_size} is not allowed: the replay buffer would need {needed / 1e9:,.2f} GB "
                f"and {available / 1e9:,.2f} GB of memory is available, so it must be at most "
                f"{self.buffer_size * available // needed}"
            )
        self._finals = Ring(finals, n_finals + 1)
        self._rows = Ring(rows, self.buffer_size)

    def add(self, new: Transitions) -> None:
        """Store transitions in place of the oldest."""
        first = 0 if self._rows is None else self._finals.end
        numbers: Any = first + np.cumsum(new.cut) - new.cut
        rows, size = new._replace(finals=numbers), min(len(new.cut), self.buffer_size)
        if self._rows is None:
            self._allocate(rows, new.finals)
        if _extras(new.inputs) != _extras(self._rows.arrays.inputs):
            raise ValueError("use_masking, or the policy's memory, has changed since the replay buffer was filled")
        self._rows.drop_for(size)
        self._finals.start = self._rows.arrays.finals.item(self._rows.start % self.buffer_size) if len(self) else first
        if (needed := len(self._finals) + new.finals.size) > self._finals.capacity:
            self._finals = self._finals.resized(needed + needed // 4)
        self._finals.append(new.finals, new.finals.size)
        self._rows.append(map_arrays(lambda array: array[-size:], rows), size)

    def sample(self, n_segments: int, n_steps: int, rng: np.random.Generator) -> Transitions:
        """Draw segments of ``n_steps`` consecutive rows, uniformly and with replacement."""
        length = min(n_steps, len(self))
        # Counted back from the newest row, so that each is a segment as it was collected.
        numbers = rng.integers(1, -(-len(self) // length) + 1, size=n_segments)
        rows = (self._rows.end - np.minimum(numbers * length, len(self))[:, None] + np.arange(length)).ravel()
        read = self._read(rows)
        # Only if ``n_steps`` has changed, or does not divide the size, does a segment end inside a stored one.
        ends = np.arange(length - 1, len(rows), length)
        if not len(inside := ends[read.continues[ends]]):
            return read
        following = self._rows.read(rows[inside] + 1).inputs._replace(actions=None)
        order = np.argsort(np.concatenate((np.flatnonzero(read.cut), inside)))
        read.cut[inside] = True
        return read._replace(finals=join([read.finals, following]).take(order))

    def largest_reward(self) -> float:
        return 0.0 if self._rows is None else float(np.abs(self._rows.arrays.rewards).max())

    def convert_observations(self, convert: Callable[[Observations], Observations]) -> None:
        """Replace the arrays of all stored observations, final ones included."""
        if self._rows is None:
            return
        rows, finals = self._rows.arrays, self._finals.arrays
        self._rows.arrays = rows._replace(inputs=rows.inputs._replace(observations=convert(rows.inputs.observations)))
        self._finals.arrays = finals._replace(observations=convert(finals.observations))

    def chunks(self, max_bytes: int) -> Iterator[Transitions]:
        """Yield all that is held, oldest first, in pieces that ``add`` puts together again."""
        if len(self):
            # The first piece is the largest, and stands for the rest when memory is reckoned.
            step = max(1, max_bytes * len(self) // self.nbytes)
            for start in range(self._rows.start, self._rows.end, step):
                yield self._read(np.arange(start, min(start + step, self._rows.end)))

    def _read(self, rows: np.ndarray) -> Transitions:
        read = self._rows.read(rows)
        return read._replace(finals=self._finals.read(read.finals[read.cut]))
