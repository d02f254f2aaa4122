"""Some individuals' episodes, played or still to play."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sb3_extra.deep_ga._elite import Contestant, Score
from sb3_extra.deep_ga._genome import Individual
from sb3_extra.deep_ga._statistics import merge
from sb3_extra.vec_env._vec_normalize import ObservationMoments


class Episode(NamedTuple):
    """One episode to play."""

    player: Individual
    env_seed: int


@dataclass(frozen=True)
class EpisodeResult:
    """What an episode gave: its raw return, its behaviour if one is wanted, and its observations' statistics."""

    score: Score
    behavior: np.ndarray | None = None
    statistics: ObservationMoments = field(default_factory=dict)


@dataclass
class Progress:
    """
    How far some jobs have got. It outlives a ``learn`` that ends in the middle of them.

    :param results: Those of the finished episodes, by their jobs' keys.
    :param under_way: What the evaluator needs in order to go on with the episodes that it had begun.
    """

    results: dict[int, EpisodeResult] = field(default_factory=dict)
    under_way: Any = None

    def __getstate__(self) -> dict[str, Any]:
        # Episodes under way belong to a live env, so a copy of the model starts them again.
        return {**vars(self), "under_way": None}


class Stage:
    """
    :param players: Who plays.
    :param env_seeds: One row per player, and one column per episode. A job's key is its flat index here.
    """

    def __init__(self, players: Sequence[Individual], env_seeds: np.ndarray) -> None:
        self.players, self.env_seeds = players, env_seeds
        self.progress = Progress()
        self._statistics: ObservationMoments = {}
        self._n_merged = 0

    @classmethod
    def draw(cls, players: Sequence[Individual], n_episodes: int, group: int, rng: np.random.Generator) -> "Stage":
        """Each ``group`` of consecutive players meets the same env seeds."""
        return cls(players, rng.integers(2**31, size=(len(players) // group, n_episodes)).repeat(group, axis=0))

    def unplayed(self) -> dict[int, Episode]:
        rows = zip(self.players, self.env_seeds.tolist(), strict=True)
        jobs = (Episode(player, seed) for player, seeds in rows for seed in seeds)
        return {key: job for key, job in enumerate(jobs) if key not in self.progress.results}

    def _in_order(self) -> list[EpisodeResult]:
        return [self.progress.results[key] for key in range(self.env_seeds.size)]

    def fitness(self, alive_bonus_offset: float = 0.0) -> np.ndarray:
        """Return each player's mean return, with the offset added to each step's reward."""
        totals, lengths = np.array([each.score for each in self._in_order()], dtype=np.float64).T
        return (totals + alive_bonus_offset * lengths).reshape(self.env_seeds.shape).mean(axis=1)

    def contestant(self, index: int) -> Contestant:
        count = self.env_seeds.shape[1]
        record = (self.progress.results[key].score for key in range(index * count, (index + 1) * count))
        return Contestant(self.players[index].genome, tuple(record))

    def behaviors(self, archive: np.ndarray) -> np.ndarray:
        """Return each player's mean behaviour, which must be of a size with those in ``archive``."""
        rows = [each.behavior for each in self._in_order() if each.behavior is not None]
        sizes = {len(row) for row in [*rows, *archive[:1]]}
        if len(sizes) > 1:
            raise ValueError(
                f"behaviours of sizes {sorted(sizes)} cannot be compared: "
                "behavior_fn must always return as many numbers, and as many as the archive's entries have"
            )
        return np.reshape(rows, (*self.env_seeds.shape, -1)).mean(axis=1)

    def gather_statistics(self) -> ObservationMoments:
        """
        Merge the episodes' statistics into one, as far as none is missing, and return that.

        In the jobs' order, so that rounding does not depend on who finished first. Call it as episodes end, so that
        memory does not hold statistics for each.
        """
        results = self.progress.results
        while (result := results.get(key := self._n_merged)) is not None:
            self._statistics, self._n_merged = merge([self._statistics, result.statistics]), key + 1
            results[key] = replace(result, statistics={})
        return self._statistics
