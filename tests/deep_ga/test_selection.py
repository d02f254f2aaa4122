"""Breeding, selection and novelty, without an env."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sb3_extra.deep_ga._elite import Contestant, Score
from sb3_extra.deep_ga._genome import Individual, founder
from sb3_extra.deep_ga._novelty import blend, extend_archive, novelty
from sb3_extra.deep_ga._population import Population, Selection, best_first
from sb3_extra.deep_ga._stage import EpisodeResult, Stage

A, B, C, D, E = map(founder, range(5))
RNG = np.random.default_rng(0)


def played(genomes, returns, lengths=1):
    """A stage with one return, or a row of them, for each genome."""
    stage = Stage([Individual(each) for each in genomes], np.zeros_like(returns, int).reshape(len(genomes), -1))
    scores = map(Score, np.ravel(returns), np.broadcast_to(lengths, np.shape(returns)).ravel())
    stage.progress.results.update(enumerate(map(EpisodeResult, scores)))
    return stage


NOBODY = Stage([], np.zeros((0, 1), int))


def scored(genome, *returns):
    return Contestant(genome, tuple(Score(each, 1) for each in returns))


def genomes(stage):
    return [each.genome for each in stage.players]


def points(least):
    return arrays(np.float64, st.tuples(st.integers(least, 8), st.just(2)), elements=st.integers(-3, 3))


def test_children_are_one_mutation_from_parents_drawn_uniformly():
    children = genomes(Population(scored(A, 1), (B, C, D)).ask(Selection(3000, 3), 0.5, np.random.default_rng(0)))
    assert len(set(children)) == 3000
    assert Counter(child[:-12] for child in children) == pytest.approx({A: 1000, B: 1000, C: 1000}, abs=100)


def test_random_search_draws_fresh_networks_and_keeps_its_best():
    population, how = Population(scored(A, 1)), Selection(5, 0, n_elite_episodes=0)
    children = genomes(population.ask(how, 0.5, RNG))
    assert {len(child) for child in children} == {len(A)}
    assert A not in children
    assert population.tell(how, played(children, [0] * 5), NOBODY, RNG)[0] == population


def test_an_elite_that_has_never_played_does_so_unmutated():
    first, *others = genomes(Population(scored(A), is_incumbent=False).ask(Selection(4, 2), 0.5, RNG))
    assert (first, [child[:-12] for child in others]) == (A, [A, A, A])
    unfounded = Population(scored(A), is_founded=False, is_incumbent=False)
    first, *others = genomes(unfounded.ask(Selection(4, 2), 0.5, RNG))
    assert (first, [child.startswith(A) for child in others]) == (A, [False] * 3)


def test_the_candidates_are_the_elite_and_the_best_children():
    how, children = Selection(4, 2, 3), played([B, C, D, E], [1.0, 4, 2, 3])
    assert genomes(Population(scored(A, -9)).ask_candidates(how, children, RNG)) == [A, C, E]
    assert genomes(Population(scored(B), is_incumbent=False).ask_candidates(how, children, RNG)) == [C, E, D]


@pytest.mark.parametrize(
    ("returns", "parents"), [([5, 4, 3], (A, B, C)), ([5, 5, 5], (A, B, C)), ([1, 2, 3], (C, B, D))]
)
def test_the_best_candidate_is_the_elite_and_a_parent_once(returns, parents):
    children = played([B, C, D, E], [4, 3, 2, 1])
    population, _ = Population(scored(A, 99)).tell(Selection(4, 3, 3), children, played([A, B, C], returns), RNG)
    assert (population.parents, population.elite.fitness()) == (parents, max(returns))


@pytest.mark.parametrize(("old", "parents", "score"), [([9], (A, C), 9), ([2], (C, B), 3), ([], (C, B), 3)])
def test_without_replay_the_elite_keeps_its_old_score(old, parents, score):
    population = Population(scored(A, *old), is_incumbent=bool(old))
    population, _ = population.tell(Selection(2, 2, n_elite_episodes=0), played([B, C], [1, 3]), NOBODY, RNG)
    assert (population.parents, population.elite.fitness()) == (parents, score)


def test_a_challenger_needs_a_record_as_long_as_the_elites_and_loses_its_place_when_it_falls_behind():
    how, population = Selection(2, 1, 3, n_elite_episodes=1, n_record_episodes=3), Population(scored(A, 5, 5, 5))
    children = played([D, E], [0, 0])

    def generation(**returns):
        nonlocal population
        candidates = played([globals()[name] for name in returns], list(returns.values()))
        population, _ = population.tell(how, children, candidates, RNG)
        return population.elite, population.challenger

    assert generation(A=2, B=9, C=8) == (scored(A, 5, 5, 2), scored(B, 9))
    assert genomes(population.ask_candidates(how, children, RNG)) == [A, B, D]
    assert generation(A=5, B=-2, C=6) == (scored(A, 5, 2, 5), scored(C, 6))
    assert generation(A=5, C=6, D=99) == (scored(A, 2, 5, 5), scored(C, 6, 6))
    assert generation(A=5, C=6, E=7) == (scored(C, 6, 6, 6), scored(E, 7))


@pytest.mark.parametrize(
    ("old", "new", "counts"), [(9, 9, True), (9, 10, False), (9, 8, False), (20, 10, True), (np.inf, 5, False)]
)
def test_a_record_counts_under_another_limit_only_if_no_episode_meets_either(old, new, counts):
    population = Population(Contestant(A, (Score(1, 3), Score(1, 9))), episode_limit=old)
    assert bool(population.under_limit(new).elite.record) == counts


def test_a_challengers_record_is_forgotten_with_the_elites_and_its_episodes_count_against_a_new_limit():
    population = Population(scored(A, 1), challenger=Contestant(B, (Score(2, 9),)), episode_limit=9)
    for forgotten in (population.without_records(), population.under_limit(10), population.under_masking(True)):
        assert (forgotten.elite, forgotten.challenger) == (scored(A), None)


def test_the_offset_counts_in_every_choice():
    # By return the order is B, C, D, E. Less 1 a step it is the reverse.
    children, settings = played([B, C, D, E], [9, 8, 7, 6], [8, 6, 4, 2]), {"alive_bonus_offset": -1}
    population, how = Population(scored(A, 0)), Selection(4, 3, 3, **settings)
    assert genomes(population.ask_candidates(how, children, RNG)) == [A, E, D]

    candidates = played([A, E, D], [9, 8, 7], [8, 6, 4])
    assert population.tell(how, children, candidates, RNG)[0].parents == (D, E, C)
    reranking = Selection(4, 3, 3, rerank_parents=True, **settings)
    assert population.tell(reranking, children, candidates, RNG)[0].parents == (D, E, A)
    without_replay = Selection(4, 1, n_elite_episodes=0, **settings)
    assert population.tell(without_replay, children, NOBODY, RNG)[0].parents == (E,)


def test_novelty_of_points_on_a_line():
    assert novelty(np.array([[0.0], [1], [5]]), np.array([[7.0]]), 2).tolist() == [3, 2.5, 3]


@given(points(2), points(0), st.integers(1, 20))
def test_novelty_is_the_brute_force_mean(behaviors, archive, k):
    expected = []
    for index, point in enumerate(behaviors):
        others = [*np.delete(behaviors, index, axis=0), *archive]
        expected.append(np.mean(sorted(np.linalg.norm(point - other) for other in others)[:k]))
    np.testing.assert_allclose(novelty(behaviors, archive, k), expected)


@pytest.mark.parametrize(("weight", "order"), [(0, [A, B, C]), (0.6, [B, C, A]), (1, [C, B, A])])
def test_the_weight_moves_the_order_from_return_to_novelty(weight, order):
    returns, novelties = np.array([1e6, 5, 1]), np.array([0.001, 0.002, 0.003])
    if weight == 0.6:
        returns[1] = returns[0]
    assert [[A, B, C][index] for index in best_first(blend(returns, novelties, weight))] == order


def test_behaviours_join_the_archive_by_chance():
    archive = extend_archive(np.zeros((3, 1)), np.ones((5000, 1)), 0.1, np.random.default_rng(0))
    assert len(archive) - 3 == archive.sum() == pytest.approx(500, abs=70)
