from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

import sb3_extra
from tests.helpers import weights
from tests.released import describe, describe_replay, read_expected

HERE = Path(__file__).parent
FOLDERS = ["format_1"]


def assert_same(actual, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("name", sb3_extra.__all__)
def test_a_released_model_opens_whole_and_goes_on_learning(folder, name):
    env = make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 7})
    model = getattr(sb3_extra, name).load(HERE / folder / name, env)
    assert_same(describe(model), read_expected(HERE / folder)[name])
    before = weights(model)
    assert not np.array_equal(weights(model.learn(200, reset_num_timesteps=False)), before)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_released_replay_buffer_opens_whole(folder):
    model = sb3_extra.ACER.load(HERE / folder / "ACER")
    model.load_replay_buffer(HERE / folder / "ACER_replay.pkl")
    assert_same(describe_replay(model), read_expected(HERE / folder)["ACER_replay"])
