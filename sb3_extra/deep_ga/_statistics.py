"""
Observation statistics that stand still for a generation, while new ones are counted beside them.

All children of a generation must see the same inputs, or their returns could not be compared. That holds for the
policy's own normaliser and for the env's ``VecNormalize`` alike, so one dict has the statistics of both.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.data.normalization import Scaling, joined_rows, observation_scale
from sb3_extra.data.observations import by_key
from sb3_extra.networks.normalizer import ObservationNormalizer
from sb3_extra.vec_env._vec_normalize import ObservationMoments, frozen_settings, running_moments, statistics_of

#: The key of the policy's statistics. The others are those of the ``VecNormalize``.
POLICY = "the policy's normaliser"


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


@dataclass(frozen=True)
class FrozenNormalization:
    """
    How a generation's observations are normalised, here and in the workers.

    :param vec_normalize: The attributes that freeze the env's ``VecNormalize``, if it has one.
    :param scaling: What stands in for the policy's normaliser, if it has one.
    :param counted: The keys of the statistics to gather.
    """

    vec_normalize: dict[str, Any]
    scaling: Scaling | None = None
    counted: tuple[Any, ...] = ()

    def counted_parts(self, observations: Any, wrapper: VecNormalize | None) -> dict[Any, np.ndarray]:
        """Return what each counted normaliser has been given, when the env shows ``observations``."""
        parts = {} if wrapper is None else by_key(wrapper.old_obs)
        if self.scaling is not None:
            parts = {**parts, POLICY: joined_rows(observations, self.scaling.shapes)}
        return {key: parts[key] for key in self.counted}


@dataclass(frozen=True)
class Normalizers:
    """
    A model's normalisers, which hold the statistics that the elite was scored under.

    :param wrapper: The env's.
    :param module: The policy's.
    :param module_learns: Whether the policy's takes new statistics.
    """

    wrapper: VecNormalize | None
    module: ObservationNormalizer | None
    module_learns: bool

    def counted_keys(self) -> tuple[Any, ...]:
        wrapper_learns = self.wrapper is not None and self.wrapper.training
        return *(statistics_of(self.wrapper) if wrapper_learns else ()), *([POLICY] if self.module_learns else ())

    def statistics_with(self, new: ObservationMoments) -> ObservationMoments:
        """Return a copy of the present statistics, with ``new`` added to those that learn."""
        present = dict(statistics_of(self.wrapper))
        if self.module is not None and self.module_learns and int(self.module.count) > 0:
            count, mean, std = self.module.moments()
            present[POLICY] = running_moments(mean, np.square(std, dtype=np.float64), count)
        return merge([present, {key: each for key, each in new.items() if key in self.counted_keys()}])

    def frozen_at(self, statistics: ObservationMoments) -> FrozenNormalization:
        return FrozenNormalization(
            frozen_settings(self.wrapper, statistics), self._scaling_at(statistics), self.counted_keys()
        )

    def _scaling_at(self, statistics: ObservationMoments) -> Scaling | None:
        if self.module is None:
            return None
        if POLICY not in statistics:
            present = self.module.scaling()
            return Scaling(present.shapes, present.center.copy(), present.scale.copy())
        _, mean, std = _module_moments(statistics)
        center = mean.astype(np.float32)
        return Scaling(self.module.shapes, center, observation_scale(center, std))

    def take(self, statistics: ObservationMoments) -> None:
        """Normalise by ``statistics`` from now on, as far as they go."""
        for key, running in statistics_of(self.wrapper).items():
            vars(running).update(vars(statistics.get(key, running)))
        if self.module is not None and POLICY in statistics:
            self.module.set_moments(*_module_moments(statistics))
            self.module.use_statistics()


def _module_moments(statistics: ObservationMoments) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the policy's statistics, as its normaliser takes them."""
    running = statistics[POLICY]
    return round(running.count), running.mean, np.sqrt(running.var).astype(np.float32)


class EpisodeMoments:
    """
    The moments of each env's present episode, kept apart so that totals do not depend on who played beside whom.

    :param parts: The first observations to count, by key.
    """

    def __init__(self, parts: dict[Any, np.ndarray]) -> None:
        # Sums are taken about an episode's first observation: about zero, a large offset would swamp the variance.
        self._sums = {key: (each.astype(np.float64), *np.zeros((2, *each.shape))) for key, each in parts.items()}

    def add(self, parts: dict[Any, np.ndarray]) -> None:
        for key, (origins, sums, squares) in self._sums.items():
            offsets = parts[key] - origins
            sums += offsets
            offsets *= offsets
            squares += offsets

    def take(self, env: int, count: int, parts: dict[Any, np.ndarray]) -> ObservationMoments:
        """Return the statistics of an env's ``count`` observations, and start again from its row of ``parts``."""
        statistics = {}
        for key, (origins, sums, squares) in self._sums.items():
            offset = sums[env] / count
            variance = np.maximum(squares[env] / count - offset**2, 0)
            statistics[key] = running_moments(origins[env] + offset, variance, count)
            origins[env], sums[env], squares[env] = parts[key][env], 0, 0
        return statistics
