import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import PPOPenalty
from tests.helpers import IMAGE, History, KLMeter, collect, torch_distribution, torch_kl, toy_envs, weights

BOX = spaces.Box(-1, 1, (3,), np.float32)
DISTRIBUTIONS = {
    "categorical": (spaces.Discrete(3), {}),
    "multi-categorical": (spaces.MultiDiscrete([2, 3]), {}),
    "bernoulli": (spaces.MultiBinary(3), {}),
    "gaussian": (BOX, {}),
    "gsde": (BOX, {"use_sde": True, "policy_kwargs": {"log_std_init": -2}}),
    "squashed-gsde": (BOX, {"use_sde": True, "policy_kwargs": {"log_std_init": -2, "squash_output": True}}),
}


def make(env=None, **kwargs):
    return PPOPenalty("MlpPolicy", env or toy_envs(), **{"n_steps": 16, "batch_size": 32, "seed": 0, **kwargs})


def assert_same_update_as_sb3(policy, env_kwargs, fast_path, monkeypatch, **settings):
    settings = {"n_steps": 16, "batch_size": 12, "n_epochs": 4, "seed": 0, "ent_coef": 0.05, **settings}
    theirs = PPO(policy, toy_envs(**env_kwargs), clip_range=0.2, **settings)
    fixed = {"initial_beta": 0, "adaptive_beta": False, "clip_range": 0.2, "fast_path": fast_path}
    ours = PPOPenalty(policy, toy_envs(**env_kwargs), **fixed, **settings)
    collect(theirs)
    ours.rollout_buffer = copy.deepcopy(theirs.rollout_buffer)
    # The same minibatches. Our rows are ordered by step, and SB3's by env.
    rng, rows = copy.deepcopy(ours._rng), np.arange(32).reshape(2, 16).T.ravel()
    monkeypatch.setattr(np.random, "permutation", lambda size: rows[rng.permutation(size)])
    history, before = History(ours), weights(ours)
    ours.train(), theirs.train()
    assert np.abs(weights(ours) - before).max() > 1e-3
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=2e-5)
    return history


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_without_a_penalty_an_update_is_sb3s_ppo(name, fast_path, monkeypatch):
    space, kwargs = DISTRIBUTIONS[name]
    history = assert_same_update_as_sb3(
        "MlpPolicy", {"action_space": space}, fast_path, monkeypatch, learning_rate=5e-3, clip_range_vf=0.3, **kwargs
    )
    assert history["train/clip_fraction"][0] > 0


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_so_is_one_with_a_cnn(monkeypatch):
    assert_same_update_as_sb3("CnnPolicy", {"observation_space": IMAGE}, True, monkeypatch, n_epochs=2)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_penalty_is_the_exact_kl_from_old_to_new(name):
    space, kwargs = DISTRIBUTIONS[name]
    settings = {"n_epochs": 5, "initial_beta": 3.0, "learning_rate": 3e-3, "max_grad_norm": np.inf, **kwargs}
    model, reference = (make(toy_envs(action_space=space), **settings) for _ in range(2))
    collect(model)
    reference.policy.load_state_dict(model.policy.state_dict())  # for its statistics
    policy, data = reference.policy, next(copy.deepcopy(model.rollout_buffer).get())
    actions = data.actions.flatten() if name == "categorical" else data.actions
    advantages = (data.advantages - data.advantages.mean()) / data.advantages.std()
    with th.no_grad():
        old = torch_distribution(policy, data.observations)
    for _ in range(5):
        values, log_probs, _ = policy.evaluate_actions(data.observations, actions)
        objective = ((log_probs - data.old_log_prob).exp() * advantages).mean()
        penalty = 3.0 * torch_kl(old, torch_distribution(policy, data.observations))
        policy.optimizer.zero_grad()
        (penalty - objective + 0.5 * (values.flatten() - data.returns).square().mean()).backward()
        policy.optimizer.step()

    history = History(model)
    model.train()
    np.testing.assert_allclose(weights(model), weights(reference), atol=5e-5)
    kl = torch_kl(old, torch_distribution(policy, data.observations)).item()
    assert history["train/kl"][0] == pytest.approx(kl, rel=1e-2)


def test_the_kl_settles_near_its_target_on_half_cheetah():
    model = PPOPenalty("MlpPolicy", VecNormalize(make_vec_env("HalfCheetah-v5", 4)), n_steps=256, seed=0)
    history, meter = History(model), KLMeter()
    model.learn(14 * 1024, meter)
    assert all(0.005 < kl < 0.02 for kl in meter.kls[-6:]), meter.kls
    np.testing.assert_allclose(history["train/kl"], meter.kls, rtol=1e-2)


@pytest.mark.parametrize(("target_kl", "bound"), [(1e-30, 1e4), (1e6, 1e-4)])
def test_an_unreachable_target_leaves_beta_finite(target_kl, bound):
    model = make(toy_envs(action_space=BOX), target_kl=target_kl, n_epochs=2, learning_rate=1e-3)
    history = History(model)
    model.learn(32 * 20)
    assert history["train/beta"][0] == (2 if bound > 1 else 0.5)  # once per rollout, not per epoch
    assert model.beta == bound
    assert np.isfinite(weights(model)).all()


def test_an_adapted_beta_outlives_the_settings_passed_to_load(tmp_path):
    make(target_kl=100.0).learn(96).save(tmp_path / "model")
    assert PPOPenalty.load(tmp_path / "model", initial_beta=1.0, target_kl=0.1).beta == 0.125
    assert PPOPenalty.load(tmp_path / "model", initial_beta=3.0, adaptive_beta=False).beta == 3.0


def test_a_fixed_beta_stays_and_a_larger_one_gives_smaller_steps():
    kls = []
    for beta in (0.0, 1.0, 30.0):
        model, meter = make(initial_beta=beta, adaptive_beta=False, learning_rate=3e-3, n_epochs=20), KLMeter()
        assert model.learn(32, meter).beta == beta
        kls += meter.kls
    assert kls[0] > 2 * kls[1] > 4 * kls[2]


def test_early_stopping_ends_the_update_just_past_its_limit():
    model = make(initial_beta=0, adaptive_beta=False, early_stop_kl=0.01, n_epochs=200, learning_rate=1e-3)
    meter = KLMeter()
    model.learn(32, meter)
    assert 0.01 < meter.kls[0] < 0.02
    assert model._n_updates < 200


@pytest.mark.parametrize(("kwargs", "named"), [({"batch_size": 1}, "batch_size=1"), ({"initial_beta": 0}, "beta=0")])
def test_settings_that_cannot_work_together_are_refused(kwargs, named):
    with pytest.raises(ValueError, match=named):
        make(**kwargs)


def test_learns_cartpole():
    model = PPOPenalty("MlpPolicy", make_vec_env("CartPole-v1", 8), 1e-3, n_steps=128, batch_size=128, seed=0)
    assert evaluate_policy(model.learn(16_000), make_vec_env("CartPole-v1", 5, seed=99), 5)[0] > 200


def test_a_fixed_beta_that_was_set_by_hand_is_saved(tmp_path):
    model = make(adaptive_beta=False)
    model.beta = 7.0
    model.save(tmp_path / "model")
    assert PPOPenalty.load(tmp_path / "model", initial_beta=1.0, adaptive_beta=False).beta == 7.0
