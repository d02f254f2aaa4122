"""Every algorithm but vine trains on a BatchedVecEnv."""

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecNormalize

import sb3_extra
from sb3_extra.vec_env import BatchedVecEnv, _infos
from tests.vec_env.test_batched import Walk

OFF_POLICY = {"learning_starts": 32, "train_freq": 8, "batch_size": 16, "buffer_size": 256}
GA = {"population_size": 8, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1, "max_episode_steps": 20}
GRADIENT_METHODS = [
    (sb3_extra.PPO, {"n_steps": 16}),
    (sb3_extra.PPOPenalty, {"n_steps": 16}),
    (sb3_extra.ACER, {"n_steps": 8, "learning_starts": 32, "buffer_size": 256}),
    (sb3_extra.TRPO, {"n_steps": 16}),
    (sb3_extra.NPG, {"n_steps": 16}),
    (sb3_extra.ACKTR, {"n_steps": 16}),
    (sb3.PPO, {"n_steps": 16, "n_epochs": 2}),
    (sb3.A2C, {}),
    (sb3.DQN, OFF_POLICY),
    (sb3.SAC, OFF_POLICY),
]


def trained(algorithm, policy, env, **settings):
    model = algorithm(policy, env, seed=0, device="cpu", **settings).learn(128)
    return model.policy.state_dict(), [episode["r"] for episode in model.ep_info_buffer]


@pytest.mark.parametrize("algorithm, settings", GRADIENT_METHODS, ids=lambda value: getattr(value, "__name__", ""))
def test_the_weights_are_those_learned_on_dummy_vec_env(algorithm, settings):
    env_id, limit = "Pendulum-v1" if algorithm is sb3.SAC else "CartPole-v1", {"max_episode_steps": 12}
    envs = BatchedVecEnv(gym.make_vec(env_id, 4, "sync", **limit)), make_vec_env(env_id, 4, env_kwargs=limit)
    (ours, episodes), (theirs, expected) = (
        trained(algorithm, "MlpPolicy", VecNormalize(env), policy_kwargs={"net_arch": [8]}, **settings) for env in envs
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert episodes and episodes == pytest.approx(expected)


def test_sb3_contribs_masks_are_read():
    envs = BatchedVecEnv(SyncVectorEnv([Walk] * 4)), make_vec_env(Walk, 4)
    ours, theirs = (trained(sb3_contrib.MaskablePPO, "MultiInputPolicy", env, n_steps=16)[0] for env in envs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.filterwarnings("error:Evaluation environment")
@pytest.mark.parametrize("algorithm, settings", [(sb3_extra.PPOPenalty, {"n_steps": 32}), (sb3_extra.DeepGA, GA)])
def test_a_seeded_run_on_envpool_repeats_and_is_logged(algorithm, settings, tmp_path):
    envpool = pytest.importorskip("envpool", reason="EnvPool needs Python 3.11")
    models = []
    for pool_seed in (1, 2):
        env = BatchedVecEnv(envpool.make_gymnasium("CartPole-v1", num_envs=4, seed=pool_seed), tmp_path)
        models.append(algorithm("MlpPolicy", env, seed=0, device="cpu", **settings).learn(2000))
    torch.testing.assert_close(*(model.policy.state_dict() for model in models), rtol=0, atol=0)
    logged = [episode["r"] for episode in models[1].ep_info_buffer]
    assert logged and list(load_results(str(tmp_path))["r"])[-len(logged) :] == logged
    assert evaluate_policy(models[1], env, 4)[0] >= 8


def test_the_ga_learns_where_envs_end_at_different_steps():
    class Arm(gym.Env):
        """An episode of any length pays 1 for always taking action 1."""

        observation_space, action_space = gym.spaces.Box(1, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.left = self.length = self.np_random.integers(1, 9)
            return np.ones(1, np.float32), {}

        def step(self, action):
            self.left -= 1
            return np.ones(1, np.float32), action / self.length, self.left == 0, False, {}

    env = BatchedVecEnv(SyncVectorEnv([Arm] * 3))
    model = sb3_extra.DeepGA("MlpPolicy", env, seed=0, device="cpu", **GA).learn(300)
    assert evaluate_policy(model, env, 6)[0] == pytest.approx(1, abs=1e-5)


def test_vine_refuses_it():
    with pytest.raises(ValueError, match="VineTRPO cannot restore the envs in a BatchedVecEnv"):
        sb3_extra.VineTRPO("MlpPolicy", VecNormalize(BatchedVecEnv(gym.make_vec("CartPole-v1", 2, "sync"))))


def test_learning_makes_no_info_of_an_env_whose_episode_goes_on(monkeypatch):
    made, rows = [], _infos.rows
    monkeypatch.setattr(_infos, "rows", lambda columns, envs, length: made.extend(envs) or rows(columns, envs, length))
    env = BatchedVecEnv(gym.make_vec("CartPole-v1", 32, "vector_entry_point"))
    sb3_extra.PPO("MlpPolicy", env, n_steps=6, n_epochs=1, seed=0).learn(1)
    assert len(made) == 32  # those of the reset
