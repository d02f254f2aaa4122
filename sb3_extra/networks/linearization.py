"""Products with a network's Jacobian, on a batch that may be split into chunks."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np


def chunks(n_rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n_rows, size)]


class Linearization(NamedTuple):
    """
    A function's outputs on a batch, and products with its Jacobian J, valid until the weights change.

    :param outputs: ``(batch, size)``.
    :param vjp: Takes an array shaped like the outputs, and returns Jᵀ times it as a flat vector.
    :param jvp: Takes a flat vector, and returns J times it, shaped like the outputs.
    """

    outputs: np.ndarray
    vjp: Callable[[np.ndarray], np.ndarray]
    jvp: Callable[[np.ndarray], np.ndarray]


def joined_outputs(jacobians: list[Linearization]) -> np.ndarray:
    return np.concatenate([jacobian.outputs for jacobian in jacobians])


def joined_vjp(jacobians: list[Linearization], cotangent: np.ndarray) -> np.ndarray:
    """Jᵀ times ``cotangent``, for a batch that was linearized in chunks."""
    pieces = chunks(len(cotangent), len(jacobians[0].outputs))
    return reduce(np.add, (jacobian.vjp(cotangent[rows]) for jacobian, rows in zip(jacobians, pieces, strict=True)))
