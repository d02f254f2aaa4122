"""K-FAC where theory says that it is exact, and what ACKTR does with it."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from torch import nn

from sb3_extra import ACKTR
from sb3_extra.common.torch_layers import BFloat16CNN
from sb3_extra.saving import migrations
from sb3_extra.trpo import _kronecker
from sb3_extra.trpo._kfac import KFAC, recording_calls
from sb3_extra.trpo._kronecker import damped_inverses
from tests.helpers import IMAGE, History, KLMeter, SmallExtractor, collect, stamp_as_version, toy_envs, weights

BOX = spaces.Box(-1, 1, (3,), np.float32)


def observed(network, inputs, cotangents):
    kfac = KFAC(list(network.parameters()), lr=np.inf)
    with recording_calls(network) as calls:
        outputs = network(inputs)
    kfac.observe(calls, (outputs * cotangents).sum(), len(inputs), 0.99, {})
    return kfac


def flat(tensors):
    return th.cat([each.flatten() for each in tensors])


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Linear(4, 3), (4,)),
        (lambda: nn.Linear(4, 3, bias=False), (4,)),
        (lambda: nn.Conv2d(2, 2, 2), (2, 3, 4)),
        (lambda: nn.Conv2d(1, 2, (2, 3), stride=2, padding=1, dilation=(2, 1)), (1, 5, 4)),
    ],
)
def test_a_linear_gaussian_model_gets_its_exact_natural_gradient(build, shape):
    # With constant Gaussian noise the output gradients are independent of the inputs and between positions, which is
    # all that K-FAC assumes. Each input meets each column of the noise's root, so that the expectations are exact.
    th.manual_seed(0)
    layer, inputs = build().double(), th.randn(12, *shape, dtype=th.float64)
    channels, *grid = layer(inputs).shape[1:]
    mixing = th.randn(channels, channels, dtype=th.float64) + 2 * th.eye(channels)
    roots = th.kron(mixing, th.eye(int(np.prod(grid)))).reshape(-1, channels, *grid)
    cotangents = roots.repeat(12, *[1] * (roots.ndim - 1)) * len(roots) ** 0.5
    inputs = inputs.repeat_interleave(len(roots), dim=0)
    parameters = list(layer.parameters())
    pairs = zip(inputs, cotangents, strict=True)
    scores = th.stack([flat(th.autograd.grad((layer(x[None]) * e).sum(), parameters)) for x, e in pairs])
    fisher = scores.T @ scores / len(scores)

    kfac = observed(layer, inputs, cotangents)
    kfac.refresh_inverses(damping=1e-24)
    gradients = {each: th.randn_like(each) for each in parameters}
    before = flat(parameters).detach()
    kfac.natural_step(gradients, max_kl=0.01, damping=1e-24, momentum=0.0)
    natural = th.linalg.solve(fisher, flat(gradients.values()))
    expected = -natural * (2 * 0.01 / (natural @ fisher @ natural)) ** 0.5
    np.testing.assert_allclose(flat(parameters).detach() - before, expected, atol=1e-8)


def test_an_in_place_activation_does_not_disturb_the_factors():
    th.manual_seed(0)
    layer, inputs, cotangents = nn.Linear(3, 4), th.randn(20, 3), th.randn(20, 4)
    one, other = (observed(nn.Sequential(layer, nn.ReLU(flag)), inputs, cotangents) for flag in (True, False))
    assert th.equal(one.state[layer.weight]["g"], other.state[layer.weight]["g"])


def test_other_layers_get_an_unbiased_diagonal():
    th.manual_seed(0)
    layer, inputs = nn.PReLU(2), -th.tensor([[1.0, 3.0]]).repeat(8, 1)
    kfac = KFAC([layer.weight], lr=1.0)
    for _ in range(600):
        kfac.observe({}, (layer(inputs) * th.randn(8, 2)).sum(), 8, 0.9999, {})
    natural = kfac.precondition({layer.weight: th.ones(2)}, damping=0.0)[layer.weight]
    np.testing.assert_allclose(natural, [1, 1 / 9], rtol=0.2)


def test_a_factor_that_is_not_positive_definite_has_no_inverse():
    assert damped_inverses(th.tensor([[1.0, 5.0], [5.0, 1.0]]), th.eye(2), 0.01) is None


def test_steps_have_about_the_kl_that_was_asked_for():
    settings = {
        "n_steps": 512,
        "kfac_update": 1,
        "momentum": 0,
        "learning_rate": 100.0,
        "kfac_clip": 0.002,
        "kfac_damping": 1e-4,
    }
    model = ACKTR("MlpPolicy", toy_envs(action_space=BOX), seed=0, policy_kwargs={"net_arch": []}, **settings)
    history, meter = History(model), KLMeter()
    model.learn(1024 * 3, meter)
    np.testing.assert_allclose(meter.kls, 0.002, rtol=0.2)
    np.testing.assert_allclose(history["train/kl"], meter.kls, rtol=0.02)


def test_a_zero_gradient_leaves_the_actor_exactly_despite_momentum():
    model = ACKTR("MlpPolicy", toy_envs(action_space=BOX), ent_coef=0, momentum=0.9, norm_obs=False, seed=0).learn(120)
    history, before = History(model), copy.deepcopy(model.policy.state_dict())
    collect(model)
    model.rollout_buffer.advantages[:] = 0
    model.train()
    changed = {name for name, value in model.policy.state_dict().items() if not th.equal(value, before[name])}
    assert changed == {name for name in before if "value_net" in name}
    assert history["train/actor_step_size"] == [0]


def test_a_network_with_other_layers_trains_them_too():
    policy_kwargs = {"features_extractor_class": SmallExtractor, "features_extractor_kwargs": {"batch_norm": True}}
    model = ACKTR("MlpPolicy", toy_envs(), policy_kwargs=policy_kwargs, seed=0).learn(120)
    assert (model.policy.features_extractor.net[2].weight != 1).all()
    assert np.isfinite(weights(model)).all()


def test_another_optimiser_is_refused():
    with pytest.raises(ValueError, match="optimizer_class"):
        ACKTR("MlpPolicy", toy_envs(), policy_kwargs={"optimizer_class": th.optim.SGD})


def dense(sketch):
    strongest = sketch[1:].T @ sketch[1:]
    return strongest + th.diag(sketch[0] - strongest.diagonal())


@pytest.mark.parametrize("n_rows", [5, 600])
def test_a_wide_factor_keeps_its_diagonal_and_its_strong_directions_and_inverts_exactly(n_rows, monkeypatch):
    monkeypatch.setattr(_kronecker, "WIDEST_SQUARE", 80)
    generator = th.Generator().manual_seed(0)
    pattern, gradients = th.randn(3, 100, generator=generator), th.randn(n_rows, 2, generator=generator)
    batches = [th.randn(n_rows, 3, generator=generator) @ pattern for _ in range(2)]
    batches = [each + 0.1 * th.randn(each.shape, generator=generator) for each in batches]
    (old, _), (new, g) = (_kronecker.factors(each, gradients, n_rows) for each in batches)
    sketch = _kronecker.blend(old, new, 0.25)
    exact = sum(weight * each.T @ each / n_rows for weight, each in zip((0.75, 0.25), batches, strict=True))
    assert len(sketch) <= 65
    th.testing.assert_close(sketch[0], exact.diagonal())
    assert (dense(sketch) - exact).norm() < (1e-5 if n_rows == 5 else 0.2) * exact.norm()

    kept = sketch.clone()
    kept[0] = kept[0].maximum(kept[1:].square().sum(dim=0))  # a few rows may overstate a part of the diagonal
    matrix = th.randn(4, 100, generator=generator)
    ours, theirs = (_kronecker.damped_inverses(each, g, 0.01)[0] for each in (kept, dense(kept)))
    th.testing.assert_close(_kronecker.times_inverse(matrix, ours), matrix @ theirs, atol=2e-3, rtol=1e-3)


def test_acktr_steps_alike_with_a_sketch_that_has_room_for_all_rows(monkeypatch):
    def trained():
        env = toy_envs(observation_space=spaces.Box(0, 1, (90,)))
        model = ACKTR("MlpPolicy", env, n_steps=8, kfac_update=1, seed=0, policy_kwargs={"net_arch": [8]})
        before = weights(model)
        return weights(model.learn(48)) - before, model.policy.optimizer.state[
            model.policy.mlp_extractor.policy_net[0].weight
        ]

    expected, state = trained()
    assert state["a"].shape == (91, 91)
    monkeypatch.setattr(_kronecker, "WIDEST_SQUARE", 80)
    actual, state = trained()
    assert state["a"].shape == (49, 91)
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


def test_a_sketch_that_overstates_its_diagonal_has_a_positive_inverse():
    sketch = th.tensor([[1.0, 1.0, 3.0], [2.0, 0.0, 1.0]])
    inverse = damped_inverses(sketch, th.tensor([[5 / 3]]), 0.01)[0]
    expected = th.tensor([[4.0, 0, 2], [0, 1, 0], [2, 0, 3]]) + 0.1 * th.eye(3)
    th.testing.assert_close(_kronecker.times_inverse(expected, inverse), th.eye(3), atol=1e-4, rtol=0)


def test_a_batch_that_is_not_finite_is_left_out_of_a_wide_factor(monkeypatch):
    monkeypatch.setattr(_kronecker, "WIDEST_SQUARE", 80)
    assert not observed(nn.Linear(90, 2), th.full((5, 90), th.nan), th.ones(5, 2)).state


def test_a_file_with_a_wide_square_factor_goes_on_with_a_sketch(monkeypatch, tmp_path):
    env = toy_envs(observation_space=spaces.Box(0, 1, (90,)))
    ACKTR("MlpPolicy", env, n_steps=4, kfac_update=2, norm_obs=False, seed=0).learn(8).save(tmp_path / "model")
    stamp_as_version(2, tmp_path / "model.zip")
    monkeypatch.setattr(migrations, "_WIDEST_SQUARE_FACTOR", 80)
    monkeypatch.setattr(_kronecker, "WIDEST_SQUARE", 80)
    model = ACKTR.load(tmp_path / "model", env)
    history = History(model)
    observations = th.as_tensor(model.learn(8).rollout_buffer.observations).reshape(8, 90)
    sketch = model.policy.optimizer.state[model.policy.mlp_extractor.policy_net[0].weight]["a"].cpu()
    th.testing.assert_close(sketch[0, :90], observations.square().mean(dim=0))
    model.learn(8)
    assert (history["train/actor_step_size"] > 0).all()


def test_acktr_steps_alike_on_a_cnn_in_bfloat16():
    def step(extractor):
        network = {"features_extractor_class": extractor, "features_extractor_kwargs": {"features_dim": 16}}
        env = toy_envs(observation_space=IMAGE)
        model = ACKTR("CnnPolicy", env, n_steps=8, seed=0, policy_kwargs={**network, "net_arch": []})
        before = weights(model)
        return weights(model.learn(1)) - before

    exact = step(NatureCNN)
    assert np.linalg.norm(step(BFloat16CNN) - exact) < 0.3 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["learning_rate", "kfac_clip"])
def test_a_schedule_that_has_run_out_is_no_failure(name):
    model = ACKTR("MlpPolicy", toy_envs(), seed=0, **{name: lambda left: 0.01 * left})
    history = History(model)
    model.learn(1)
    assert history["train/actor_step_size"] == [0]
