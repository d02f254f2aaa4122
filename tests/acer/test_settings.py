"""Arguments of ACER that act outside the formulas of one update."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_extra import ACER
from sb3_extra.acer import MlpPolicy
from tests.helpers import Hook, toy_envs, weights

both_paths = pytest.mark.parametrize("fast_path", [True, False])
both_updates = pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Box(-1, 1, (2,), np.float32)], ids=str)


def make(space, policy_kwargs=(), **settings):
    settings = {"n_steps": 6, "learning_starts": 0, "learn_std": True, "seed": 0, **settings}
    policy_kwargs = {"net_arch": [4], "ortho_init": False, **dict(policy_kwargs)}
    return ACER("MlpPolicy", toy_envs(action_space=space), policy_kwargs=policy_kwargs, **settings)


@both_paths
@both_updates
def test_each_update_uses_the_present_value_of_the_ent_coef_schedule(space, fast_path):
    def learned(ent_coef, callback=None):
        return weights(make(space, ent_coef=ent_coef, learning_rate=0.01, fast_path=fast_path).learn(48, callback))

    values = [3.0, 2.0, 1.0, 0.0]
    by_hand = Hook(rollout_end=lambda hook: setattr(hook.model, "ent_coef", values.pop(0)))
    scheduled = learned(lambda left: 4 * left)
    np.testing.assert_allclose(scheduled, learned(9.0, by_hand), atol=1e-6)
    assert np.abs(scheduled - learned(3.0)).max() > 1e-3


@both_paths
@both_updates
def test_the_whole_gradient_is_scaled_down_to_max_grad_norm(space, fast_path):
    def gradient(max_grad_norm):
        # Adam, which both paths have, with so large an epsilon that its first step is the gradient.
        settings = {"learning_rate": 1e6, "replay_ratio": 0, "max_grad_norm": max_grad_norm, "fast_path": fast_path}
        model = make(space, {"optimizer_kwargs": {"eps": 1e6}}, **settings)
        return weights(model) - weights(model.learn(1))

    whole = gradient(np.inf)
    norm = float(np.linalg.norm(whole))
    np.testing.assert_allclose(gradient(norm / 4), whole / 4, atol=1e-4 * norm)
    np.testing.assert_allclose(gradient(norm * 2), whole, atol=1e-4 * norm)


@pytest.mark.parametrize(
    ("n_envs", "n_replay_segments", "expected"), [(2, 3, 3), (2, 12, 12), (2, None, 8), (10, None, 10)]
)
def test_a_replayed_batch_has_n_replay_segments_segments(n_envs, n_replay_segments, expected):
    sizes = []

    class Counting(FlattenExtractor):
        def forward(self, observations):
            if th.is_grad_enabled():
                sizes.append(len(observations))
            return super().forward(observations)

    model = ACER(
        "MlpPolicy",
        toy_envs(n_envs, length=1000),
        n_steps=16,
        learning_starts=0,
        n_replay_segments=n_replay_segments,
        policy_kwargs={"net_arch": [4], "features_extractor_class": Counting},
        seed=0,
    )
    model.learn(2 * 16 * n_envs)
    assert model._n_updates > 2
    # A segment is 16 rows, and perhaps one more for the observation that follows it. Fresh batches have one an env.
    assert {size // 16 for size in sizes} == {n_envs, expected}


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_learned_std_stops_at_half_of_each_actions_range(fast_path):
    env = toy_envs(action_space=spaces.Box(np.float32([-1, 0]), np.float32([1, 6])))
    settings = {"n_steps": 4, "learning_starts": 0, "ent_coef": 100.0, "trust_region": False, "fast_path": fast_path}
    model = ACER("MlpPolicy", env, 0.1, learn_std=True, seed=0, **settings).learn(64)
    np.testing.assert_allclose(model.policy.log_std.detach().cpu().exp(), [1, 3], rtol=1e-5)


@both_paths
@pytest.mark.parametrize("ent_coef", [100.0, -100.0])
def test_a_std_that_starts_beyond_half_of_the_range_may_only_shrink(ent_coef, fast_path):
    settings = {"ent_coef": ent_coef, "trust_region": False, "replay_ratio": 0, "fast_path": fast_path}
    model = make(spaces.Box(-1, 1, (1,)), {"log_std_init": 2.0}, learning_rate=0.1, **settings).learn(1)
    assert model.policy.log_std.item() == pytest.approx(2.0 if ent_coef > 0 else 1.9, abs=1e-3)


@both_paths
def test_weight_decay_moves_a_fixed_std_neither_up_nor_down(fast_path):
    space = spaces.Box(np.float32([-1, -10]), np.float32([1, 10]))
    model = make(space, {"optimizer_kwargs": {"weight_decay": 1.0}}, learn_std=False, fast_path=fast_path)
    np.testing.assert_allclose(model.learn(24).policy.log_std.detach().cpu().exp(), [0.3, 3], rtol=1e-6)


def test_a_std_that_all_actions_share_stops_at_half_of_the_widest_range():
    class SharedStd(MlpPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.log_std = th.nn.Parameter(th.zeros(1))
            self.optimizer = th.optim.Adam(self.parameters())

    env = toy_envs(action_space=spaces.Box(np.float32([-1, 0]), np.float32([1, 6])))
    settings = {"n_steps": 4, "learning_starts": 0, "ent_coef": 100.0, "trust_region": False}
    model = ACER(SharedStd, env, 0.1, learn_std=True, seed=0, **settings).learn(64)
    assert model.policy.log_std.exp().item() == pytest.approx(3)
