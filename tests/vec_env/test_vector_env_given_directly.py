"""A Gymnasium vector env in place of a VecEnv."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from sb3_extra import PPO, DeepGA
from sb3_extra.vec_env import BatchedVecEnv

make = partial(gym.make_vec, "CartPole-v1", vectorization_mode="sync")


def test_the_constructor_load_and_set_env_take_it(tmp_path):
    given, wrapped = (PPO("MlpPolicy", env, n_steps=32, seed=0).learn(64) for env in (make(2), BatchedVecEnv(make(2))))
    np.testing.assert_array_equal(given.policy.parameters_to_vector(), wrapped.policy.parameters_to_vector())
    given.set_env(make(2))
    given.learn(64).save(tmp_path / "model")
    assert PPO.load(tmp_path / "model", make(4)).learn(128).n_envs == 4


@pytest.mark.filterwarnings("ignore:.*did not finish")
def test_a_gas_factory_may_return_one():
    model = DeepGA("MlpPolicy", make(2), n_workers=1, env_factory=partial(make, 2))
    assert model.learn(50).num_timesteps >= 50
