"""
Files that earlier releases saved, a folder per format version. They must never be changed or made again.

``python -m tests.released FOLDER [NAME ...]`` makes a new folder, for a new format version or new classes. Its
``expected.json`` lists its files, each named for its class up to the first underscore. A folder ``runs_RELEASE``
is a log folder of the command, which tests/zoo/test_released_runs.py opens.
"""

import json

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

OBSERVATIONS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


class Masked(gym.ActionWrapper):
    """Three torques, of which the one that the pendulum swings with is illegal."""

    action_space = gym.spaces.Discrete(3)

    def action(self, action):
        return np.float32([action - 1])

    def action_masks(self):
        return np.arange(3) - 1 != np.sign(self.unwrapped.state[1])


def picture(observation):
    return np.resize(np.uint8(127 + 15 * observation), (1, 36, 36))


def pictured(env):
    return gym.wrappers.TransformObservation(Masked(env), picture, gym.spaces.Box(0, 255, (1, 36, 36), np.uint8))


def make_env(name=""):
    """The env of the file with this name."""
    wrapper = pictured if "BFloat16" in name else Masked if "Masked" in name else None
    env = make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 7}, wrapper_class=wrapper)
    env = VecNormalize(env) if "VecNormalize" in name else env
    return VecFrameStack(env, 2) if "Stacked" in name else env


def observations_for(model):
    if len(model.observation_space.shape) == 3:
        return np.stack([picture(each) for each in OBSERVATIONS])
    return np.tile(OBSERVATIONS, model.observation_space.shape[0] // 3)


def numbers(value):
    """The sum of the magnitudes of all tensors in a state dict, however nested."""
    if isinstance(value, dict):
        return numbers(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(numbers, value))
    return value.double().abs().sum().item() if isinstance(value, th.Tensor) else 0


def describe(model):
    """What a model predicts, and a fingerprint of all else that it has learned."""
    masks = np.array([True, False, True]) if model.use_masking else None
    actions, state = model.predict(observations_for(model), deterministic=True, action_masks=masks)
    return {
        "actions": actions.ravel().tolist(),
        "state": np.ravel(state or []).tolist(),
        "use_masking": model.use_masking,
        "sequence_length": getattr(model, "sequence_length", None) or 0,
        "num_timesteps": model.num_timesteps,
        "beta": getattr(model, "beta", 0),
        **{name: numbers(state) for name, state in model.get_parameters().items()},
    }


def describe_replay(model):
    batch = model.replay_buffer.sample(200, model.n_steps, np.random.default_rng(0))
    np.nan_to_num(batch.inputs.observations, copy=False)  # format 2 marks a stack's empty frames so
    return {
        "transitions": len(model.replay_buffer),
        **{name: np.unique(getattr(batch.inputs, name)).tolist() for name in ("observations", "actions")},
        **{name: np.unique(getattr(batch, name)).tolist() for name in ("rewards", "behaviour")},
        **{
            name: [float(np.abs(getattr(each, name)).sum()) for each in (batch.inputs, batch.finals)]
            for name in ("masks", "state", "starts")
            if getattr(batch.inputs, name) is not None
        },
    }


def read_expected(folder):
    return json.loads((folder / "expected.json").read_text())
