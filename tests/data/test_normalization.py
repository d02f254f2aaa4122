import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.data.normalization import LIMIT, RewardScaler, merged_moments, observation_scale
from tests.helpers import toy_envs


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(1, 20), min_size=1, max_size=6), st.sampled_from([0, 1e5]))
def test_moments_merged_piece_by_piece_are_those_of_the_whole(seed, sizes, offset):
    rows = offset + np.random.default_rng(seed).normal(size=(sum(sizes), 3)) * [1e-2, 1, 1e4]
    moments = 0, np.zeros(3), np.zeros(3)
    for piece in np.split(rows, np.cumsum(sizes)[:-1]):
        moments = merged_moments(*moments, piece)
    assert moments[0] == len(rows)
    np.testing.assert_allclose(moments[1], rows.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(moments[2], rows.std(axis=0), rtol=1e-6, atol=1e-9)


def test_tiny_units_are_scaled_up_and_rounding_is_not():
    scale = observation_scale(np.float32([0, 0, 1e5, 1e5]), np.float32([1e-9, 0, 1e-3, 2]))
    np.testing.assert_allclose(scale, [1e9, 1, 1, 0.5], rtol=1e-6)


def test_rewards_are_scaled_as_vec_normalize_scales_them():
    env = VecNormalize(toy_envs(3, length=7), gamma=0.9, norm_obs=False)
    env.reset()
    scaler, starts, rng = RewardScaler(), np.ones(3, bool), np.random.default_rng(0)
    for _ in range(60):
        _, theirs, dones, _ = env.step(rng.permutation(3))
        ours = scaler.scale_steps(env.get_original_reward()[None], starts[None], 0.9)[0]
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)
        starts = dones


@given(st.integers(0, 2**32 - 1), st.integers(1, 29))
def test_scaling_does_not_depend_on_how_the_steps_are_cut_into_rollouts(seed, cut):
    rng = np.random.default_rng(seed)
    rewards, starts = rng.normal(size=(30, 2)).astype(np.float32), rng.random((30, 2)) < 0.2
    whole, pieces = RewardScaler(), RewardScaler()
    joined = [pieces.scale_steps(rewards[rows], starts[rows], 0.99) for rows in (slice(cut), slice(cut, None))]
    np.testing.assert_allclose(np.concatenate(joined), whole.scale_steps(rewards, starts, 0.99), rtol=1e-5)
    np.testing.assert_allclose(whole.scale(rewards[-1]), joined[1][-1], rtol=1e-5)


def test_a_rare_large_reward_keeps_its_ratio_to_the_others():
    rewards = np.zeros((5000, 3), np.float32)
    rewards[-1] = 1, 100, 1000
    scaled = RewardScaler().scale_steps(rewards, np.ones_like(rewards, bool), 0.99)
    assert not scaled[:-1].any()
    assert scaled[-1] == pytest.approx([LIMIT / 1000, LIMIT / 10, LIMIT])
