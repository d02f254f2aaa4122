"""Replay under ``VecNormalize``, and under ``norm_obs`` and ``norm_reward``."""

import zipfile

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_extra import ACER
from sb3_extra.acer._transitions import Transitions
from tests.acer.counting import assert_true_to_the_env, code, collector, contents, counting_envs
from tests.helpers import IMAGE, VECTOR, History, Hook, SmallExtractor, collect, toy_envs


def replayed_whole(model):
    """The buffer's contents in order, as an update would get them."""
    model.replay_buffer.sample = lambda *_: contents(model)
    return model._sample_replay()


def test_what_is_stored_is_raw_even_where_the_normaliser_clips():
    env = VecNormalize(counting_envs(3), clip_obs=1, clip_reward=0.5)
    model = collector(env).learn(45)
    model.learn(100, Hook(lambda hook: hook.n_calls < 8)).learn(30, reset_num_timesteps=False)
    assert_true_to_the_env(contents(model))


def test_what_is_replayed_has_the_statistics_of_now():
    env = VecNormalize(counting_envs(2))
    model = collector(env).learn(40)
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = 1, 4, np.float64(1e8)
    raw, replayed = contents(model), replayed_whole(model)
    np.testing.assert_allclose(replayed.states().observations, np.clip((raw.states().observations - 1) / 2, -10, 10))
    np.testing.assert_allclose(replayed.rewards, raw.rewards / 1e4)


def test_frames_stacked_outside_are_stored_as_they_were_seen_with_raw_rewards():
    model = collector(VecFrameStack(VecNormalize(counting_envs(1)), 3)).learn(5)
    np.testing.assert_array_equal(contents(model).inputs.observations, model.rollout_buffer.observations[:, 0])
    assert contents(model).rewards.tolist() == [0, 1, 2, 100, 101]


def test_what_was_stored_as_seen_is_refused_where_raw_observations_are_needed(tmp_path):
    collector(VecFrameStack(VecNormalize(counting_envs(1)), 3)).learn(5).save_replay_buffer(tmp_path / "replay")
    model = collector(VecFrameStack(counting_envs(1), 3))
    model.load_replay_buffer(tmp_path / "replay")
    with pytest.raises(ValueError, match="cannot be made raw again"):
        model.learn(5)


MIXED = spaces.Dict(image=IMAGE, vector=VECTOR)
BYTES = spaces.Box(-100, 100, (3,), np.int8)
PIPELINES = {
    "integers": (BYTES, VecNormalize),
    "stacked integers": (BYTES, lambda env: VecFrameStack(VecNormalize(env), 2)),
    "plain": (VECTOR, lambda env: VecNormalize(env)),
    "rewards-only": (IMAGE, lambda env: VecFrameStack(VecNormalize(env, norm_obs=False), 2)),
    "stack-inside": (VECTOR, lambda env: VecNormalize(VecFrameStack(env, 3), norm_reward=False)),
    "stack-outside": (VECTOR, lambda env: VecFrameStack(VecNormalize(env), 3)),
    "stack-first-axis": (spaces.Box(-1, 1, (2, 3)), lambda env: VecFrameStack(VecNormalize(env), 3, "first")),
    "image": (IMAGE, lambda env: VecNormalize(env)),
    "image-stacked": (IMAGE, lambda env: VecFrameStack(VecNormalize(env), 2)),
    "dict": (MIXED, lambda env: VecFrameStack(VecNormalize(env, norm_obs_keys=["vector"]), 2)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_with_frozen_statistics_replay_gives_just_what_the_policy_saw(name):
    space, wrap = PIPELINES[name]
    env = wrap(toy_envs(observation_space=space, length=4))
    if space is MIXED:
        model = collector(env, "MultiInputPolicy")
    else:
        model = collector(env, policy_kwargs={"features_extractor_class": SmallExtractor})
    collect(model)
    model.get_vec_normalize_env().training = False
    model.replay_buffer = type(model.replay_buffer)(100)
    model._last_obs = None
    for _ in range(2):
        collect(model)
        model.replay_buffer, replayed = type(model.replay_buffer)(100), replayed_whole(model)
        for field in Transitions._fields:
            np.testing.assert_equal(getattr(replayed, field), getattr(model._rollout.extra, field), err_msg=field)


@pytest.mark.parametrize("norm_obs", [True, False])
def test_images_stay_uint8(norm_obs):
    env = VecNormalize(toy_envs(observation_space=IMAGE), norm_obs=norm_obs)
    model = collector(env, policy_kwargs={"features_extractor_class": SmallExtractor}).learn(10)
    assert contents(model).states().observations.dtype == np.uint8


@pytest.mark.parametrize("through_a_file", [False, True])
def test_changed_rewards_are_replayed_as_they_were_seen_and_the_others_anew(through_a_file, tmp_path):
    def add_bonus(hook):
        hook.locals["rewards"][0] += 10

    env = VecNormalize(toy_envs(), training=False)
    env.ret_rms.var = np.float64(9)
    model = collector(env).learn(10, Hook(add_bonus))
    if through_a_file:
        model.save_replay_buffer(tmp_path / "replay")
        model.load_replay_buffer(tmp_path / "replay")
    env.ret_rms.var = np.float64(100)
    replayed = model._sample_replay()
    paid, has_bonus = replayed.inputs.actions[:, 0] + 0.05, replayed.rewards > 5
    assert 0 < has_bonus.mean() < 1
    np.testing.assert_allclose(replayed.rewards, np.where(has_bonus, paid / 3 + 10, paid / 10), atol=0.02)


class Scaled(VecEnvWrapper):
    def __init__(self, venv, factor):
        super().__init__(venv)
        self.factor = factor

    def reset(self):
        return self.venv.reset() * self.factor

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return observations * self.factor, *rest


def test_what_an_outer_wrapper_does_to_observations_is_replayed():
    model = collector(Scaled(VecNormalize(counting_envs(1)), 2)).learn(5)
    np.testing.assert_array_equal(replayed_whole(model).inputs.observations, model.rollout_buffer.observations[:, 0])


def test_the_wrappers_are_as_they_were_for_callbacks_and_after_an_error():
    inner, evaluation_env = counting_envs(2), VecNormalize(toy_envs(1, action_space=spaces.Discrete(2)), training=False)
    env = VecNormalize(inner)
    model = collector(env).learn(10, EvalCallback(evaluation_env, eval_freq=5, n_eval_episodes=1, verbose=0))
    np.testing.assert_array_equal(evaluation_env.obs_rms.mean, env.obs_rms.mean)
    inner.envs[0].step = None
    with pytest.raises(TypeError):
        model.learn(10)
    assert env.venv is inner


@pytest.mark.parametrize("norm_reward", [True, False])
def test_a_slight_change_to_a_reward_is_replayed_too(norm_reward):
    def tax(hook):
        hook.locals["rewards"][0] *= 0.9999

    model = collector(VecNormalize(toy_envs(length=9), norm_reward=norm_reward)).learn(10, Hook(tax))
    assert contents(model).as_seen.tolist() == [True] * 5 + [False] * 5
    np.testing.assert_array_equal(replayed_whole(model).rewards[:5], model.rollout_buffer.rewards[:, 0])


def test_the_rewards_in_a_file_without_as_seen_are_normalised_anew(tmp_path):
    model = collector(VecNormalize(counting_envs(2))).learn(10)
    model.save_replay_buffer(tmp_path / "new.pkl")
    with zipfile.ZipFile(tmp_path / "new.pkl") as new, zipfile.ZipFile(tmp_path / "old.pkl", "w") as old:
        for name in set(new.namelist()) - {"0/as_seen.npy"}:
            old.writestr(name, new.read(name))
    model.load_replay_buffer(tmp_path / "old.pkl")
    np.testing.assert_allclose(replayed_whole(model).rewards, model.env.normalize_reward(contents(model).rewards))


def test_with_its_own_normalisation_what_is_stored_is_raw_and_rewards_are_scaled_for_the_update():
    model, batches = collector(counting_envs(2), norm_obs=True, replay_ratio=3, learning_starts=0), []
    model.learn(40).extra_loss = batches.append
    model.learn(10, reset_num_timesteps=False)
    assert_true_to_the_env(contents(model))
    assert len(batches) > 1
    for batch in batches:
        paid = code(batch.observations.cpu().numpy())
        np.testing.assert_allclose(batch.rewards.cpu(), paid / model._reward_scaler.divisor, rtol=1e-5)


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_average_policy_sees_the_observations_as_the_policy_does(fast_path, tmp_path):
    env = toy_envs(observation_space=spaces.Box(50, 90, (3,)), action_space=spaces.Box(-1, 1, (2,)))
    collector(env, norm_obs=True, fast_path=fast_path).learn(20).save(tmp_path / "model")
    model = ACER.load(tmp_path / "model", env)
    history = History(model)
    model.learn(50)
    np.testing.assert_allclose(history["train/kl_to_average"], 0, atol=1e-7)
