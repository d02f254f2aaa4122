"""Products with a network's Jacobian, on a batch that may be split into chunks."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple, TypeAlias

import numpy as np

#: A value for each of some parameters: an array on the fast path, and otherwise a tensor on the policy's device.
#: Use only what both have: arithmetic, ``dot`` and ``any``.
Vector: TypeAlias = Any


class Linearization(NamedTuple):
    """
    A function's outputs on a batch, and products with its Jacobian J, valid until the weights change.

    :param outputs: ``(batch, size)``.
    :param vjp: Takes an array shaped like the outputs, and returns Jᵀ times it.
    :param jvp: Takes a vector, and returns J times it, shaped like the outputs.
    """

    outputs: np.ndarray
    vjp: Callable[[np.ndarray], Vector]
    jvp: Callable[[Vector], np.ndarray]


def joined_outputs(jacobians: list[Linearization]) -> np.ndarray:
    return np.concatenate([jacobian.outputs for jacobian in jacobians])


def joined_vjp(jacobians: list[Linearization], cotangent: np.ndarray) -> Vector:
    """Jᵀ times ``cotangent``, for a batch that was linearized in chunks."""
    pieces = np.split(cotangent, list(accumulate(len(jacobian.outputs) for jacobian in jacobians[:-1])))
    return reduce(add, (jacobian.vjp(piece) for jacobian, piece in zip(jacobians, pieces, strict=True)))
