"""
Actions with parts: a ``Tuple`` or ``Dict`` space, nested or not.

Only the env and the caller of ``predict`` see the parts. Everywhere else an action is one flat row: first the
*choices*, which are the entries of the discrete parts, and then the *amounts*, which are those of the Box parts. Both
are in the space's order, and a bit is a choice between two.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

Path = tuple[Any, ...]
#: SB3 refuses an infinite bound, so people write a huge one where they mean none. From this size up, we take it so.
NO_BOUND = 1e9


def subspaces(space: spaces.Space) -> dict[Any, spaces.Space] | None:
    """Return a Dict's spaces by key, a Tuple's by position, or None for a space without parts."""
    if isinstance(space, spaces.Dict):
        return space.spaces
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each space without parts that ``space`` is made of, with the keys that lead to it."""
    if (parts := subspaces(space)) is None:
        yield path, space
        return
    for key, part in parts.items():
        yield from leaves(part, (*path, key))


def choice_sizes(space: spaces.Space) -> list[int]:
    """Return the number of options in each of a space's choices."""
    sizes: list[int] = []
    for _, leaf in leaves(space):
        if isinstance(leaf, spaces.MultiBinary):
            sizes += [2] * math.prod(leaf.shape)
        elif isinstance(leaf, spaces.MultiDiscrete):
            sizes += leaf.nvec.ravel().tolist()
        elif isinstance(leaf, spaces.Discrete):
            sizes.append(int(leaf.n))
    return sizes


def require_same_order(own: spaces.Space, given: spaces.Space) -> None:
    """Refuse the parts of ``own`` in another order. Gymnasium calls such spaces equal, but their flat rows differ."""
    own_paths, given_paths = ([path for path, _ in leaves(space)] for space in (own, given))
    if own_paths != given_paths and set(own_paths) == set(given_paths):
        raise ValueError(
            f"the env's action space {given} has its parts in another order than the model's, {own}. Build it in the "
            "model's order: spaces.Dict sorts the keys of a dict, and keeps the order of keywords or a list of pairs"
        )


def env_action_space(policy: Any) -> spaces.Space:
    """Return the space that a policy acts in. Its own ``action_space`` is the flat one."""
    return getattr(policy, "env_action_space", policy.action_space)


def has_norm_action(policy: Any) -> bool:
    """Tell whether a policy, which may be SB3's, scales actions to their bounds without a tanh."""
    return getattr(policy, "norm_action", False)


def has_tanh(policy: Any) -> bool:
    return policy.squash_output and not has_norm_action(policy)


def policy_layout(policy: Any) -> "ActionLayout":
    """Return the layout of the rows that a policy draws. Their amounts are in [-1, 1] if they are scaled afterwards."""
    layout = ActionLayout(env_action_space(policy))
    return layout.normalized() if policy.squash_output else layout


class ActionLayout:
    """
    Where each part of an action lies in its flat row. It describes a space without parts too.

    :param space: The env's action space.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.has_parts = space, subspaces(space) is not None
        #: The number of options in each choice.
        self.choices = choice_sizes(space)
        boxes = [leaf for _, leaf in leaves(space) if isinstance(leaf, spaces.Box)]
        #: The bounds of the amounts.
        self.low = np.concatenate([np.zeros(0, np.float32), *(box.low.ravel() for box in boxes)])
        self.high = np.concatenate([np.zeros(0, np.float32), *(box.high.ravel() for box in boxes)])
        self.n_choices, self.n_amounts = len(self.choices), len(self.low)
        self.is_mixed = bool(self.n_choices and self.n_amounts)
        #: Each leaf with its columns in the flat row, by its path.
        self.columns: dict[Path, tuple[Any, slice]] = {}
        starts = {"choices": 0, "amounts": self.n_choices}
        for path, leaf in leaves(space):
            kind = "amounts" if isinstance(leaf, spaces.Box) else "choices"
            self.columns[path] = leaf, slice(starts[kind], starts[kind] + math.prod(leaf.shape))
            starts[kind] += math.prod(leaf.shape)

    @property
    def flat_space(self) -> spaces.Space:
        """The space of the flat rows, which SB3's policies and buffers are built for."""
        if not self.has_parts:
            return self.space
        if not self.n_amounts:
            return spaces.MultiDiscrete(self.choices)
        low, high = (
            np.concatenate([np.zeros(self.n_choices), self.low]),
            np.concatenate([np.subtract(self.choices, 1), self.high]),
        )
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))

    @property
    def n_outputs(self) -> int:
        """The number of logits and means that a network gives. A MultiBinary space alone has one logit a bit."""
        return self.n_choices if isinstance(self.space, spaces.MultiBinary) else sum(self.choices) + self.n_amounts

    @property
    def is_normalized(self) -> bool:
        """Whether every amount ranges from -1 to 1."""
        return bool(np.all(self.low == -1) and np.all(self.high == 1))

    @property
    def is_unbounded(self) -> bool:
        """Whether some amount has a bound so large that it stands for none."""
        return bool(np.any(np.abs([self.low, self.high]) >= NO_BOUND))

    def normalized(self) -> "ActionLayout":
        """Return this layout with -1 and 1 as the bounds of its amounts."""
        layout = copy.copy(self)
        layout.low, layout.high = -np.ones_like(self.low), np.ones_like(self.high)
        return layout

    def unsquashed(self, rows: np.ndarray) -> np.ndarray:
        """Return flat rows with their amounts scaled from [-1, 1] to their bounds."""
        choices, amounts = rows[..., : self.n_choices], rows[..., self.n_choices :]
        return np.concatenate([choices, self.low + 0.5 * (amounts + 1.0) * (self.high - self.low)], axis=-1)

    def unflatten(self, rows: np.ndarray) -> np.ndarray:
        """Return an array of objects with each row's action in the space's own form, clipped to its bounds."""
        return np.fromiter(self._batch(self.space, (), rows), dtype=object, count=len(rows))

    def _batch(self, space: spaces.Space, path: Path, rows: np.ndarray) -> Any:
        """Return the values of one part, for all rows."""
        if (parts := subspaces(space)) is None:
            leaf, columns = self.columns[path]
            values = rows[:, columns].reshape(len(rows), *leaf.shape).astype(leaf.dtype)
            if isinstance(leaf, spaces.Box):
                values = np.minimum(np.maximum(values, leaf.low), leaf.high)
                return values if leaf.shape else map(np.asarray, values)
            return values + leaf.start if hasattr(leaf, "start") else values
        by_row = zip(*[self._batch(part, (*path, key), rows) for key, part in parts.items()], strict=True)
        return by_row if isinstance(space, spaces.Tuple) else [dict(zip(parts, row, strict=True)) for row in by_row]

    def flatten(self, action: Any) -> np.ndarray:
        """Return the flat row of one action in the space's own form."""
        row = np.empty(self.n_choices + self.n_amounts, np.float32 if self.n_amounts else np.int64)
        for path, (leaf, columns) in self.columns.items():
            value = action
            for key in path:
                value = value[key]
            row[columns] = np.ravel(value - getattr(leaf, "start", 0))
        return row
