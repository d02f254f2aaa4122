"""The maths of ``norm_obs`` and ``norm_reward``."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_extra.data.observations import WHOLE, Observations, by_key

#: A normalised observation is clipped to this size, and a scaled reward never exceeds it. As in ``VecNormalize``.
LIMIT = 10.0
_LOW, _HIGH = np.array(-LIMIT, np.float32), np.array(LIMIT, np.float32)


def merged_moments(
    count: int, mean: np.ndarray, std: np.ndarray, rows: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the count, mean and standard deviation of ``count`` earlier rows and of the new ``rows`` together."""
    total, ones = count + len(rows), np.ones(len(rows))
    rows = rows.astype(np.float64)
    new_mean = ones.dot(rows) / len(rows)
    rows -= new_mean
    shift = new_mean - mean
    squares = count * np.square(std, dtype=np.float64) + ones.dot(rows * rows) + shift**2 * (count * len(rows) / total)
    return total, mean + shift * (len(rows) / total), np.sqrt(squares / total)


def observation_scale(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """
    Return 1 / σ, or 1 for an input that has varied by no more than rounding.

    Dividing that input by its σ would blow rounding up, and would send its first real change straight to the limit.
    """
    has_varied = std > 1e-7 * np.abs(mean) + 1e-15
    return np.float32(1) / np.where(has_varied, std, np.float32(1))


def columns_of(shapes: Mapping[Any, tuple[int, ...]]) -> dict[Any, slice]:
    """Return where each part lies when they are flattened and joined into one row."""
    columns, start = {}, 0
    for key, shape in shapes.items():
        columns[key] = slice(start, start + math.prod(shape))
        start = columns[key].stop
    return columns


def joined_rows(observations: Observations, shapes: Mapping[Any, tuple[int, ...]]) -> np.ndarray:
    """Return these parts of a batch, flattened and joined."""
    parts = by_key(observations)
    rows = [parts[key].reshape(len(parts[key]), -1) for key in shapes]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)


class Scaling:
    """
    clip((x − center) · scale) on some parts of a batch of observations. It views its arrays, so it sees every edit.

    :param shapes: The shape of each part to normalise, by its key.
    :param center: A float32 value for each entry of those parts, joined in that order.
    :param scale: Likewise.
    """

    def __init__(self, shapes: Mapping[Any, tuple[int, ...]], center: np.ndarray, scale: np.ndarray) -> None:
        self.shapes, self.center, self.scale = shapes, center, scale
        self._parts = {
            key: (center[columns].reshape(1, *shapes[key]), scale[columns].reshape(1, *shapes[key]))
            for key, columns in columns_of(shapes).items()
        }

    def __call__(self, observations: Any, key: Any = WHOLE) -> Any:
        if isinstance(observations, dict):
            return observations | {key: self(observations[key], key) for key in self._parts}
        center, scale = self._parts[key]
        values = observations.astype(np.float32, copy=False) - center
        values *= scale
        return np.minimum(np.maximum(values, _LOW), _HIGH)


@dataclass
class RewardScaler:
    """
    Divides rewards by the running standard deviation of the discounted return, as ``VecNormalize`` does.

    That wrapper clips the result, which can change the best policy. Here the divisor grows instead, so that the
    largest reward so far just reaches the limit. All fields are plain data, which a model saves as JSON.

    :param count: The number of discounted returns so far, one for each step of each env.
    :param total: Their sum.
    :param squares: The sum of their squares.
    :param largest_reward: The largest size of a reward so far.
    :param returns: Each env's discounted return since the start of its episode.
    :param divisor: What the latest step's rewards were divided by.
    """

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    largest_reward: float = 0.0
    returns: list[float] = field(default_factory=list)
    divisor: float = 1.0

    def scale_steps(self, rewards: np.ndarray, episode_starts: np.ndarray, gamma: float) -> np.ndarray:
        """Count new ``(n_steps, n_envs)`` rewards. Return each step's, scaled by the statistics up to that step."""
        n_steps, n_envs = rewards.shape
        returns = rewards.astype(np.float64)
        previous = np.array(self.returns) if len(self.returns) == n_envs else np.zeros(n_envs)
        for current, decay in zip(returns, gamma * ~episode_starts, strict=True):
            current += decay * previous
            previous = current

        counts = self.count + n_envs * np.arange(1, n_steps + 1)
        totals = self.total + returns.sum(axis=1).cumsum()
        squares = self.squares + (returns * returns).sum(axis=1).cumsum()
        largest = np.maximum(np.maximum.accumulate(np.abs(rewards).max(axis=1), dtype=np.float64), self.largest_reward)
        deviations = np.sqrt(np.maximum(squares / counts - (totals / counts) ** 2, 0))
        divisors = np.where(largest > 0, np.maximum(deviations, largest / LIMIT), 1.0)

        self.count, self.total, self.squares = counts.item(-1), totals.item(-1), squares.item(-1)
        self.largest_reward, self.returns, self.divisor = largest.item(-1), previous.tolist(), divisors.item(-1)
        return (rewards / divisors[:, None]).astype(np.float32)

    def allow_for(self, largest_reward: float) -> None:
        """Keep rewards that were not counted, such as those of a loaded replay buffer, within the limit too."""
        self.largest_reward = max(self.largest_reward, largest_reward)
        self.divisor = max(self.divisor, largest_reward / LIMIT)

    def scale(self, rewards: np.ndarray) -> np.ndarray:
        """Return rewards on the present scale, without counting them."""
        return (rewards / np.float64(self.divisor)).astype(np.float32)
