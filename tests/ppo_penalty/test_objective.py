import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_extra.ppo._objective import surrogate
from sb3_extra.ppo_penalty._beta import adapt_beta


@pytest.mark.parametrize(
    ("advantage", "ratio", "value", "slope"),
    [(2, 1.35, 2.4, 0), (-2, 0.7, -1.6, 0), (2, 0.7, 1.4, 1.4), (-2, 1.35, -2.7, -2.7), (2, 1.1, 2.2, 2.2)],
)
def test_the_clipped_objective(advantage, ratio, value, slope):
    np.testing.assert_allclose(surrogate(np.array([ratio]), np.array([advantage]), 0.2), [[value], [slope]])


@pytest.mark.parametrize(("kl", "beta"), [(0.0066, 2), (0.0067, 4), (0.0149, 4), (0.0151, 8), (np.nan, 8)])
def test_beta_halves_below_the_band_and_doubles_above_it(kl, beta):
    assert adapt_beta(4.0, kl, 0.01) == beta


@given(st.floats(1e-4, 1e4), st.floats(0, 1e3), st.floats(0, 1e3), st.floats(0, 1))
def test_beta_is_bounded_and_grows_with_the_kl(beta, kl, more, target):
    assert 1e-4 <= adapt_beta(beta, kl, target) <= adapt_beta(beta, kl + more, target) <= 1e4
