"""Breeding and selection (Such et al. 2017, algorithm 1), with no knowledge of networks or envs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sb3_extra.deep_ga._genome import Genome, founder, mutate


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
    """

    parents: tuple[Genome, ...]
    elite_return: float | None = None
    is_founded: bool = True

    @property
    def elite(self) -> Genome:
        return self.parents[0]

    def ask(self, size: int, n_parents: int, std: float, rng: np.random.Generator) -> list[Genome]:
        """Return the next children. An elite that has yet to play takes the first one's place."""
        seeds = rng.integers(2**63, size=size).tolist()
        parents = self.parents[:n_parents] if self.is_founded else ()
        if parents:
            picks = rng.integers(len(parents), size=size)
            children = [mutate(parents[pick], seed, std) for pick, seed in zip(picks, seeds, strict=True)]
        else:
            children = [founder(seed) for seed in seeds]
        return children if self.elite_return is not None else [self.elite, *children[1:]]

    def candidates(self, children: Sequence[Genome], returns: np.ndarray, count: int) -> list[Genome]:
        """Return who may become the elite: the present one, which therefore wins ties, and the best children."""
        incumbent = [] if self.elite_return is None else [self.elite]
        return [*incumbent, *best_first(children, returns)][:count]

    def tell(
        self, ranking: Sequence[Genome], candidates: Sequence[Genome], returns: np.ndarray, n_parents: int
    ) -> "Population":
        """
        Return the next population.

        :param ranking: Who may become a parent, best first.
        :param candidates: Who may become the elite.
        :param returns: The candidates' mean returns.
        :param n_parents: How many parents to keep, the elite among them. The elite is kept even with 0.
        """
        best = int(np.argmax(returns))
        parents = tuple(dict.fromkeys([candidates[best], *ranking]))[: max(n_parents, 1)]
        return replace(self, parents=parents, elite_return=float(returns[best]), is_founded=True)

    def tell_without_replay(
        self, ranking: Sequence[Genome], children: Sequence[Genome], returns: np.ndarray, n_parents: int
    ) -> "Population":
        """As ``tell``, with every child a candidate, against the score that the elite got when it was chosen."""
        if self.elite_return is None:
            return self.tell(ranking, children, returns, n_parents)
        return self.tell(ranking, [self.elite, *children], np.append(self.elite_return, returns), n_parents)
