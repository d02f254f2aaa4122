import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_extra import ACKTR, PPO, TRPO
from sb3_extra.common.buffers import compute_advantages
from tests.helpers import Hook, MaskedEnv, toy_envs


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


@pytest.mark.parametrize("algorithm", [PPO, TRPO, ACKTR])
def test_a_buffers_own_add_is_called_at_each_step_after_the_callback(algorithm):
    class Marked(RolloutBuffer):
        marks = ()

        def add(self, obs, action, reward, episode_start, value, log_prob):
            assert (obs.shape, action.shape, value.shape, log_prob.shape) == ((1, 3), (1, 1), (1, 1), (1,))
            self.marks += (self.latest,)
            super().add(obs, action, reward, episode_start, value, log_prob)

    model = algorithm("MlpPolicy", toy_envs(1), n_steps=64, rollout_buffer_class=Marked)
    model.learn(1, Hook(lambda hook: setattr(model.rollout_buffer, "latest", hook.locals["dones"][0])))
    assert np.flatnonzero(model.rollout_buffer.marks).tolist() == list(range(4, 64, 5))


def test_a_callback_finds_the_earlier_steps_in_the_buffer_as_in_sb3():
    def check(hook):
        buffer = hook.locals["rollout_buffer"]
        assert buffer.pos == len(values)
        np.testing.assert_allclose(buffer.values[: buffer.pos].ravel(), np.ravel(values), atol=1e-6)
        values.append(hook.locals["values"].cpu().numpy().ravel())

    for algorithm in (sb3.PPO, PPO):
        values = []
        algorithm("MlpPolicy", toy_envs(), n_steps=32).learn(1, Hook(check))
        assert len(values) == 32


def test_sb3_contribs_maskable_buffer_is_given_the_masks():
    seen, settings = [], {"n_steps": 32, "use_masking": True, "rollout_buffer_class": MaskableRolloutBuffer}
    model = PPO("MlpPolicy", toy_envs(env_class=MaskedEnv), **settings)
    model.learn(1, Hook(lambda hook: seen.append(hook.locals["action_masks"].copy())))
    assert not np.all(seen)
    np.testing.assert_array_equal(model.rollout_buffer.action_masks, seen)


def test_a_callback_sees_the_lstms_states_as_in_recurrent_ppo():
    def first_states(algorithm):
        model, seen = algorithm("MlpLstmPolicy", toy_envs(), n_steps=32, batch_size=64, **settings), []
        model.learn(1, Hook(lambda hook: seen.append(th.stack([*hook.locals["lstm_states"].pi]).cpu())))
        return seen[0]

    settings = {"seed": 0, "policy_kwargs": {"lstm_hidden_size": 8}}
    th.testing.assert_close(first_states(PPO), first_states(RecurrentPPO), atol=1e-4, rtol=1e-3)
