"""Breeding, selection and novelty, without an env."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sb3_extra.deep_ga._evaluator import Outcome
from sb3_extra.deep_ga._genome import founder
from sb3_extra.deep_ga._novelty import blend, extend_archive, novelty
from sb3_extra.deep_ga._population import Population, Selection, best_first
from sb3_extra.deep_ga._stage import Stage

A, B, C, D, E = map(founder, range(5))


def played(genomes, returns):
    outcomes = {key: Outcome(each, None, {}) for key, each in enumerate(returns)}
    return Stage(genomes, np.zeros((len(genomes), 1), int), outcomes)


def points(least):
    return arrays(np.float64, st.tuples(st.integers(least, 8), st.just(2)), elements=st.integers(-3, 3))


def test_children_are_one_mutation_from_parents_drawn_uniformly():
    children = Population((A, B, C, D), 1.0).ask(Selection(3000, 3, 2), 0.5, np.random.default_rng(0))
    assert len(set(children)) == 3000
    assert Counter(child[:-12] for child in children) == pytest.approx({A: 1000, B: 1000, C: 1000}, abs=100)


def test_random_search_draws_fresh_networks_and_keeps_its_best():
    population = Population((A,), 1.0)
    children = population.ask(Selection(5, 0, 2), 0.5, np.random.default_rng(0))
    assert {len(child) for child in children} == {len(A)}
    assert A not in children
    assert population.tell(Selection(5, 0, 2), played(children, [0] * 5), None, None)[0] == population


def test_an_elite_without_a_score_plays_unmutated():
    rng = np.random.default_rng(0)
    first, *others = Population((A,)).ask(Selection(4, 2, 2), 0.5, rng)
    assert (first, [child[:-12] for child in others]) == (A, [A, A, A])
    first, *others = Population((A,), is_founded=False).ask(Selection(4, 2, 2), 0.5, rng)
    assert (first, [child.startswith(A) for child in others]) == (A, [False] * 3)


def test_the_candidates_are_the_elite_and_the_best_children():
    returns = np.array([1.0, 4, 2, 3])
    assert Population((A,), -9.0).candidates(Selection(4, 2, 3), played([B, C, D, E], returns)) == [A, C, E]
    assert Population((B,)).candidates(Selection(4, 2, 3), played([B, C, D, E], returns)) == [C, E, D]


@pytest.mark.parametrize(
    ("returns", "parents"), [([5, 4, 3], (A, B, C)), ([5, 5, 5], (A, B, C)), ([1, 2, 3], (C, B, D))]
)
def test_the_best_candidate_is_the_elite_and_a_parent_once(returns, parents):
    children = played([B, C, D, E], [4, 3, 2, 1])
    population, _ = Population((A,), 99.0).tell(Selection(4, 3, 3), children, played([A, B, C], returns), None)
    assert (population.parents, population.elite_return) == (parents, max(returns))


@pytest.mark.parametrize(("old", "parents", "score"), [(9.0, (A, C), 9), (2.0, (C, B), 3), (None, (C, B), 3)])
def test_without_replay_the_elite_keeps_its_old_score(old, parents, score):
    population, _ = Population((A,), old).tell(Selection(2, 2, 2), played([B, C], [1, 3]), None, None)
    assert (population.parents, population.elite_return) == (parents, score)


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
    assert best_first([A, B, C], blend(returns, novelties, weight)) == order


def test_behaviours_join_the_archive_by_chance():
    archive = extend_archive(np.zeros((3, 1)), np.ones((5000, 1)), 0.1, np.random.default_rng(0))
    assert len(archive) - 3 == archive.sum() == pytest.approx(500, abs=70)
