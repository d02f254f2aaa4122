import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import ACKTR, NPG, TRPO, VineTRPO


@pytest.mark.parametrize(
    ("algorithm", "steps", "settings"),
    [
        (TRPO, 12_000, {"n_steps": 128}),
        (TRPO, 12_000, {"n_steps": 128, "critic_update": "trust_region", "n_critic_updates": 3, "critic_epsilon": 0.1}),
        (NPG, 12_000, {"n_steps": 128}),
        (VineTRPO, 30_000, {"n_steps": 128, "n_branch_states": 64, "branch_length": 16, "target_kl": 0.02}),
        (ACKTR, 16_000, {}),
    ],
)
def test_learns_cartpole(algorithm, steps, settings):
    env = VecNormalize(make_vec_env("CartPole-v1", 8))
    model = algorithm("MlpPolicy", env, seed=0, **settings).learn(steps)
    assert evaluate_policy(model, env, 8, deterministic=False)[0] > 100  # a random policy gets 22
