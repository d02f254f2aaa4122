"""``VecNormalize`` with statistics that stand still for a generation, and the counting of new ones beside it."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

#: By the key of a Dict observation, or under ``WHOLE``. Empty where nothing is normalised.
ObservationMoments: TypeAlias = dict[str, RunningMeanStd]

WHOLE = ""


def _by_key(values: Any) -> dict[str, Any]:
    return values if isinstance(values, dict) else {WHOLE: values}


def _running(mean: Any, var: Any, count: float) -> RunningMeanStd:
    running = RunningMeanStd()
    running.mean, running.var, running.count = np.array(mean, np.float64), np.array(var, np.float64), count
    return running


def statistics_of(normalizer: VecNormalize | None) -> ObservationMoments:
    """Return the normaliser's own objects, not copies."""
    return _by_key(normalizer.obs_rms) if normalizer is not None and normalizer.norm_obs else {}


def merge(parts: Iterable[ObservationMoments]) -> ObservationMoments:
    """Return the statistics of all the parts' observations together. Rounding depends on the order."""
    total: ObservationMoments = {}
    for part in parts:
        for key, running in part.items():
            if key in total:
                total[key].combine(running)
            else:
                total[key] = running.copy()
    return total


def to_plain(statistics: ObservationMoments) -> dict[str, list[Any]]:
    return {key: [each.mean.tolist(), each.var.tolist(), float(each.count)] for key, each in statistics.items()}


def from_plain(plain: dict[str, list[Any]]) -> ObservationMoments:
    return {key: _running(*moments) for key, moments in plain.items()}


def frozen_settings(normalizer: VecNormalize | None, statistics: ObservationMoments) -> dict[str, Any]:
    """Return attributes under which any ``VecNormalize`` acts as this one would with ``statistics``, on raw rewards."""
    if normalizer is None:
        return {}
    settings = {name: getattr(normalizer, name) for name in ("norm_obs", "norm_obs_keys", "clip_obs", "epsilon")}
    if statistics:
        settings["obs_rms"] = statistics.get(WHOLE, statistics)
    return {**settings, "training": False, "norm_reward": False}


class SlotMoments:
    """
    The moments of each slot's observations, kept apart so that totals do not depend on who played beside whom.

    :param observations: The first raw batch.
    :param keys: Which of its parts to count.
    """

    def __init__(self, observations: Any, keys: Iterable[str]) -> None:
        parts = _by_key(observations)
        # Sums are taken about an episode's first observation: about zero, a large offset would swamp the variance.
        self._sums = {
            key: (parts[key].astype(np.float64), np.zeros(parts[key].shape), np.zeros(parts[key].shape)) for key in keys
        }

    def add(self, observations: Any) -> None:
        parts = _by_key(observations)
        for key, (origins, sums, squares) in self._sums.items():
            offsets = parts[key] - origins
            sums += offsets
            offsets *= offsets
            squares += offsets

    def take(self, slot: int, count: int, observations: Any) -> ObservationMoments:
        """Return the statistics of a slot's ``count`` observations, and start again from its row of the batch."""
        statistics = {}
        for key, (origins, sums, squares) in self._sums.items():
            offset = sums[slot] / count
            statistics[key] = _running(origins[slot] + offset, np.maximum(squares[slot] / count - offset**2, 0), count)
            origins[slot], sums[slot], squares[slot] = _by_key(observations)[key][slot], 0, 0
        return statistics
