"""An env whose every value says where it came from."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_extra import ACER


class CountingEnv(gym.Env):
    """
    Observes (its name, the episode, the step) and rewards with their code. Odd episodes terminate, even ones time out.

    A final observation is far out, so that ``VecNormalize`` clips it.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(2)
    FAR = 1e4

    def __init__(self, name):
        self.name, self.length, self.episode = name, 3 + 4 * name, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return np.float32([self.name, self.episode, 0]), {}

    def step(self, action):
        reward = code(np.array([self.name, self.episode, self.t]))
        self.t += 1
        done, odd = self.t == self.length, self.episode % 2 == 1
        observation = np.float32([self.name, self.episode, self.FAR if done else self.t])
        return observation, reward, done and odd, done and not odd, {}


def code(observations):
    return observations @ [10_000, 100, 1]


def counting_envs(n_envs):
    return DummyVecEnv([lambda name=name: CountingEnv(name) for name in range(n_envs)])


def collector(env, policy="MlpPolicy", **settings):
    """An ACER that stores experience but never replays it or changes its policy."""
    defaults = {
        "n_steps": 5,
        "buffer_size": 1000,
        "learning_rate": 0.0,
        "replay_ratio": 1e-9,
        "norm_obs": False,
        "seed": 0,
    }
    return ACER(policy, env, **{**defaults, **settings})


def contents(model):
    (everything,) = model.replay_buffer.chunks(2**40)
    return everything


def assert_true_to_the_env(batch):
    """Check each transition's reward, ending and successor against what ``CountingEnv`` did."""
    name, episode, t = batch.inputs.observations.T
    last = t + 1 == 3 + 4 * name
    np.testing.assert_array_equal(batch.rewards, code(batch.inputs.observations))
    np.testing.assert_array_equal(batch.terminated, last & (episode % 2 == 1))
    expected = np.stack([name, episode, np.where(last, CountingEnv.FAR, t + 1)], axis=1)
    for column in range(3):
        successors = batch.next_values(batch.states().observations[:, column])
        np.testing.assert_array_equal(successors, np.where(batch.terminated, 0, expected[:, column]))
