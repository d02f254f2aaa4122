"""Breeding and selection (Such et al. 2017, algorithm 1), with no knowledge of networks or envs."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from sb3_extra.deep_ga._elite import Contestant, contest
from sb3_extra.deep_ga._genome import Genome, Individual, founder, mutation
from sb3_extra.deep_ga._novelty import blend, extend_archive, novelty
from sb3_extra.deep_ga._recombination import mirrored_children, recombine
from sb3_extra.deep_ga._stage import Stage


@dataclass(frozen=True)
class Selection:
    """The arguments of ``DeepGA`` that say who plays and who breeds."""

    population_size: int
    n_parents: int
    n_elite_candidates: int = 2
    n_elite_episodes: int = 1
    n_eval_episodes: int = 1
    n_record_episodes: int = 0
    recombination: bool = False
    rerank_parents: bool = False
    common_env_seeds: bool = False
    alive_bonus_offset: float = 0.0
    novelty_weight: float = 0.0
    n_neighbors: int = 25
    archive_probability: float = 0.01


def best_first(scores: np.ndarray) -> list[int]:
    """Return the indices by score. Of equals, the earlier stays ahead."""
    return np.argsort(-scores, kind="stable").tolist()


@dataclass(frozen=True)
class Population:
    """
    What one generation hands to the next.

    :param elite: The best so far, with its record, which is empty if it has none under the present conditions.
    :param others: The other parents.
    :param is_founded: False until there is something to breed from.
    :param is_incumbent: Whether the elite is known to be good. If not, it plays as one of the children.
    :param challenger: One that leads the elite, on fewer episodes so far.
    :param centre: What recombination breeds from; with None, the elite.
    :param episode_limit: Where the records' episodes were cut short.
    :param is_masked: Whether they were played with action masks.
    :param archive: Novelty search's past behaviours.
    """

    elite: Contestant
    others: tuple[Genome, ...] = ()
    is_founded: bool = True
    is_incumbent: bool = True
    challenger: Contestant | None = None
    centre: Genome | None = None
    episode_limit: float = math.inf
    is_masked: bool = False
    archive: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), compare=False)

    @property
    def parents(self) -> tuple[Genome, ...]:
        return self.elite.genome, *self.others

    @property
    def genomes(self) -> tuple[Genome, ...]:
        """All whose weights are needed again."""
        return tuple(dict.fromkeys([*self.parents, *(each.genome for each in self._holders())]))

    def _holders(self) -> list[Contestant]:
        return [self.elite] if self.challenger is None else [self.elite, self.challenger]

    def without_records(self) -> "Population":
        """For when the conditions that gave them may have changed."""
        return replace(self, elite=Contestant(self.elite.genome), challenger=None)

    def under_limit(self, episode_limit: float) -> "Population":
        """Keep the records only if this limit would have given them too."""
        longest = max((score.length for each in self._holders() for score in each.record), default=0)
        still_count = episode_limit == self.episode_limit or longest < min(episode_limit, self.episode_limit)
        return replace(self if still_count else self.without_records(), episode_limit=episode_limit)

    def under_masking(self, is_masked: bool) -> "Population":
        return self if is_masked == self.is_masked else replace(self.without_records(), is_masked=is_masked)

    def ask(self, how: Selection, std: float, rng: np.random.Generator) -> Stage:
        """Return the next children, with their episodes' seeds."""
        size, parents = how.population_size, self.parents[: how.n_parents] if self.is_founded else ()
        seeds = rng.integers(2**63, size=size // 2 if how.recombination else size).tolist()
        if how.recombination:
            children = mirrored_children(self.centre or self.elite.genome, seeds, std)
        elif parents:
            picks = rng.integers(len(parents), size=size)
            children = [Individual(parents[pick], mutation(seed, std)) for pick, seed in zip(picks, seeds, strict=True)]
        else:
            children = [Individual(founder(seed)) for seed in seeds]
        if not self._elite_is_apart(how):
            children[0] = Individual(self.elite.genome)
        group = size if how.common_env_seeds else 2 if how.recombination else 1
        return Stage.draw(children, how.n_eval_episodes, group, rng)

    def _elite_is_apart(self, how: Selection) -> bool:
        return self.is_incumbent or how.recombination

    def ask_candidates(self, how: Selection, children: Stage, rng: np.random.Generator) -> Stage:
        """Return who plays again for the elite's place: the elite, its challenger, the centre and the best children."""
        first = [each.genome for each in self._holders()] if self._elite_is_apart(how) else []
        centre = [self._next_centre(how, children)] if how.recombination else []
        if how.n_elite_episodes:
            best = [children.players[index] for index in best_first(children.fitness(how.alive_bonus_offset))]
            players = [*map(Individual, first + centre), *best][: how.n_elite_candidates]
        else:
            # Nobody plays twice, so these are the ones that have no score.
            players = list(map(Individual, ([] if self.elite.record else first) + centre))
        group = max(len(players), 1) if how.common_env_seeds else 1
        return Stage.draw(players, how.n_elite_episodes or how.n_eval_episodes, group, rng)

    def tell(
        self, how: Selection, children: Stage, candidates: Stage, rng: np.random.Generator
    ) -> tuple["Population", dict[str, float]]:
        """Return the next population, and what to log."""
        returns, archive = children.fitness(), self.archive
        ranking, log = self._rank(how, children)
        log.update(mean_return=returns.mean(), max_return=returns.max())
        if how.novelty_weight:
            archive = extend_archive(archive, children.behaviors(archive), how.archive_probability, rng)
            log["archive_size"] = len(archive)
        if self.is_incumbent and how.n_elite_episodes:
            # These episodes had no part in choosing that elite, so this mean is free of the winner's luck.
            log["elite_fresh_return"] = candidates.contestant(0).fitness()

        first, *rivals = contestants = self._contestants(how, children, candidates)
        elite, leaders = contest(first, rivals, how.alive_bonus_offset, on_evidence=how.n_record_episodes > 0)
        log["elite_return"] = elite.fitness()
        # A challenger keeps its place while it leads. Else a luckier newcomer would always take it before it is proven.
        staying = [each for each in leaders if self.challenger is not None and each.genome == self.challenger.genome]
        challenger = next(iter(staying + leaders), None)

        centre = self._next_centre(how, children) if how.recombination else None
        if centre is not None:
            breeders = [centre]
        elif how.rerank_parents:
            fitness = np.array([each.fitness(how.alive_bonus_offset) for each in contestants])
            breeders = [contestants[index].genome for index in best_first(fitness)]
        else:
            breeders = [children.players[index].genome for index in ranking[: how.n_parents]]
        others = tuple(each for each in breeders if each != elite.genome)
        others = others if how.recombination else others[: max(how.n_parents - 1, 0)]
        return Population(
            elite, others, True, True, challenger, centre, self.episode_limit, self.is_masked, archive
        ), log

    def _rank(self, how: Selection, children: Stage) -> tuple[list[int], dict[str, float]]:
        """Return the children's indices, the best to breed from first, and what to log."""
        fitness = children.fitness(how.alive_bonus_offset)
        if not how.novelty_weight:
            return best_first(fitness), {}
        novelties = novelty(children.behaviors(self.archive), self.archive, how.n_neighbors)
        return best_first(blend(fitness, novelties, how.novelty_weight)), {"mean_novelty": novelties.mean()}

    def _next_centre(self, how: Selection, children: Stage) -> Genome:
        ranking, _ = self._rank(how, children)
        return recombine([children.players[index] for index in ranking[: how.n_parents]])

    def _contestants(self, how: Selection, children: Stage, candidates: Stage) -> list[Contestant]:
        """Return all who may become the elite, with their records. An incumbent is first, and so wins ties."""
        played = [candidates.contestant(index) for index in range(len(candidates.players))]
        if how.n_elite_episodes:
            earlier = dict(self._holders())
            return [each.after(earlier.get(each.genome, ()), how.n_record_episodes) for each in played]
        best_child = children.contestant(int(children.fitness(how.alive_bonus_offset).argmax()))
        return [each for each in (self.elite, *played, best_child) if each.record]
