import numpy as np
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_extra.common.buffers import compute_advantages


@given(n_steps=st.integers(1, 20), n_envs=st.integers(1, 3), gamma=st.floats(0, 1), decay=st.floats(0, 1))
def test_advantages_and_returns_are_sb3s_to_the_bit(n_steps, n_envs, gamma, decay):
    rng, space = np.random.default_rng(n_steps), spaces.Discrete(2)
    buffer = RolloutBuffer(n_steps, space, space, gae_lambda=decay, gamma=gamma, n_envs=n_envs)
    buffer.rewards[:], buffer.values[:] = rng.normal(size=(2, n_steps, n_envs))
    buffer.episode_starts[:] = rng.random((n_steps, n_envs)) < 0.3
    last_values, dones = rng.standard_normal(n_envs, np.float32), rng.random(n_envs) < 0.5
    compute_advantages(buffer, last_values, dones)
    ours = np.stack([buffer.advantages, buffer.returns])
    buffer.compute_returns_and_advantage(th.as_tensor(last_values), dones)
    np.testing.assert_array_equal(ours, [buffer.advantages, buffer.returns])
