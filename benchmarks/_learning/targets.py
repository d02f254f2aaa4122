"""The cells of the results, and the score that each should reach."""

from dataclasses import dataclass

OURS = ["ppo_penalty", "acer", "trpo_extra", "npg", "trpo_vine", "acktr", "deep_ga", "ppo_extra"]
PEERS = ["ppo", "trpo", "ars"]
SMALL_TASKS = {"CartPole-v1": 495, "Acrobot-v1": -90, "Pendulum-v1": -200, "LunarLander-v3": 200}
MUJOCO_TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"]


@dataclass(frozen=True)
class Target:
    """The mean of ``n_seeds`` runs, each with a budget of at most ``max_steps``, should reach ``score``."""

    score: float
    max_steps: int = 1_000_000
    n_seeds: int = 3


_MUJOCO_SCORES = {
    "ppo_penalty": [5000, 3000, 3500],
    "acer": [4500, 2000, 2000],
    "trpo_extra": [4500, 3400, 4500],
    "npg": [3500],
    "acktr": [3000],
}
TARGETS: dict[tuple[str, str], Target] = {
    **{
        (algo, env): Target(score, 5_000_000 if algo in ("trpo_vine", "deep_ga") else 1_000_000)
        for algo in OURS
        for env, score in SMALL_TASKS.items()
    },
    **{
        (algo, env): Target(score)
        for algo, scores in _MUJOCO_SCORES.items()
        for env, score in zip(MUJOCO_TASKS, scores, strict=False)
    },
    ("deep_ga", "HalfCheetah-v5"): Target(6454, 60_000_000, n_seeds=1),
}
