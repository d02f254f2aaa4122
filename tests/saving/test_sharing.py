"""Weights that pass between algorithms, and between this package and plain SB3, act alike or are refused."""

import random

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import ACER, PPO, TRPO, DeepGA, PPOPenalty
from tests.contract.normalization import BOX, STATES, acts, measured
from tests.helpers import MaskedEnv, stamp_as_version, toy_envs

SMALL = {"n_steps": 16, "seed": 0}
SB3_WOULD_PLAY_WRONGLY = {
    "statistics": ({}, {"norm_obs": True}),
    "masks": ({"env_class": MaskedEnv}, {"use_masking": True}),
    "actions' offset": ({"action_space": spaces.Discrete(3, start=5)}, {}),
    "observations' offset": ({"observation_space": spaces.Discrete(3, start=1)}, {}),
}


@pytest.mark.parametrize("name", SB3_WOULD_PLAY_WRONGLY)
def test_plain_sb3_fails_on_a_policy_that_it_would_play_wrongly(name, tmp_path):
    env_kwargs, settings = SB3_WOULD_PLAY_WRONGLY[name]
    PPO("MlpPolicy", toy_envs(**env_kwargs), batch_size=16, **SMALL, **settings).learn(32).save(tmp_path / "model")
    with pytest.raises((ValueError, RuntimeError), match=r"needs_sb3_extra|obs_normalizer"):
        sb3.PPO.load(tmp_path / "model")


def test_plain_sb3_plays_a_policy_with_scaled_rewards_alike(tmp_path):
    model = PPO("MlpPolicy", toy_envs(action_space=BOX), batch_size=16, norm_reward=True, **SMALL).learn(64)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(acts(sb3.PPO.load(tmp_path / "model")), acts(model), atol=1e-6)


def test_loading_sb3s_file_leaves_the_global_generators(tmp_path):
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            th.get_rng_state().tolist(),
        )

    sb3.PPO("MlpPolicy", toy_envs(), seed=3).save(tmp_path / "theirs")
    random.random(), np.random.random(), th.rand(1)
    before = states()
    assert PPO.load(tmp_path / "theirs", toy_envs()).norm_obs is False
    assert states() == before


@pytest.mark.parametrize(("saver", "loader"), [(sb3.PPO, ACER), (TRPO, ACER), (ACER, PPOPenalty)])
def test_weights_for_another_activation_are_refused_until_it_is_named(saver, loader, tmp_path):
    source = saver("MlpPolicy", measured(), **SMALL).learn(32)
    source.save(tmp_path / "model")
    with pytest.raises(ValueError, match="activation_fn"):
        loader("MlpPolicy", measured()).set_parameters(tmp_path / "model")
    with pytest.raises(ValueError, match="activation_fn"):
        loader("MlpPolicy", measured()).set_parameters({"policy": source.policy.state_dict()}, exact_match=False)
    model = loader("MlpPolicy", measured(), policy_kwargs={"activation_fn": source.policy.activation_fn})
    model.set_parameters(tmp_path / "model")
    np.testing.assert_allclose(acts(model), acts(source), atol=1e-5)


@pytest.mark.parametrize("norm_obs", [True, False])
def test_the_ga_starts_from_a_policy_as_it_is_normalised(norm_obs):
    source = TRPO("MlpPolicy", measured(), norm_obs=norm_obs, **SMALL).learn(64)
    model = DeepGA.from_policy(source.policy, measured(), population_size=4, n_elite_candidates=2, seed=0)
    np.testing.assert_allclose(acts(model, STATES), acts(source, STATES), atol=1e-5)
    assert hasattr(model.learn(200).policy, "obs_normalizer") == norm_obs


def test_the_ga_refuses_to_normalise_a_policy_twice():
    source = TRPO("MlpPolicy", measured(), **SMALL).learn(32)
    with pytest.raises(ValueError, match="twice"):
        DeepGA.from_policy(source.policy, VecNormalize(measured()))


def test_a_file_of_a_later_format_is_refused(tmp_path):
    TRPO("MlpPolicy", toy_envs()).save(tmp_path / "model")
    stamp_as_version(99, tmp_path / "model.zip")
    with pytest.raises(ValueError, match="upgrade sb3_extra"):
        TRPO("MlpPolicy", toy_envs()).set_parameters(tmp_path / "model")
