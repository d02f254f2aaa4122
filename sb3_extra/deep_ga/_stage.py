"""One generation's episodes. It outlives a ``learn`` that ends in the middle of it, so that the next can go on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sb3_extra.deep_ga._evaluator import Job, Outcome, Rules
from sb3_extra.deep_ga._genome import Genome
from sb3_extra.vec_env._normalizers import ObservationMoments, merge


@dataclass
class Stage:
    """
    Some genomes' episodes.

    :param genomes: Who plays.
    :param env_seeds: One row per genome, and one column per episode.
    :param outcomes: The episodes played so far, by their flat index in ``env_seeds``.
    """

    genomes: Sequence[Genome]
    env_seeds: np.ndarray
    outcomes: dict[int, Outcome] = field(default_factory=dict)

    @classmethod
    def draw(cls, genomes: Sequence[Genome], n_episodes: int, common: bool, rng: np.random.Generator) -> "Stage":
        """With ``common``, every genome meets the same env seeds."""
        seeds = rng.integers(2**31, size=(1 if common else len(genomes), n_episodes))
        return cls(genomes, np.broadcast_to(seeds, (len(genomes), n_episodes)))

    def unplayed(self) -> dict[int, Job]:
        jobs = (
            Job(genome, seed) for genome, row in zip(self.genomes, self.env_seeds.tolist(), strict=True) for seed in row
        )
        return {key: job for key, job in enumerate(jobs) if key not in self.outcomes}

    def _in_order(self) -> list[Outcome]:
        return [self.outcomes[key] for key in range(self.env_seeds.size)]

    def returns(self) -> np.ndarray:
        """Return each genome's mean return."""
        return np.reshape([each.total_reward for each in self._in_order()], self.env_seeds.shape).mean(axis=1)

    def behaviors(self, archive: np.ndarray) -> np.ndarray:
        """Return each genome's mean behaviour, which must be of a size with those in ``archive``."""
        rows = [each.behavior for each in self._in_order() if each.behavior is not None]
        sizes = {len(row) for row in [*rows, *archive[:1]]}
        if len(sizes) > 1:
            raise ValueError(
                f"behaviours of sizes {sorted(sizes)} cannot be compared: "
                "behavior_fn must always return as many numbers, and as many as the archive's entries have"
            )
        return np.reshape(rows, (*self.env_seeds.shape, -1)).mean(axis=1)

    def statistics(self) -> ObservationMoments:
        return merge(each.statistics for each in self._in_order())


@dataclass
class Generation:
    """
    A generation under way.

    :param rules: How its episodes are played.
    :param mutation_std: The σ that made its children.
    :param statistics: The observation statistics under which all its episodes are played.
    :param children: The children's episodes.
    :param candidates: The new episodes of those who may become the elite, once they are known.
    """

    rules: Rules
    mutation_std: float
    statistics: ObservationMoments
    children: Stage
    candidates: Stage | None = None
