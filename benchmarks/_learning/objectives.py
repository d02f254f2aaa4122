"""The comparison of objectives in Table 1 of the PPO paper (Schulman et al. 2017, arXiv 1707.06347)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import gymnasium as gym

from .cells import Cell
from .records import Run

ALGO = "ppo_penalty"
TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"]
#: The paper's settings, with its 2048 steps a rollout spread over 8 envs.
SETTINGS = {
    "n_timesteps": "1000000",
    "n_envs": "8",
    "n_steps": "256",
    "n_epochs": "10",
    "batch_size": "64",
    "gamma": "0.99",
    "gae_lambda": "0.95",
    "recompute_advantage": "False",
    "ent_coef": "0.0",
    "learning_rate": "0.0003",
    "target_kl": "0.01",
    "policy_kwargs": "dict(log_std_init=0)",
}
RANDOM_EPISODES = 200


@dataclass(frozen=True)
class Objective:
    """A row of the paper's table, with the constant that scored best there."""

    label: str
    title: str
    arguments: dict[str, str]
    published: float

    def run(self, env: str, seed: int) -> Run:
        return Run(ALGO, env, seed, self.label, {**SETTINGS, **self.arguments})


_NO_PENALTY = {"adaptive_beta": "False", "initial_beta": "0"}
#: Best first, as the paper ranks them.
OBJECTIVES = [
    Objective("clipping", "Clipping, ε = 0.2", {**_NO_PENALTY, "clip_range": "0.2"}, 0.82),
    Objective("adaptive-beta", "Adaptive β, target 0.01", {}, 0.74),
    Objective("fixed-beta", "Fixed β = 3", {"adaptive_beta": "False", "initial_beta": "3"}, 0.72),
    Objective("no-penalty", "No clipping or penalty", _NO_PENALTY, -0.39),
]


def runs(seeds: Iterable[int]) -> list[Run]:
    return [objective.run(env, seed) for seed in seeds for env in TASKS for objective in OBJECTIVES]


def belongs(cell: Cell) -> bool:
    """Tell whether a cell holds runs of this comparison, and not another variant under one of its labels."""
    return any(Run.of(record) in runs([record["seed"]]) for record in cell.records)


def random_return(env_id: str) -> float:
    """Return the mean return of uniformly random actions."""
    total = 0.0
    with gym.make(env_id) as env:
        env.action_space.seed(RANDOM_EPISODES)  # Not an episode's seed, whose stream it would share.
        for seed in range(RANDOM_EPISODES):
            env.reset(seed=seed)
            done = False
            while not done:
                _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                total, done = total + float(reward), terminated or truncated
    return total / RANDOM_EPISODES


def normalized_scores(cells: Sequence[Cell], random_returns: Mapping[str, float]) -> dict[str, list[float]]:
    """
    Return each label's score on each seed, as a mean over the tasks.

    On each task random play scores 0 and the best run 1, as in the paper. Only seeds that every cell has count.
    """
    seeds = sorted(set.intersection(*({record["seed"] for record in cell.records} for cell in cells)))
    scores = {(cell.label, cell.env, record["seed"]): record["mean"] for cell in cells for record in cell.records}
    labels = list(dict.fromkeys(cell.label for cell in cells))

    def scaled(label: str, env: str, seed: int) -> float:
        best = max(scores[each, env, other] for each in labels for other in seeds)
        return (scores[label, env, seed] - random_returns[env]) / (best - random_returns[env])

    return {label: [fmean(scaled(label, env, seed) for env in random_returns) for seed in seeds] for label in labels}


def verdict(scores: Mapping[str, Sequence[float]]) -> str:
    """Rank the objectives by their normalised scores, and say which neighbours the seeds do not set apart."""
    published = [objective.label for objective in OBJECTIVES]
    measured = sorted(published, key=lambda label: -fmean(scores[label]))
    text = (
        f"Best mean first: {', '.join(measured)}. That is {'' if measured == published else 'not '}the paper's order."
    )
    close = [f"{above} and {below}" for above, below in pairwise(measured) if min(scores[above]) <= max(scores[below])]
    return f"{text} The seeds' scores overlap, and so rank nothing, for {', and for '.join(close)}." if close else text
