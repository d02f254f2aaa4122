"""Score a finished RL Zoo run."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_extra.zoo import register

CURVE_POINTS = 50
MAX_BATCH = 50
# Training seeds its envs with seed, seed + 1, ...; these are far from any of them.
FIRST_EVALUATION_SEED = 1_000_000_000


def measure(algo: str, env_id: str, seed: int, folder: Path, n_episodes: int) -> dict[str, Any]:
    """Return the steps, the training curve, and the final model's score on fresh deterministic episodes."""
    register()
    from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams

    th.set_num_threads(1)
    name = env_id.replace("/", "-")
    hyperparams, stats_path = get_saved_hyperparams(str(folder / name), test_mode=True)
    with contextlib.redirect_stdout(io.StringIO()):
        env = create_test_env(
            env_id,
            n_envs=min(n_episodes, MAX_BATCH),
            stats_path=stats_path,
            seed=FIRST_EVALUATION_SEED + seed * MAX_BATCH,
            should_render=False,
            hyperparams=hyperparams,
            env_kwargs=hyperparams.get("env_kwargs"),
            vec_env_cls=DummyVecEnv,
        )
    with contextlib.closing(env):
        model = ALGOS[algo].load(folder / f"{name}.zip", device="cpu")
        returns, _ = evaluate_policy(model, env, n_episodes, deterministic=True, return_episode_rewards=True)
    episodes = load_results(str(folder))
    return {
        "steps": int(model.num_timesteps),
        "mean": round(float(np.mean(returns)), 2),
        "std": round(float(np.std(returns)), 2),
        "eval_episodes": n_episodes,
        "curve": training_curve(episodes["l"].to_numpy(float), episodes["r"].to_numpy(float), model.num_timesteps),
    }


def training_curve(lengths: np.ndarray, returns: np.ndarray, steps: int) -> list[list[float]]:
    """
    Return ``[timestep, mean return of the episodes that ended since the previous point]`` pairs.

    The episodes are spread over all ``steps``, because some timesteps (vine branches, episodes that
    were cut short) are in no logged episode.
    """
    if len(lengths) == 0:
        return []
    bins = np.ceil(CURVE_POINTS * np.cumsum(lengths) / np.sum(lengths)).astype(int)
    return [[int(steps * b / CURVE_POINTS), round(float(returns[bins == b].mean()), 2)] for b in np.unique(bins)]
