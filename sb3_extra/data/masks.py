"""
Action masks, in sb3-contrib's layout: a row has one entry per choice, True where it is legal.

A row joins the masks of all choices in the space's order. A bit has two entries: off, then on. A Box part has none.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_extra.data.actions import choice_sizes, subspaces
from sb3_extra.data.spaces import batch_size

#: Gives a probability of exactly zero. An infinite logit would too, but 0 * inf spoils the KL and the entropy.
LOWEST_LOGIT = -1e30
#: The key of a mask in a Dict observation, or in an info.
MASK_KEY = "action_mask"
#: Where masks come from: the env's ``action_masks()``, the observation, or the info.
METHOD, OBSERVATION, INFO = "method", "observation", "info"


def missing_masks_error(cause: str) -> ValueError:
    return ValueError(
        f"{cause}, but the model has learned with masks, and would choose illegal actions. Pass "
        "action_masks=env.action_masks() to predict, evaluate with sb3_extra.evaluate_policy or "
        "sb3_extra.EvalCallback, or make the model with use_masking=False"
    )


def mask_logits(logits: Any, masks: Any, arrays: Any = np) -> Any:
    """
    Return logits under which illegal choices never happen.

    :param logits: They may be followed by further columns, which stay as they are.
    :param arrays: NumPy, or torch for tensors.
    """
    n_entries = masks.shape[1]
    if n_entries == logits.shape[1]:
        return arrays.where(masks, logits, LOWEST_LOGIT)
    if n_entries < logits.shape[1]:
        return arrays.hstack((arrays.where(masks, logits[:, :n_entries], LOWEST_LOGIT), logits[:, n_entries:]))
    # A bit of a MultiBinary space has one logit and two entries: may it be off, and may it be on?
    return arrays.where(masks[:, 0::2], arrays.where(masks[:, 1::2], logits, LOWEST_LOGIT), -LOWEST_LOGIT)


def _pieces(mask: Any, space: spaces.Space | None) -> list[np.ndarray]:
    """Return the arrays in a mask that may be given by part, in the space's order."""
    parts = (None if space is None else subspaces(space)) or {}
    if isinstance(mask, Mapping):
        if unknown := mask.keys() - parts.keys():
            raise ValueError(f"has the keys {sorted(unknown, key=str)}, which the action space lacks")
        return [piece for key, part in parts.items() for piece in _pieces(mask.get(key), part)]
    if not isinstance(mask, list | tuple):
        return [] if mask is None else [np.ravel(mask)]
    # A list may have an entry for each part, or only for those with choices.
    owners: list[Any] = [part for part in parts.values() if len(mask) == len(parts) or choice_sizes(part)]
    owners = owners if len(owners) == len(mask) else [None] * len(mask)
    return [piece for each, owner in zip(mask, owners, strict=True) for piece in _pieces(each, owner)]


def _n_entries(masks: Any) -> int:
    if isinstance(masks, Mapping | list | tuple):
        return sum(map(_n_entries, masks.values() if isinstance(masks, Mapping) else masks))
    return 0 if masks is None else np.size(masks)


class MaskLayout:
    """The masks of one action space."""

    def __init__(self, space: spaces.Space) -> None:
        sizes = np.array(choice_sizes(space), dtype=np.int64)
        if not sizes.size:
            raise ValueError(f"action masks are not allowed with {space}: they need actions to choose among")
        self._space, self._starts, self.size = space, sizes.cumsum() - sizes, int(sizes.sum())

    def rows(self, masks: Any, name: Callable[[int], str], may_be_empty: bool = False) -> np.ndarray:
        """
        Return a sequence of masks as a new boolean array, or raise a ``ValueError``.

        :param name: Says where the mask with a given index came from.
        :param may_be_empty: Whether to accept a state with no legal action.
        """
        try:
            rows = np.array(masks).reshape(len(masks), self.size)
        except ValueError:  # they are given by part, or are wrong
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
        if hasattr(masks, "__array__"):
            masks = np.asarray(masks)
            if masks.dtype == object:  # as sb3-contrib stacks masks that are dicts
                masks = masks.tolist()
        if isinstance(masks, Mapping) or not _n_entries(masks) or np.isscalar(masks[0]):
            is_batch = False
        else:
            is_batch = len(masks) == 1 or _n_entries(masks) > self.size
        return self.rows(masks if is_batch else [masks], "row {} of action_masks".format)

    def _row(self, mask: Any, name: str) -> np.ndarray:
        try:
            row = np.concatenate([np.zeros(0, bool), *_pieces(mask, self._space)])
        except ValueError as error:
            raise ValueError(f"{name} {error}") from error
        if row.size != self.size:
            shape = mask.shape if isinstance(mask, np.ndarray) else row.shape
            raise ValueError(f"{name} has shape {shape}, but {self._space} needs {self.size} entries")
        return row

    def require_legal(self, masks: np.ndarray, actions: np.ndarray, chooser: str) -> None:
        """Raise a ``ValueError`` unless all of ``actions``, as flat rows, are legal."""
        choices = actions[:, : len(self._starts)].astype(np.int64)
        if not np.take_along_axis(masks, self._starts + choices, axis=1).all():
            raise ValueError(
                f"{chooser} chose an action that its mask rules out. Masks act on the outputs of action_net, which it "
                "must use as logits"
            )


def masks_for_predict(
    given: Any, observation: Any, source: str | None, observation_space: spaces.Space, action_space: spaces.Space
) -> np.ndarray | None:
    """
    Return the masks that a prediction is to obey: the given ones, or else the observation's. None means all is legal.

    :param source: Where the masks came from in training, or None.
    """
    if given is None and source == OBSERVATION:
        given = observation[MASK_KEY]
    if given is None:
        if source is not None:
            raise missing_masks_error("predict was given no action_masks")
        return None
    masks, n_rows = MaskLayout(action_space).given(given), batch_size(observation_space, observation)
    if len(masks) not in (1, n_rows):
        raise ValueError(f"predict was given {len(masks)} action masks for {n_rows} observations")
    return masks
