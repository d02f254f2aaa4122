"""TRPO beside sb3-contrib's, at the defaults that the two share."""

from typing import Any

from benchmarks.speed_rows import BARE, Row, bare, learner


def row(name: str, env_id: str, n_envs: int, action_dimensions: int, **settings: Any) -> Row:
    # sb3-contrib averages the KL over action dimensions, so these give the two the same steps.
    converted = {"target_kl": 0.01 * action_dimensions, "cg_damping": 0.1 * action_dimensions}
    contenders = {
        "TRPO": learner("sb3_extra.TRPO", env_id, n_envs, **converted, **settings),
        "sb3-contrib TRPO": learner("sb3_contrib.TRPO", env_id, n_envs, **settings),
        BARE: bare(env_id, n_envs),
    }
    steps = max(n_envs * settings["n_steps"], 4096 if "policy" not in settings else 0)
    return Row(f"trpo-{name}-{n_envs}", f"{env_id}, n_envs {n_envs}", steps, contenders)


ROWS = [
    *(row("cartpole", "CartPole-v1", n_envs, 1, n_steps=2048) for n_envs in (1, 8)),
    *(row("cheetah", "HalfCheetah-v5", n_envs, 6, n_steps=2048) for n_envs in (1, 8)),
    row("cnn", "PongNoFrameskip-v4", 1, 1, policy="CnnPolicy", n_steps=256),
]
