"""``PPO`` against SB3's."""

import copy
import inspect
import subprocess
import sys

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.utils import LinearSchedule

from sb3_extra import PPO, PPOPenalty
from tests.helpers import History, collect, toy_envs, weights

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")

BOX = spaces.Box(-1, 1, (3,), np.float32)
SETTINGS = {"n_steps": 16, "batch_size": 12, "n_epochs": 6, "learning_rate": 5e-3, "ent_coef": 0.05, "seed": 0}
VARIANTS = {
    "plain": {},
    "value clipping": {"clip_range_vf": 0.1},
    "raw advantages": {"normalize_advantage": False, "clip_range": LinearSchedule(0.1, 0.0, 1.0)},
    "early stopping": {"target_kl": 0.02},
    "gSDE": {"use_sde": True, "policy_kwargs": {"log_std_init": -2}},
    "squashed gSDE": {"use_sde": True, "policy_kwargs": {"log_std_init": -2, "squash_output": True}, "target_kl": 0.2},
}


def make(algorithm, **kwargs):
    return algorithm("MlpPolicy", toy_envs(action_space=BOX), **{**SETTINGS, **kwargs})


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
def test_on_a_given_batch_the_weights_gradients_and_logs_are_sb3s(variant, fast_path, monkeypatch):
    theirs, ours = make(sb3.PPO, **VARIANTS[variant]), make(PPO, **VARIANTS[variant], fast_path=fast_path)
    collect(theirs)
    ours.rollout_buffer = copy.deepcopy(theirs.rollout_buffer)
    # The same minibatches. Our rows are ordered by step, and SB3's by env.
    rng, rows = copy.deepcopy(ours._rng), np.arange(32).reshape(2, 16).T.ravel()
    monkeypatch.setattr(np.random, "permutation", lambda size: rows[rng.permutation(size)])
    logged, expected, before = History(ours), History(theirs), weights(ours)
    ours.train(), theirs.train()

    assert np.abs(weights(ours) - before).max() > 1e-3
    assert (theirs._n_updates < 6) == ("target_kl" in VARIANTS[variant])
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=3e-5)
    th.testing.assert_close(*([each.grad for each in m.policy.parameters()] for m in (ours, theirs)), atol=1e-4, rtol=0)
    assert set(logged.values) - set(expected.values) == {"train/skipped_steps"}
    for key in expected.values:
        np.testing.assert_allclose(logged[key], expected[key], rtol=1e-3, atol=1e-5, err_msg=key)


def test_the_signature_and_attributes_are_sb3s():
    theirs, ours = (list(inspect.signature(each).parameters.values()) for each in (sb3.PPO, PPO))
    assert [(each.name, each.default, each.kind) for each in ours[: len(theirs)]] == [
        (each.name, each.default, each.kind) for each in theirs
    ]
    model = make(PPO, clip_range_vf=0.3)
    assert isinstance(model, sb3.PPO)
    assert set(vars(make(sb3.PPO))) <= set(vars(model))
    assert (model.clip_range(0.5), model.clip_range_vf(0.5)) == (0.2, 0.3)


def test_a_batch_size_that_leaves_a_remainder_gets_sb3s_warning():
    with pytest.warns(UserWarning, match="mini-batch size of 12"):
        make(PPO)


def test_it_goes_on_from_sb3s_file_with_its_settings_and_optimiser(tmp_path):
    theirs = make(sb3.PPO, clip_range=LinearSchedule(0.3, 0.1, 1.0), target_kl=0.5).learn(32)
    theirs.save(tmp_path / "model")
    ours = PPO.load(tmp_path / "model", toy_envs(3, action_space=BOX))
    np.testing.assert_array_equal(weights(ours), weights(theirs))
    th.testing.assert_close(*(each.policy.optimizer.state_dict()["state"] for each in (ours, theirs)))
    assert (ours.clip_range(1), ours.target_kl, ours.batch_size) == (0.3, 0.5, 12)
    assert ours.learn(1, reset_num_timesteps=False).num_timesteps == 80
    assert not np.array_equal(weights(ours), weights(theirs))


def test_plain_sb3_goes_on_from_its_file_and_hands_it_back(tmp_path):
    ours = make(PPO).learn(32)
    ours.save(tmp_path / "model")
    script = """
import sys
sys.modules["sb3_extra"] = None
import gymnasium as gym, stable_baselines3 as sb3
model = sb3.PPO.load("model")
model.save("opened")
env = gym.make("Pendulum-v1")
env.observation_space, env.action_space = model.observation_space, model.action_space
sb3.PPO.load("model", env).learn(1, reset_num_timesteps=False).save("trained")
"""
    subprocess.run([sys.executable, "-W", "error:Could not deserialize", "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(weights(PPO.load(tmp_path / "opened")), weights(ours))
    assert PPO.load(tmp_path / "trained").num_timesteps == 48


def test_a_file_of_another_sb3_algorithm_is_refused(tmp_path):
    sb3.A2C("MlpPolicy", toy_envs()).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"not saved by PPO .* set_parameters"):
        PPO.load(tmp_path / "model")


class Mirrored(RolloutBuffer):
    """Shows each sample with its advantage reversed."""

    def _get_samples(self, batch_inds, env=None):
        samples = super()._get_samples(batch_inds, env)
        return samples._replace(advantages=-samples.advantages)


def test_a_buffers_own_samples_are_the_minibatches():
    theirs, ours = (make(each, rollout_buffer_class=Mirrored) for each in (sb3.PPO, PPO))
    collect(theirs)
    ours.rollout_buffer = copy.deepcopy(theirs.rollout_buffer)
    History(ours)
    for model in (ours, theirs):
        np.random.seed(0)
        model.train()
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=3e-5)


def test_another_algorithm_reads_such_a_buffer_once():
    plain, mirrored = (make(PPOPenalty, batch_size=32, rollout_buffer_class=each) for each in (None, Mirrored))
    collect(plain), collect(mirrored)
    plain.rollout_buffer.advantages *= -1
    plain.train(), mirrored.train()
    np.testing.assert_allclose(weights(mirrored), weights(plain), atol=1e-4)
