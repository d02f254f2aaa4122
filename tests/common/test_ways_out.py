"""A refusal or a warning says what to do, and that works."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces

from sb3_extra import ACER, ACKTR, PPO, TRPO, DeepGA, PPOPenalty
from tests.helpers import toy_envs, weights


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    ("saver", "loader"), [(TRPO, PPOPenalty), (ACKTR, PPO), (PPO, ACKTR), (sb3.A2C, TRPO), (sb3.PPO, PPOPenalty)]
)
def test_set_parameters_takes_the_weights_of_another_algorithms_file(saver, loader, tmp_path):
    source = saver("MlpPolicy", toy_envs(), n_steps=8, seed=0).learn(1)
    source.save(tmp_path / "model")
    with pytest.raises(ValueError, match="set_parameters"):
        loader.load(tmp_path / "model")
    model = loader("MlpPolicy", toy_envs(), n_steps=8, seed=1)
    model.set_parameters(str(tmp_path / "model"))
    np.testing.assert_array_equal(weights(model), weights(source))
    assert 0 < np.abs(weights(model.learn(1)) - weights(source)).max() < 1


def test_weights_that_do_not_fit_are_still_refused(tmp_path):
    ACKTR("MlpPolicy", toy_envs(), policy_kwargs={"net_arch": [64]}).save(tmp_path / "model")
    with pytest.raises(RuntimeError, match="Missing key"):
        PPOPenalty("MlpPolicy", toy_envs()).set_parameters(tmp_path / "model")


@pytest.mark.parametrize("action_space", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
@pytest.mark.parametrize(("saver", "loader"), [(ACER, TRPO), (ACER, PPOPenalty), (PPOPenalty, ACER)])
def test_the_actor_passes_between_acer_and_the_others(saver, loader, action_space, tmp_path):
    def make(algorithm, seed):
        settings = {"n_steps": 32, "seed": seed, "policy_kwargs": {"activation_fn": th.nn.Tanh}}
        return algorithm("MlpPolicy", toy_envs(action_space=action_space), **settings)

    source, model = make(saver, 0).learn(1), make(loader, 1)
    source.save(tmp_path / "model")
    model.set_parameters(tmp_path / "model")
    for policy in (model.policy, getattr(model, "average_policy", model.policy)):
        for part in ("mlp_extractor", "action_net"):
            th.testing.assert_close(*(getattr(each, part).state_dict() for each in (policy, source.policy)))
    assert np.isfinite(weights(model.learn(1))).all()


def test_the_gas_files_have_their_own_way_out(tmp_path):
    DeepGA("MlpPolicy", toy_envs()).save(tmp_path / "ga")
    TRPO("MlpPolicy", toy_envs()).save(tmp_path / "trpo")
    with pytest.raises(ValueError, match=r"use DeepGA\.load$"):
        TRPO.load(tmp_path / "ga")
    with pytest.raises(ValueError, match=r"no weight in .* has a place"):
        TRPO("MlpPolicy", toy_envs()).set_parameters(tmp_path / "ga", exact_match=False)
    with pytest.raises(ValueError, match=r"TRPO\.load and then.*DeepGA\.from_policy"):
        DeepGA.load(tmp_path / "trpo")
