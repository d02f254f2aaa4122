import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import norm

from sb3_extra.acer._equations import (
    discrete_direction,
    discrete_kl_gradient,
    probabilities,
    project,
    sampled_direction,
    through_softmax,
)
from sb3_extra.networks.distributions import Categorical, Gaussian

PI = np.array([[0.7, 0.2, 0.1]])


def gaussian(mean, std):
    mean = np.atleast_2d(mean)
    return Gaussian(np.hstack((mean, np.full(mean.shape, np.log(std)))))


def test_the_discrete_projection_matches_a_worked_example():
    g = discrete_direction(PI, np.zeros((1, 3)), np.array([2]), np.array([-2.0]), np.ones((1, 3)), 10)
    z, moved = project(g, discrete_kl_gradient(PI, np.array([[0.4, 0.4, 0.2]])), 1)
    np.testing.assert_allclose(z, [[2.6765, 9.3676, -10.6324]], atol=1e-4)
    assert moved.all()


def test_the_gaussian_projection_matches_a_worked_example():
    policy, action = gaussian([0.2, -0.1], 0.3), np.array([[0.5, -0.4]])
    g = sampled_direction(policy, policy, action, np.array([2.0]), -action, np.array([7.0]), 5)
    z, _ = project(g[:, :2], policy.kl_gradient(gaussian([0.0, 0.0], 0.3))[:, :2], 1)
    np.testing.assert_allclose(z, [[-0.9733, -2.8467]], atol=1e-4)


@pytest.mark.parametrize("correction_term", [0.1, 1, 10, 100])
def test_truncation_with_its_correction_is_unbiased_for_discrete_actions(correction_term):
    mu, q, probs = np.array([0.05, 0.45, 0.5]), np.array([1, -1, 0.5]), PI.repeat(3, axis=0)
    advantages = q - PI[0] @ q
    g = discrete_direction(probs, np.log(probs / mu), np.arange(3), advantages, advantages[None], correction_term)
    np.testing.assert_allclose(mu @ g, [0.45, -1.55, -0.05])


@pytest.mark.parametrize("correction_term", [0.1, 1, 5])
def test_truncation_with_its_correction_is_unbiased_for_gaussian_actions(correction_term):
    # With Q(a) = a², E[Q] = m² + σ², whose gradient in (m, log σ) is (2m, 2σ²). Quantiles stand in for samples.
    noise = norm.ppf((np.arange(20_000)[:, None] + 0.5) / 20_000)
    policy, behaviour = gaussian(np.full_like(noise, 0.6), 0.4), gaussian(np.full_like(noise, -0.2), 0.5)
    taken, fresh = -0.2 + 0.5 * noise, 0.6 + 0.4 * noise
    g = sampled_direction(policy, behaviour, taken, taken[:, 0] ** 2, fresh, fresh[:, 0] ** 2, correction_term)
    np.testing.assert_allclose(g.mean(axis=0), [1.2, 0.32], atol=0.01)


@given(size=st.integers(1, 5), delta=st.floats(0, 2), seed=st.integers(0, 999))
def test_the_projection_solves_its_quadratic_programme(size, delta, seed):
    g, k = np.random.default_rng(seed).normal(size=(2, size)) * 2
    constraint = {"type": "ineq", "fun": lambda z: delta - k @ z}
    solved = minimize(lambda z: 0.5 * (z - g) @ (z - g), np.zeros(size), constraints=constraint, tol=1e-12)
    z, moved = project(g[None], k[None], delta)
    np.testing.assert_allclose(z[0], solved.x, atol=1e-4)
    assert moved[0] == (k @ g > delta)


@pytest.mark.parametrize("delta", [0, 1, np.inf])
def test_a_policy_that_equals_its_average_is_not_projected(delta):
    z, moved = project(np.ones((1, 2)), np.zeros((1, 2)), delta)
    assert (z.tolist(), moved.tolist()) == ([[1, 1]], [False])


def test_a_saturated_policy_does_not_overflow():
    policy = Categorical(np.float32([[500, -500, -1e30]]))
    probs, log_rho = probabilities(policy.log_probs), policy.log_probs - np.log(1 / 3)
    g = discrete_direction(probs, log_rho, np.array([1]), np.array([-1.0]), np.ones((1, 3)), 10, ent_coef=0.01)
    with np.errstate(all="raise", under="ignore"):
        z, _ = project(g, discrete_kl_gradient(probs, np.full((1, 3), 1 / 3)), 1)
    assert np.abs(through_softmax(probs, z)).max() < 1e-6
