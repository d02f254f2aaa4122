"""Breeding and selection (Such et al. 2017, algorithm 1), with no knowledge of networks or envs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sb3_extra.deep_ga._genome import Genome, founder, mutate
from sb3_extra.deep_ga._novelty import blend, extend_archive, novelty
from sb3_extra.deep_ga._stage import Stage


@dataclass(frozen=True)
class Selection:
    """The arguments of ``DeepGA`` that say who breeds."""

    population_size: int
    n_parents: int
    n_elite_candidates: int
    rerank_parents: bool = False
    novelty_weight: float = 0.0
    n_neighbors: int = 25
    archive_probability: float = 0.01


def best_first(genomes: Sequence[Genome], scores: np.ndarray) -> list[Genome]:
    """Sort by score. Of equals, the earlier stays ahead."""
    return [genomes[index] for index in np.argsort(-scores, kind="stable")]


@dataclass(frozen=True)
class Population:
    """
    What one generation hands to the next.

    :param parents: The elite, then the other parents.
    :param elite_return: The score that made it the elite, or None if it has yet to play.
    :param is_founded: False until there is something to breed from.
    :param archive: Novelty search's past behaviours.
    """

    parents: tuple[Genome, ...]
    elite_return: float | None = None
    is_founded: bool = True
    archive: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), compare=False)

    @property
    def elite(self) -> Genome:
        return self.parents[0]

    def ask(self, how: Selection, std: float, rng: np.random.Generator) -> list[Genome]:
        """Return the next children. An elite that has yet to play takes the first one's place."""
        seeds = rng.integers(2**63, size=how.population_size).tolist()
        parents = self.parents[: how.n_parents] if self.is_founded else ()
        if parents:
            picks = rng.integers(len(parents), size=len(seeds))
            children = [mutate(parents[pick], seed, std) for pick, seed in zip(picks, seeds, strict=True)]
        else:
            children = [founder(seed) for seed in seeds]
        return children if self.elite_return is not None else [self.elite, *children[1:]]

    def candidates(self, how: Selection, children: Stage) -> list[Genome]:
        """Return who may become the elite: the present one, which therefore wins ties, and the best children."""
        incumbent = [] if self.elite_return is None else [self.elite]
        return [*incumbent, *best_first(children.genomes, children.returns())][: how.n_elite_candidates]

    def tell(
        self, how: Selection, children: Stage, candidates: Stage | None, rng: np.random.Generator
    ) -> tuple["Population", dict[str, float]]:
        """Return the next population, and what to log. With no ``candidates``, the elite keeps its old score."""
        archive, scores = self.archive, children.returns()
        log = {"mean_return": scores.mean(), "max_return": scores.max()}
        if how.novelty_weight:
            behaviors = children.behaviors(archive)
            novelties = novelty(behaviors, archive, how.n_neighbors)
            scores = blend(scores, novelties, how.novelty_weight)
            archive = extend_archive(archive, behaviors, how.archive_probability, rng)
            log.update(mean_novelty=novelties.mean(), archive_size=len(archive))
        rivals, returns = (candidates or children).genomes, (candidates or children).returns()
        if self.elite_return is not None and candidates is None:
            rivals, returns = [self.elite, *rivals], np.append(self.elite_return, returns)
        elif self.elite_return is not None:
            # These episodes had no part in choosing that elite, so this mean is free of the winner's luck.
            log["elite_fresh_return"] = returns[0]
        ranking = best_first(rivals, returns) if how.rerank_parents else best_first(children.genomes, scores)
        parents = tuple(dict.fromkeys([rivals[int(returns.argmax())], *ranking]))[: max(how.n_parents, 1)]
        log["elite_return"] = best = float(returns.max())
        return replace(self, parents=parents, elite_return=best, is_founded=True, archive=archive), log
