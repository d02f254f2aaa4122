"""SB3's preprocessing and flattening of observations that hold no image, after the policy's normaliser."""

from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_extra.data.inputs import Inputs
from sb3_extra.networks.normalizer import normalizer_of


@cache
def _one_hot_columns(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each column of joined one-hot codes: the part of the observation that it reads, and the value it marks."""
    return np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])


def flattened(space: spaces.Space, observations: Any) -> np.ndarray:
    """Return a batch of observations, counted from zero, as rows of float32 numbers."""
    if type(space) is spaces.Box and observations.ndim == 2:  # the usual case, at every env step
        return observations.astype(np.float32, copy=False)
    if isinstance(space, spaces.Dict):
        return np.concatenate([flattened(part, observations[key]) for key, part in space.spaces.items()], axis=1)
    rows = observations.reshape(len(observations), -1)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        parts, values = _one_hot_columns(tuple(space.nvec.tolist()) if space.shape else (space.n,))  # type: ignore[union-attr]
        codes = rows.take(parts, axis=1) == values
        if np.count_nonzero(codes) != rows.size:
            raise ValueError(f"an observation is not in {space}")
        rows = codes
    return rows.astype(np.float32, copy=False)


class Features:
    """Turns a batch of observations, counted from zero, into the input of a policy's MLPs."""

    def __init__(self, policy: BasePolicy) -> None:
        self._space, normalizer = policy.observation_space, normalizer_of(policy)
        self.scaling = None if normalizer is None else normalizer.scaling()

    def __call__(self, inputs: Inputs) -> np.ndarray:
        if inputs.features is not None:
            return inputs.features
        observations = inputs.observations if self.scaling is None else self.scaling(inputs.observations)
        return flattened(self._space, observations)
