import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_extra.acer._equations import retrace, truncated_weights, value_targets
from sb3_extra.acer._transitions import Transitions

REWARDS, Q, V = np.array([1.0, 0, 2, 1]), np.array([1, 2, 0.5, 1.5]), np.array([0.8, 1.5, 1, 1.2])
LOG_RHO = np.log([2, 0.5, 0.25, 3])


def targets(traces, terminated=(), cut=(3,), final_values=(2,)):
    flags = (np.isin(np.arange(4), rows) for rows in (terminated, cut))
    batch = Transitions(None, REWARDS, None, *flags, None, None)
    return retrace(REWARDS, Q, batch.next_values(np.append(V, final_values)), traces, batch.continues, 0.9)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ({}, [2.234688, 1.74375, 4.25, 2.8]),
        ({"terminated": [1]}, [1.45, 0, 4.25, 2.8]),
        ({"cut": [1, 3], "final_values": [3, 2]}, [2.665, 2.7, 4.25, 2.8]),
    ],
    ids=["plain", "terminated", "truncated"],
)
def test_retrace_matches_worked_examples(ends, expected):
    np.testing.assert_allclose(targets(truncated_weights(LOG_RHO), **ends), expected, atol=1e-6)


def test_q_opc_matches_a_worked_example():
    np.testing.assert_allclose(targets(None), [4.3975, 4.275, 4.25, 2.8])


def test_the_dueling_targets_match_a_worked_example_in_two_dimensions():
    q_ret = targets(truncated_weights(LOG_RHO / 2))
    np.testing.assert_allclose(q_ret, [2.723883, 2.5875, 4.25, 2.8], atol=1e-6)
    np.testing.assert_allclose(value_targets(V, Q, q_ret, LOG_RHO), [2.523883, 1.79375, 1.9375, 2.5], atol=1e-6)


@given(
    size=st.integers(1, 70), end_rate=st.sampled_from([0, 0.05, 0.5]), gamma=st.floats(0, 1), seed=st.integers(0, 99)
)
def test_retrace_equals_the_backward_recursion(size, end_rate, gamma, seed):
    rng = np.random.default_rng(seed)
    rewards, q, next_values = rng.normal(size=(3, size))
    traces, continues = rng.uniform(0.8, 1, size), rng.random(size) >= end_rate
    continues[-1] = False
    expected = np.zeros(size)
    for t in reversed(range(size)):
        carried = traces[t + 1] * (expected[t + 1] - q[t + 1]) if continues[t] else 0
        expected[t] = rewards[t] + gamma * (next_values[t] + carried)
    np.testing.assert_allclose(retrace(rewards, q, next_values, traces, continues, gamma), expected, atol=1e-9)


def test_extreme_weights_do_not_overflow():
    with np.errstate(over="raise"):
        np.testing.assert_allclose(truncated_weights(np.float32([-1e4, 0, 1e4]), 10), [0, 1, 10], rtol=1e-6)
