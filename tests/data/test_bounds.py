"""The penalty of ``bound_coef``."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.bounds import bound_penalty, overshoot


def box(low, high):
    return spaces.Box(np.array(low), np.array(high), dtype=np.float64)


def test_each_amount_counts_in_its_own_range_and_choices_not_at_all():
    layout = ActionLayout(spaces.Tuple([box([10.0, -1.0], [20.0, 1.0]), spaces.Discrete(9)]))
    rows = np.array([[8, 22.5, -1.5], [0, 27.5, 0], [8, 15, -3.5], [0, 2.5, 4.5]])
    assert overshoot(layout, rows) == pytest.approx([0, math.log(2), math.log(5), math.log(2) + math.log(10)])


def test_a_range_of_no_width_and_the_widest_one_give_finite_penalties():
    widest = float(np.finfo(np.float32).max)
    layout = ActionLayout(box([3.0, -widest], [3.0, widest]))
    assert overshoot(layout, np.array([[3, 1e30], [5.5, 0]], np.float32)) == pytest.approx([0, math.log(2)])


@given(st.floats(-100, 100), st.floats(0.1, 100), st.floats(1e-3, 1e6), st.integers(0, 1000))
def test_the_units_of_actions_do_not_matter_and_those_of_rewards_carry_over(centre, half_range, reward_unit, seed):
    rng = np.random.default_rng(seed)
    actions, advantages = 3 * rng.standard_normal((20, 1)), rng.standard_normal(20)
    plain = bound_penalty(ActionLayout(box([-1.0], [1.0])), actions, advantages, 0.1)
    layout = ActionLayout(box([centre - half_range], [centre + half_range]))
    scaled = bound_penalty(layout, centre + half_range * actions, reward_unit * advantages, 0.1)
    assert plain.any() and scaled / reward_unit == pytest.approx(plain, abs=1e-4)
