"""PPO-Penalty beside SB3's and SBX's PPO."""

from typing import Any

from benchmarks.speed_rows import BARE, Row, bare, learner

OURS, SB3 = "sb3_extra.PPOPenalty", "stable_baselines3.PPO"
SETTINGS: dict[str, Any] = {"n_steps": 2048, "n_epochs": 10, "batch_size": 64}
PIXELS: dict[str, Any] = {"policy": "CnnPolicy", "n_steps": 128, "n_epochs": 4, "batch_size": 128}


def fast_path(name: str, env_id: str, n_envs: int, n_steps: int = 2048) -> Row:
    settings = {**SETTINGS, "n_steps": n_steps}
    contenders = {
        "PPOPenalty": learner(OURS, env_id, n_envs, **settings),
        "SB3 PPO": learner(SB3, env_id, n_envs, **settings),
        "SBX PPO": learner("sbx.PPO", env_id, n_envs, **settings),
        BARE: bare(env_id, n_envs),
    }
    steps = 2048 * max(n_envs, 2)
    return Row(f"ppo-{name}-{n_envs}", f"{env_id}, n_envs {n_envs}, n_steps {n_steps}", steps, contenders)


def torch_path(name: str, env_id: str, n_envs: int, settings: dict[str, Any]) -> Row:
    contenders = {
        "PPOPenalty on torch": learner(OURS, env_id, n_envs, fast_path=False, **settings),
        "SB3 PPO": learner(SB3, env_id, n_envs, **settings),
    }
    steps = n_envs * settings["n_steps"]
    return Row(f"ppo-torch-{name}-{n_envs}", f"{env_id}, n_envs {n_envs}", steps, contenders)


ROWS = [
    *(fast_path("cartpole", "CartPole-v1", n_envs) for n_envs in (1, 8)),
    *(fast_path("cheetah", "HalfCheetah-v5", n_envs) for n_envs in (1, 8)),
    fast_path("cheetah-short", "HalfCheetah-v5", 8, n_steps=256),
    *(torch_path("mlp", "HalfCheetah-v5", n_envs, SETTINGS) for n_envs in (1, 8)),
    *(torch_path("cnn", "PongNoFrameskip-v4", n_envs, PIXELS) for n_envs in (1, 8)),
]
