"""What collection leaves in the rollout buffer, against SB3's own policy and buffer."""

import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import PPOPenalty
from tests.helpers import VECTOR, Hook, ToyEnv, buffer_observations, collect, collect_twice, toy_envs, weights

BOX = spaces.Box(-1, 1, (2,), np.float32)


def make(env=None, policy="MlpPolicy", **kwargs):
    return PPOPenalty(policy, env or toy_envs(), **{"n_steps": 12, "batch_size": 8, "n_epochs": 1, "seed": 0, **kwargs})


@pytest.mark.parametrize(
    ("action_space", "kwargs"),
    [
        (spaces.MultiDiscrete([2, 3]), {}),
        (spaces.MultiBinary(2), {"fast_path": False}),
        (BOX, {}),
        (BOX, {"use_sde": True, "policy_kwargs": {"squash_output": True, "log_std_init": -2}}),
    ],
)
def test_values_and_log_probabilities_are_the_policys(action_space, kwargs):
    model = make(toy_envs(action_space=action_space), **kwargs)
    collect_twice(model)
    buffer = model.rollout_buffer
    with th.no_grad():
        actions = th.tensor(buffer.actions.reshape(24, -1), dtype=th.float32, device=model.device)
        values, log_probs, _ = model.policy.evaluate_actions(buffer_observations(model), actions)
    np.testing.assert_allclose(buffer.values.ravel(), values.cpu().ravel(), atol=1e-5)
    np.testing.assert_allclose(buffer.log_probs.ravel(), log_probs.cpu(), atol=1e-4)


@pytest.mark.parametrize("terminates", [False, True])
def test_returns_bootstrap_from_the_final_observation_at_a_time_limit_only(terminates):
    model = make(toy_envs(1, terminates=terminates), gamma=0.9, gae_lambda=1.0, norm_obs=False)
    collect(model)
    monitor = model.env.envs[0]
    final = model.policy.obs_to_tensor(monitor.unwrapped.observations[5])[0]
    future = 0.0 if terminates else 0.9 * model.policy.predict_values(final).item()
    buffer = model.rollout_buffer
    assert buffer.rewards[:5].sum() == pytest.approx(monitor.get_episode_rewards()[0] + future, abs=1e-5)
    assert buffer.returns[0, 0] == pytest.approx(buffer.rewards[:5, 0] @ 0.9 ** np.arange(5), abs=1e-5)
    assert np.flatnonzero(buffer.episode_starts).tolist() == [0, 5, 10]


class ConstantEnv(ToyEnv):
    def observe(self):
        return np.full(3, 0.5, np.float32)


def test_gsde_holds_its_noise_between_draws_and_has_the_policys_spread():
    env = toy_envs(env_class=ConstantEnv, action_space=BOX)
    model = make(env, n_steps=900, norm_obs=False, use_sde=True, sde_sample_freq=3)
    collect(model)
    actions = model.rollout_buffer.actions.reshape(300, 3, 2, 2)
    np.testing.assert_array_equal(actions[:, 0], actions[:, 2])
    assert len(np.unique(actions[:, 0])) == actions[:, 0].size
    expected = model.policy.get_distribution(buffer_observations(model)[:1]).distribution.scale[0]
    np.testing.assert_allclose(actions.std(axis=(0, 1, 2)), expected.detach().cpu(), rtol=0.1)


def test_a_buffer_subclass_gets_its_add_called():
    class Doubling(RolloutBuffer):
        def add(self, obs, action, reward, *rest):
            super().add(obs, action, 2 * reward, *rest)

    plain, doubling = make(), make(rollout_buffer_class=Doubling)
    # Reading the buffer has its values computed step by step, as for ``add``. A larger batch would round otherwise.
    collect(plain, Hook(lambda hook: hook.model.rollout_buffer)), collect(doubling)
    np.testing.assert_array_equal(doubling.rollout_buffer.rewards, 2 * plain.rollout_buffer.rewards)
    for field in ("observations", "actions", "values", "log_probs", "episode_starts"):
        np.testing.assert_array_equal(getattr(doubling.rollout_buffer, field), getattr(plain.rollout_buffer, field))


def test_a_callback_may_read_the_buffer_with_get():
    reading = Hook(rollout_end=lambda hook: next(hook.model.rollout_buffer.get()))
    np.testing.assert_array_equal(weights(make().learn(48, reading)), weights(make().learn(48)))


def test_a_callback_may_change_the_rewards():
    model = make(toy_envs(terminates=True)).learn(1, Hook(lambda hook: hook.locals["rewards"].fill(7)))
    assert (model.rollout_buffer.rewards == 7).all()


def test_a_start_is_honoured_with_sb3s_own_policy_class():
    env = toy_envs(observation_space=spaces.Discrete(3, start=5), action_space=spaces.Discrete(2, start=-9))
    assert make(env, ActorCriticPolicy).learn(24).predict(7)[0] in (-9, -8)


def test_a_policy_that_masks_actions_is_followed():
    class Masked(ActorCriticPolicy):
        def _get_action_dist_from_latent(self, latent):
            mask = th.tensor([0, -th.inf, 0], device=latent.device)
            return self.action_dist.proba_distribution(self.action_net(latent) + mask)

    model = make(policy=Masked, ent_coef=0.1)
    before = weights(model)
    model.learn(48)
    assert set(np.ravel(model.env.envs[0].unwrapped.actions)) == {0, 2}
    assert np.isfinite(weights(model)).all()
    assert not np.array_equal(weights(model), before)


def test_broken_weights_are_reported():
    model = make()
    model.policy.action_net.bias.data[0] = np.nan
    with pytest.raises(ValueError, match="policy's outputs are not finite"):
        model.learn(1)


def test_a_schedule_that_leaves_its_range_is_named():
    with pytest.raises(ValueError, match=r"schedule for learning_rate gave -0\.5"):
        make(learning_rate=lambda progress: progress - 0.5).learn(1)


def test_files_go_where_sb3_puts_them(tmp_path):
    model = make()
    model.save(tmp_path / "new" / "model")
    (tmp_path / "new" / "model").mkdir()
    (tmp_path / "link.zip").symlink_to(tmp_path / "new" / "model.zip")
    model.learn(1).save(str(tmp_path / "link"))
    assert (tmp_path / "link.zip").is_symlink()
    loaded = PPOPenalty.load(tmp_path / "new" / "model", stats_window_size=7)
    np.testing.assert_array_equal(weights(loaded), weights(model))
    assert loaded._stats_window_size == 7
    assert loaded.predict(VECTOR.sample())[0].shape == ()


def test_a_stochastic_gsde_prediction_has_the_learned_noise():
    model = make(toy_envs(action_space=BOX), use_sde=True)
    model.policy.log_std.data.fill_(-8)
    model.learn(1)
    noisy, plain = (model.predict(np.ones(3), deterministic=flag)[0] for flag in (False, True))
    assert 0 < np.abs(noisy - plain).max() < 0.02


def test_the_actions_noise_is_independent_of_the_envs():
    class Coin(ToyEnv):
        def observe(self):
            return np.zeros(3, np.float32)

        def step(self, action):
            return self.observe(), float(action[0] == (self.np_random.random() > 0.5)), False, False, {}

    model = make(toy_envs(1, Coin, action_space=spaces.MultiBinary(1)), n_steps=200)
    collect(model)
    assert 0.35 < model.rollout_buffer.rewards.mean() < 0.65


def test_a_bad_first_observation_does_not_spoil_the_statistics(monkeypatch):
    model = make(VecNormalize(toy_envs()))
    with monkeypatch.context() as patch:
        patch.setattr(ToyEnv, "observe", lambda self: np.full(3, np.nan, np.float32))
        with pytest.raises(ValueError, match="env 0 returned observation nan at timestep 0"):
            model.learn(1)
    assert np.isfinite(weights(model.learn(1, reset_num_timesteps=False))).all()


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_model_pickles(fast_path):
    model = make(ToyEnv(), fast_path=fast_path)
    model.env = None
    np.testing.assert_array_equal(weights(pickle.loads(pickle.dumps(model))), weights(model))
