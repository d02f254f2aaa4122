"""Our distributions against torch's, and their derivatives against autograd."""

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from torch import distributions as td

from sb3_extra.networks.distributions import BernoulliFamily, CategoricalFamily, GaussianFamily, MixedFamily
from sb3_extra.networks.mixed import MixedDistribution

# Each family, its number of parameters, and the same distribution in torch as a list of independent parts.
FAMILIES = {
    "categorical": (CategoricalFamily([4]), 4, lambda p: [td.Categorical(logits=p)]),
    "multi": (CategoricalFamily([2, 3]), 5, lambda p: [td.Categorical(logits=part) for part in p.split([2, 3], 1)]),
    "bernoulli": (BernoulliFamily(3), 3, lambda p: [td.Bernoulli(logits=column) for column in p.T]),
    "gaussian": (GaussianFamily(3), 6, lambda p: [td.Normal(p[:, i], p[:, 3 + i].exp()) for i in range(3)]),
    "mixed": (
        MixedFamily(CategoricalFamily([2, 3]), GaussianFamily(2)),
        9,
        lambda p: [
            *(td.Categorical(logits=part) for part in p[:, :5].split([2, 3], 1)),
            *(td.Normal(p[:, 5 + i], p[:, 7 + i].exp()) for i in range(2)),
        ],
    ),
}


def kl(old, new):
    return sum(map(td.kl_divergence, old, new))


def assert_matches(value, gradient, expected, parameters):
    np.testing.assert_allclose(value, expected.detach(), rtol=1e-5, atol=1e-6)
    expected_gradient = th.autograd.grad(expected.sum(), parameters, retain_graph=True)[0]
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
@given(seed=st.integers(0, 10**6), rows=st.integers(1, 6))
def test_values_and_derivatives_match_torch(name, seed, rows):
    family, size, in_torch = FAMILIES[name]
    rng = np.random.default_rng(seed)
    before, after, tangent = rng.normal(size=(3, rows, size))
    actions = family.sample(before, family.noise(rng, rows))
    old, new, parameters = family(before), family(after), th.tensor(after, requires_grad=True)
    parts = in_torch(parameters)

    log_prob = sum(part.log_prob(column) for part, column in zip(parts, th.tensor(actions).double().T, strict=True))
    assert_matches(new.log_prob(actions), new.score(actions), log_prob, parameters)
    assert_matches(new.entropy(actions), new.entropy_gradient(actions), sum(p.entropy() for p in parts), parameters)
    assert_matches(new.kl_from(old), new.kl_gradient(old), kl(in_torch(th.tensor(before)), parts), parameters)
    _, product = th.autograd.functional.hvp(
        lambda p: kl(in_torch(th.tensor(after)), in_torch(p)).sum(), parameters, th.tensor(tangent)
    )
    np.testing.assert_allclose(new.fisher_product(tangent), product, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(new[::-1].kl_from(old[::-1]), new.kl_from(old)[::-1])


@pytest.mark.parametrize("name", FAMILIES)
def test_samples_follow_the_distribution(name):
    # Only under the right distribution is the mean score zero, and the mean of -log p the entropy.
    family, size, _ = FAMILIES[name]
    rng, n = np.random.default_rng(0), 40_000
    parameters = np.tile(rng.uniform(-0.5, 1, size), (n, 1))
    actions, distribution = family.sample(parameters, family.noise(rng, n)), family(parameters)
    np.testing.assert_allclose(distribution.score(actions).mean(axis=0), 0, atol=0.03)
    assert -distribution.log_prob(actions).mean() == pytest.approx(distribution.entropy(actions)[0], abs=0.03)


def test_the_kl_runs_from_old_to_new_and_sums_over_dimensions():
    narrow, wide = np.array([[0.0, 0.0]]), np.array([[0.5, np.log(2)]])
    one, three = GaussianFamily(1), GaussianFamily(3)
    assert one(wide).kl_from(one(narrow)) == pytest.approx(0.3494, abs=1e-4)
    assert one(narrow).kl_from(one(wide)) == pytest.approx(0.9319, abs=1e-4)
    assert three(wide.repeat(3, 1)).kl_from(three(narrow.repeat(3, 1))) == pytest.approx(3 * 0.3494, abs=3e-4)


@pytest.mark.parametrize(("family", "expected"), [(CategoricalFamily([2]), 400), (BernoulliFamily(2), 400)])
def test_the_kl_of_saturated_logits_is_finite(family, expected):
    logits = np.float32([[200, -200]])
    assert family(-logits).kl_from(family(logits)) == pytest.approx(expected)


def test_a_squashed_gaussian_matches_sb3s():
    family, rng = GaussianFamily(2, squashed=True), np.random.default_rng(0)
    values = rng.normal(size=(5, 4)).astype(np.float32) / 2
    actions = family.sample(values, family.noise(rng, 5))
    parameters = th.tensor(values, requires_grad=True)
    expected = (
        SquashedDiagGaussianDistribution(2).proba_distribution(*parameters.split(2, 1)).log_prob(th.tensor(actions))
    )
    assert np.abs(actions).max() < 1
    np.testing.assert_allclose(family(values).log_prob(actions), expected.detach(), atol=1e-4)
    np.testing.assert_allclose(
        family(values).score(actions), th.autograd.grad(expected.sum(), parameters)[0], atol=1e-4
    )


@given(seed=st.integers(0, 10**6))
def test_the_policys_mixed_distribution_is_the_same_one(seed):
    family, rng = FAMILIES["mixed"][0], np.random.default_rng(seed)
    values = rng.normal(size=(4, 9)).astype(np.float32)
    values[:, 7:] = values[0, 7:]
    actions = family.sample(values, family.noise(rng, 4))
    theirs = MixedDistribution([2, 3], 2).proba_distribution(th.tensor(values[:, :7]), th.tensor(values[0, 7:]))
    np.testing.assert_allclose(family(values).log_prob(actions), theirs.log_prob(th.tensor(actions)), atol=1e-4)
    np.testing.assert_allclose(family(values).entropy(actions), theirs.entropy(), atol=1e-4)
    np.testing.assert_array_equal(family.mode(values), theirs.mode())
