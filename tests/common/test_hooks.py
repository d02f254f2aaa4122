"""The public ways to extend an algorithm."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_extra import ACER, ACKTR, NPG, TRPO, DeepGA, PPOPenalty
from tests.helpers import History, collect, toy_envs, weights

ONE_STEP = {PPOPenalty: {"n_epochs": 1}, ACER: {"replay_ratio": 0}}


def make(algorithm, extra_loss=None, action_space=None, **kwargs):
    own = type("Own", (algorithm,), {"extra_loss": extra_loss} if extra_loss else {})
    settings = {"n_steps": 8, "seed": 0, "device": "cpu", **ONE_STEP[algorithm], **kwargs}
    return own("MlpPolicy", toy_envs(action_space=action_space), **settings)


@pytest.mark.parametrize("algorithm", ONE_STEP)
@pytest.mark.parametrize("action_space", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
def test_the_extra_losss_gradient_joins_the_step(algorithm, action_space):
    expected = []

    def extra_loss(self, batch):
        values, log_prob, _ = self.policy.evaluate_actions(batch.observations, batch.actions)
        loss = (batch.returns * (values[:, 0] + log_prob)).mean()
        gradients = th.autograd.grad(loss, list(self.policy.parameters()), retain_graph=True, materialize_grads=True)
        expected.extend([loss.item(), th.cat([each.ravel() for each in gradients]).detach()])
        return loss

    settings = {"learning_rate": 1, "max_grad_norm": np.inf, "policy_kwargs": {"optimizer_class": th.optim.SGD}}
    settings |= {"learn_std": True} if algorithm is ACER else {}
    plain, extended = (make(algorithm, each, action_space, **settings) for each in (None, extra_loss))
    history = History(extended)
    np.testing.assert_allclose(weights(plain.learn(1)) - weights(extended.learn(1)), expected[1], atol=1e-4)
    assert history.name_to_value["train/extra_loss"] == pytest.approx(expected[0])


@pytest.mark.parametrize("algorithm", ONE_STEP)
def test_an_extra_loss_selects_torch_and_may_be_none(algorithm, capsys):
    extended = make(algorithm, lambda self, batch: None, verbose=1).learn(32)
    assert "Using torch: extra_loss is overridden" in capsys.readouterr().out
    np.testing.assert_array_equal(weights(extended), weights(make(algorithm, fast_path=False).learn(32)))


@pytest.mark.parametrize("result", [0.5, th.zeros(3)])
def test_an_extra_loss_that_is_no_scalar_tensor_is_named(result):
    with pytest.raises(ValueError, match=r"Own\.extra_loss returned .* must be a scalar tensor"):
        make(PPOPenalty, lambda self, batch: result).learn(1)


@pytest.mark.parametrize("algorithm", [TRPO, ACKTR, DeepGA])
def test_an_algorithm_without_a_loss_refuses_an_extra_one(algorithm):
    own = type("Own", (algorithm,), {"extra_loss": lambda self, batch: None})
    with pytest.raises(ValueError, match=r"Own\.extra_loss cannot be honoured"):
        own("MlpPolicy", toy_envs()).learn(1)


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_natural_gradient_variant_chooses_its_surrogate_and_its_step(fast_path):
    class Backwards(NPG):
        def _surrogate(self, batch, log_prob):
            value, slopes = super()._surrogate(batch, log_prob)
            return -value, -slopes

        def _take_step(self, trial, direction, curvature):
            return float(trial.move(0.2 * direction))

    def change(algorithm):
        settings = {"n_steps": 8, "step_size": 0.1, "n_critic_updates": 0, "cg_max_steps": 3, "fast_path": fast_path}
        model = algorithm("MlpPolicy", toy_envs(), seed=0, **settings)
        collect(model)
        before = weights(model)
        model.train()
        return weights(model) - before

    assert np.abs(change(NPG)).max() > 1e-3
    np.testing.assert_allclose(change(Backwards), -2 * change(NPG), atol=1e-6)
