"""A refusal or a warning says what to do, and that works."""

import warnings

import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import ACER, ACKTR, PPO, TRPO, PPOPenalty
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


@pytest.mark.parametrize("algorithm", [ACER, ACKTR])
@pytest.mark.parametrize(("bound", "wrap", "expected"), [(8, None, 1), (8, VecNormalize, 0), (1, None, 0)])
def test_raw_observations_get_one_warning(algorithm, bound, wrap, expected):
    env = toy_envs(observation_space=spaces.Box(-bound, bound, (3,)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        algorithm("MlpPolicy", wrap(env) if wrap else env, n_steps=4).learn(16).learn(16)
    assert sum("normalize: true" in str(each.message) for each in caught) == expected
