"""What makes ACER faster on images changes no step, or only its rounding."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_extra import ACER
from sb3_extra.acer import _algorithm
from sb3_extra.acer._equations import may_be_projected
from sb3_extra.common.torch_layers import BFloat16CNN
from tests.helpers import IMAGE, History, toy_envs, weights


def make(policy="CnnPolicy", learning_rate=0.01, **policy_kwargs):
    policy_kwargs = {
        "features_extractor_kwargs": {"features_dim": 16},
        "optimizer_class": th.optim.SGD,
        **policy_kwargs,
    }
    settings = {"n_steps": 6, "learning_starts": 0, "n_replay_segments": 3, "delta": 0.1, "seed": 0}
    return ACER(policy, toy_envs(2, observation_space=IMAGE), learning_rate, policy_kwargs=policy_kwargs, **settings)


def train(model):
    """Return the logs, and how many states the average policy has seen."""
    history, sizes = History(model), []
    model.average_policy.features_extractor.register_forward_hook(lambda _, seen, __: sizes.append(len(seen[0])))
    model.learn(36, log_interval=1)
    return history, sum(sizes)


@given(st.integers(0, 10**6), st.floats(0, 3))
def test_a_state_may_be_projected_only_if_some_average_policy_would_exceed_the_bound(seed, delta):
    rng = np.random.default_rng(seed)
    probs, direction = rng.dirichlet(np.ones(3), 20), rng.normal(size=(20, 3))
    averages = np.vstack((np.eye(3), rng.dirichlet(np.ones(3), 10)))
    exceeded = [any(-(average / p) @ g > delta for average in averages) for p, g in zip(probs, direction, strict=True)]
    assert may_be_projected(probs, direction, delta).tolist() == exceeded


def test_the_average_policy_skips_replayed_images_without_changing_a_step(monkeypatch):
    logs, n_seen = train(sparing := make())
    monkeypatch.setattr(_algorithm, "_has_costly_states", lambda policy: False)
    full_logs, n_all = train(full := make())
    np.testing.assert_allclose(weights(sparing), weights(full), atol=1e-5)
    np.testing.assert_allclose(logs["train/projected_fraction"], full_logs["train/projected_fraction"])
    assert logs["train/projected_fraction"][-1] > 0 and n_seen < 0.8 * n_all
    assert logs["train/kl_to_average"][-1] > 0


def test_with_memory_the_average_policy_sees_every_image():
    model = make("CnnLstmPolicy", lstm_hidden_size=4)
    _, n_seen = train(model)
    assert n_seen == 36 + (model._n_updates - 3) * 18


def test_the_bfloat16_cnn_gives_nature_cnns_features_and_gradients_to_its_precision():
    th.manual_seed(0)
    space = spaces.Box(0, 255, (4, 36, 36), np.uint8)
    exact, rounded = NatureCNN(space, 16), BFloat16CNN(space, 16)
    rounded.load_state_dict(exact.state_dict())
    frames = th.rand(8, *space.shape)
    results = []
    for network in exact, rounded:
        features = network(frames)
        gradients = th.autograd.grad(features.square().sum(), list(network.parameters()))
        results.append((features.detach(), th.cat([each.ravel() for each in gradients])))
    for wanted, got in zip(*results, strict=True):
        assert got.dtype == th.float32 and 0 < (got - wanted).norm() / wanted.norm() < 0.05


def test_acer_trains_and_reloads_the_bfloat16_cnn(tmp_path):
    model = make(features_extractor_class=BFloat16CNN)
    before = weights(model)
    model.learn(24).save(tmp_path / "model")
    loaded = ACER.load(tmp_path / "model")
    assert type(loaded.policy.features_extractor) is BFloat16CNN
    assert weights(loaded) == pytest.approx(weights(model)) and (weights(model) != before).mean() > 0.1


def test_the_bfloat16_cnn_sees_a_step_taken_inside_the_callers_autocast():
    network, frames = BFloat16CNN(spaces.Box(0, 255, (1, 36, 36), np.uint8), 4), th.ones(1, 1, 36, 36)
    with th.autocast("cpu", th.bfloat16):
        network(frames)
        th.nn.init.constant_(network.linear[0].bias, 100)
        assert network(frames).min() > 50


def test_with_an_empty_net_arch_the_bfloat16_cnn_makes_the_default_network():
    rounded = make(features_extractor_class=BFloat16CNN, net_arch=[])
    np.testing.assert_array_equal(weights(rounded), weights(make()))
