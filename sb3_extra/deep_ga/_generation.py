"""One generation. It outlives a ``learn`` that ends in the middle of it, so that the next can go on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_extra.deep_ga._evaluator import PlaySettings
from sb3_extra.deep_ga._lineage import Lineage
from sb3_extra.deep_ga._population import Population, Selection
from sb3_extra.deep_ga._stage import Stage
from sb3_extra.deep_ga._statistics import FrozenNormalization, merge
from sb3_extra.vec_env._vec_normalize import ObservationMoments


class GenerationSettings(NamedTuple):
    """The model's settings, as given. If they change between two calls of ``learn``, the generation starts again."""

    play: PlaySettings
    selection: Selection
    max_episode_steps: Any


@dataclass
class Generation:
    """
    :param settings: How it is bred and played.
    :param population: What it is bred from.
    :param mutation_std: The σ that made its children.
    :param statistics: The observation statistics under which all its episodes are played.
    :param normalization: The same, in the form that an evaluator takes.
    :param children: The children's episodes.
    :param candidates: The new episodes of those who may become the elite, once they are known.
    """

    settings: GenerationSettings
    population: Population
    mutation_std: float
    statistics: ObservationMoments
    normalization: FrozenNormalization
    children: Stage
    candidates: Stage | None = None

    def stages(self, rng: np.random.Generator) -> Iterator[Stage]:
        """Yield the children, and once they have played, the candidates."""
        yield self.children
        if self.candidates is None:
            self.candidates = self.population.ask_candidates(self.settings.selection, self.children, rng)
        yield self.candidates

    def select(self, old: Lineage, rng: np.random.Generator) -> tuple[Lineage, ObservationMoments, dict[str, float]]:
        """Once all have played, return the next lineage, the statistics that its elite needs anew, and what to log."""
        children, candidates = self.stages(rng)
        population, log = old.population.tell(self.settings.selection, children, candidates, rng)
        statistics, seen = self.statistics, [children.gather_statistics(), candidates.gather_statistics()]
        if population.elite is old.population.elite:
            # The elite did not play under the new statistics, so it keeps those that gave its score.
            statistics, seen = {}, [old.new_statistics, *seen]
        log["mutation_std"] = self.mutation_std
        if population.episode_limit < math.inf:
            log["max_episode_steps"] = population.episode_limit
        return old.succeeded_by(population, merge(seen)), statistics, log
