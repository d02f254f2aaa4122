"""
Action masks, in sb3-contrib's layout: a row has one entry per choice, True where it is legal.

A MultiDiscrete space's row joins those of its parts, and a MultiBinary one has two entries for each bit: off, then on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

#: Gives a probability of exactly zero. An infinite logit would too, but 0 * inf spoils the KL and the entropy.
LOWEST_LOGIT = -1e30


def mask_logits(logits: Any, masks: Any, where: Callable[..., Any] = np.where) -> Any:
    """Return logits under which illegal choices never happen. For tensors, pass torch's ``where``."""
    if masks.shape[1] == logits.shape[1]:
        return where(masks, logits, LOWEST_LOGIT)
    # A bit has one logit and two entries: may it be off, and may it be on?
    return where(masks[:, 0::2], where(masks[:, 1::2], logits, LOWEST_LOGIT), -LOWEST_LOGIT)


class MaskLayout:
    """The masks of one action space."""

    def __init__(self, space: spaces.Space) -> None:
        if isinstance(space, spaces.Box):
            raise ValueError(f"action masks are not allowed with {space}: they need actions to choose among")
        sizes = np.ravel(getattr(space, "nvec", getattr(space, "n", 0)))
        sizes = np.full(sizes.item(), 2) if isinstance(space, spaces.MultiBinary) else sizes.astype(np.int64)
        self._space, self._starts, self.size = space, sizes.cumsum() - sizes, int(sizes.sum())

    def rows(self, masks: Any, name: Callable[[int], str], may_be_empty: bool = False) -> np.ndarray:
        """
        Return a sequence of masks as a new boolean array, or raise a ``ValueError``.

        :param name: Says where the mask with a given index came from.
        :param may_be_empty: Whether to accept a state with no legal action.
        """
        try:
            rows = np.array(masks).reshape(len(masks), self.size)
        except ValueError:
            rows = np.array([self._row(mask, name(index)) for index, mask in enumerate(masks)])
        if rows.dtype != bool:
            if not (is_flag := (rows == 0) | (rows == 1)).all():
                index, column = np.argwhere(~is_flag)[0]
                raise ValueError(f"{name(index)} holds {rows[index, column]}; an action mask holds only True and False")
            rows = rows.astype(bool)
        if not may_be_empty and not (has_choice := np.logical_or.reduceat(rows, self._starts, axis=1)).all():
            raise ValueError(f"{name(int(has_choice.all(axis=1).argmin()))} leaves no legal action")
        return rows

    def given(self, masks: Any) -> np.ndarray:
        """``rows`` for a user's one mask, or batch of them."""
        masks = np.asarray(masks) if hasattr(masks, "__array__") else masks
        size = masks.size if isinstance(masks, np.ndarray) else sum(map(np.size, masks))
        is_batch = size > self.size and np.ndim(masks[0]) > 0
        return self.rows(masks if is_batch else [masks], "row {} of action_masks".format)

    def _row(self, mask: Any, name: str) -> np.ndarray:
        # A MultiDiscrete mask may come as a list with one for each part.
        row = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, list | tuple) and mask else mask
        if np.size(row) != self.size:
            raise ValueError(f"{name} has shape {np.shape(row)}, but {self._space} needs {self.size} entries")
        return np.ravel(row)

    def require_legal(self, masks: np.ndarray, actions: np.ndarray, chooser: str) -> None:
        """Raise a ``ValueError`` unless all of ``actions``, counted from zero, are legal."""
        if not np.take_along_axis(masks, self._starts + actions.astype(np.int64), axis=1).all():
            raise ValueError(
                f"{chooser} chose an action that its mask rules out. Masks act on the outputs of action_net, which it "
                "must use as logits"
            )
