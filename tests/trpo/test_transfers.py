"""What an update on torch would move between a GPU and the host."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from torch.overrides import TorchFunctionMode

from sb3_extra import TRPO
from tests.helpers import collect


class Traffic(TorchFunctionMode):
    """Counts the bytes of every array that becomes a tensor, and of every tensor that becomes an array."""

    moved = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, np.ndarray) or (args and isinstance(args[0], np.ndarray) and th.is_tensor(result)):
            self.moved += result.nbytes
        return result


class Still(gym.Env):
    """Has HalfCheetah's spaces."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (17,)), gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step([0])[0], {}

    def step(self, action):
        return self.np_random.standard_normal(17, np.float32), float(action[0]), False, False, {}


@pytest.mark.parametrize("width", [16, 256])
def test_parameter_vectors_stay_on_their_device(width):
    settings = {"n_steps": 64, "fast_path": False, "policy_kwargs": {"net_arch": [width, width]}, "seed": 0}
    model = TRPO("MlpPolicy", make_vec_env(Still, 32), **settings)
    collect(model)
    with Traffic() as traffic:
        model.train()
    assert 1e6 < traffic.moved < 6e6
