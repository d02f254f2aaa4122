"""ACER really learns: values that are known, and tasks from vectors and pixels."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import ACER
from tests.helpers import collect

GAMMA = 0.8


class SmallMdp(gym.Env):
    """Three states, of which the first action in the last one terminates; and a time limit."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)
    SUCCESSORS = np.array([[1, 0], [2, 0], [-1, 1]])
    REWARDS = np.array([[0, 1], [0.5, -1], [2, 0]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = int(self.np_random.integers(3)), 0
        return self.state, {}

    def step(self, action):
        reward, successor = self.REWARDS[self.state, action], self.SUCCESSORS[self.state, action]
        self.state, self.t = max(successor, 0), self.t + 1
        return self.state, reward, successor < 0, self.t == 4, {}

    @classmethod
    def q_values(cls, probs):
        moves = (cls.SUCCESSORS[..., None] == np.arange(3))[..., None] * probs
        return np.linalg.solve(np.eye(6) - GAMMA * moves.reshape(6, 6), cls.REWARDS.ravel()).reshape(3, 2)


class Lever(gym.Env):
    """One state, in which the reward is the action."""

    observation_space, action_space = spaces.Discrete(1), spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action[0]), False, False, {}


def evaluated_off_policy(env_class, bias, n_updates, **settings):
    """Collect with the initial policy, then fix another one and train the critic on replay alone."""
    settings |= {
        "norm_reward": False,
        "gamma": GAMMA,
        "n_steps": 10,
        "n_replay_segments": 16,
        "seed": 0,
        "device": "cpu",
    }
    model = ACER("MlpPolicy", make_vec_env(env_class, 8, seed=0), **settings)
    for _ in range(25):
        collect(model)
    for rate in np.linspace(0.03, 0.001, n_updates // 50):
        model.lr_schedule = lambda _, rate=rate: rate
        update = model._make_update(model._choose_backend())
        model._update_learning_rate(model.policy.optimizer)
        for _ in range(50):
            with th.no_grad():
                model.policy.action_net.weight.zero_(), model.policy.action_net.bias.copy_(th.tensor(bias))
            update(model._sample_replay())
    return model.policy.requires_grad_(False)


def test_the_critic_finds_a_small_mdps_values_from_off_policy_data():
    target = [0.85, 0.15]
    policy = evaluated_off_policy(SmallMdp, np.log(target), 600, policy_kwargs={"net_arch": []})
    expected = SmallMdp.q_values(np.array(target))
    assert np.abs(expected - SmallMdp.q_values(np.array([0.5, 0.5]))).max() > 0.3
    np.testing.assert_allclose(policy.value_net(th.eye(3)), expected, atol=0.01)


def test_the_dueling_critic_finds_known_values_from_off_policy_data():
    # The behaviour's mean is 0 and the policy's 0.3, so V = 0.3 / (1 − γ), and A is the action plus a constant.
    policy_kwargs = {"net_arch": [], "advantage_arch": [8], "log_std_init": np.log(0.4)}
    # Fitting through n samples' noise shrinks A by about n / (n + 1), so take many.
    policy = evaluated_off_policy(Lever, [0.3], 500, policy_kwargs=policy_kwargs, n_sdn_samples=30)
    assert policy.predict_values(th.zeros(1)).item() == pytest.approx(1.5, abs=0.1)
    low, high = policy.advantage_net(th.tensor([[1, 0.0], [1, 0.5 / 2]]))
    assert (high - low).item() == pytest.approx(0.5, abs=0.08)


def test_learns_cartpole_with_its_defaults():
    env = VecNormalize(make_vec_env("CartPole-v1", 8, seed=0))
    model = ACER("MlpPolicy", env, seed=0).learn(20_000)
    env.training = False
    assert evaluate_policy(model, env, 8)[0] > 200


class Matching(gym.Env):
    """Shows one of two cues, and pays at once for the action that matches it. Chance earns a half at most."""

    def __init__(self, action_space, answers, pixels=False):
        self.action_space, self.answers, self.pixels = action_space, np.array(answers), pixels
        self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8) if pixels else spaces.Discrete(2)

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        if not self.pixels:
            return self.cue
        image = self.np_random.integers(60, size=(36, 36, 1), dtype=np.uint8)
        top, left = self.np_random.integers(28), 18 * self.cue + self.np_random.integers(10)
        image[top : top + 8, left : left + 8] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = 1 - float(np.mean(np.abs(action - self.answers[self.cue])))
        return self.observe(), reward, True, False, {}


def matching_score(policy, steps, settings, **task):
    env = make_vec_env(Matching, 4, seed=0, env_kwargs=task)
    model = ACER(policy, env, n_steps=4, learning_starts=64, buffer_size=2000, seed=0, **settings)
    return evaluate_policy(model.learn(steps), env, 100)[0]


@pytest.mark.parametrize(
    ("action_space", "answers", "learn_std"),
    [
        (spaces.Box(-1, 1, (2,)), [[0.5, -0.5], [-0.5, 0.5]], False),
        (spaces.Box(-1, 1, (2,)), [[0.5, -0.5], [-0.5, 0.5]], True),
        (spaces.MultiDiscrete([2, 3]), [[0, 2], [1, 0]], False),
        (spaces.MultiBinary(2), [[0, 1], [1, 0]], False),
    ],
    ids=["box", "box-learned-std", "multi-discrete", "multi-binary"],
)
def test_learns_with_the_dueling_network(action_space, answers, learn_std):
    assert matching_score("MlpPolicy", 1500, {"learn_std": learn_std}, action_space=action_space, answers=answers) > 0.9


def test_learns_from_pixels():
    settings = {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 64}}, "replay_ratio": 2}
    assert (
        matching_score("CnnPolicy", 1000, settings, action_space=spaces.Discrete(2), answers=[0, 1], pixels=True) > 0.9
    )
