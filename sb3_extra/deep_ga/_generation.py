"""One generation. It outlives a ``learn`` that ends in the middle of it, so that the next can go on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_extra.deep_ga._evaluator import Rules
from sb3_extra.deep_ga._population import Population, Selection
from sb3_extra.deep_ga._stage import Stage
from sb3_extra.vec_env._normalizers import ObservationMoments


class Terms(NamedTuple):
    """The model's settings, as given. If they change between two calls of ``learn``, the generation starts again."""

    rules: Rules
    selection: Selection
    max_episode_steps: Any


@dataclass
class Generation:
    """
    :param terms: How it is bred and played.
    :param population: What it is bred from.
    :param mutation_std: The σ that made its children.
    :param statistics: The observation statistics under which all its episodes are played.
    :param children: The children's episodes.
    :param candidates: The new episodes of those who may become the elite, once they are known.
    """

    terms: Terms
    population: Population
    mutation_std: float
    statistics: ObservationMoments
    children: Stage
    candidates: Stage | None = None

    def stages(self, rng: np.random.Generator) -> Iterator[Stage]:
        """Yield the children, and once they have played, the candidates."""
        yield self.children
        if self.candidates is None:
            self.candidates = self.population.ask_candidates(self.terms.selection, self.children, rng)
        yield self.candidates
