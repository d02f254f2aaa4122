"""The spans of time that a recurrent policy is run over. Each row of a batch has the number of its sequence."""

from typing import NamedTuple

import numpy as np


def numbered(restarts: np.ndarray, longest: int | None) -> np.ndarray:
    """
    Number the sequences of rows that are in order of time.

    :param restarts: Which rows do not follow from the one before. The first never does.
    :param longest: Cut sequences to at most this many rows.
    """
    rows = np.arange(len(restarts))
    ages = rows - np.maximum.accumulate(rows * restarts)
    return np.cumsum(ages == 0 if longest is None else ages % longest == 0) - 1


class Padding(NamedTuple):
    """
    Sequences laid one after another, each padded to the longest one's length.

    :param firsts: Each sequence's first row.
    :param sources: The row at each place. Padding repeats a real row, as a network may not be able to take zeros.
    :param places: Each row's place.
    """

    firsts: np.ndarray
    sources: np.ndarray
    places: np.ndarray


def padding(sequences: np.ndarray) -> Padding:
    """A sequence's rows must be in order, and need not be next to each other."""
    _, firsts, which, lengths = np.unique(sequences, return_index=True, return_inverse=True, return_counts=True)
    rows, longest = np.arange(len(sequences)), lengths.max()
    places = which * longest
    places[np.argsort(which, kind="stable")] += rows - np.repeat(lengths.cumsum() - lengths, lengths)
    sources = np.repeat(firsts, longest)
    sources[places] = rows
    return Padding(firsts, sources, places)
