"""Score a finished run."""

import glob
import json
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from huggingface_sb3 import EnvironmentName
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS, get_saved_hyperparams
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs.checkpoints import read_moment
from sb3_extra.zoo._logs.folders import read_record, write_bytes
from sb3_extra.zoo._playing.device import pick_device
from sb3_extra.zoo._playing.envs import playing_env
from sb3_extra.zoo._playing.evaluation import play_episodes
from sb3_extra.zoo._study.jobs import SCORE_FILE, Job

CURVE_POINTS = 50
# Training seeds its envs with seed, seed + 1, ...; these are far from any of them.
FIRST_SEED = 1_000_000_000
_SEEDS_PER_RUN = 50


def score(job: Job, folder: Path) -> None:
    """Write the final model's returns on fresh episodes, and the training curve, into the run's folder."""
    model = folder / f"{EnvironmentName(job.env)}.zip"
    if not (model.exists() and (end := read_moment(model)).finished):
        raise UsageError("training was interrupted")
    returns = fresh_returns(job, model)
    if not np.isfinite(returns).all():
        raise UsageError("the final model's returns are not finite")
    episodes = load_results(glob.escape(str(folder)))
    curve = training_curve(episodes["l"].to_numpy(float), episodes["r"].to_numpy(float), end.timesteps)
    scored = {"model": [end.timesteps, end.wall_seconds], "returns": returns, "curve": curve}
    write_bytes(folder / SCORE_FILE, json.dumps(scored).encode())


def fresh_returns(job: Job, path: Path) -> list[float]:
    """Play one episode for each of a row of env seeds, which is the same for every algorithm."""
    subfolder = path.parent / EnvironmentName(job.env)
    flags, (settings, _) = read_record(subfolder / "args.yml"), get_saved_hyperparams(str(subfolder), test_mode=True)
    if flags.get("eval_env_kwargs") or flags.get("env_kwargs"):
        settings["env_kwargs"] = flags.get("eval_env_kwargs") or flags["env_kwargs"]
    # No more envs than training had, since a simulator may be large.
    n_envs = max(n for n in range(1, settings.get("n_envs", 1) + 1) if job.n_episodes % n == 0)
    # All are scored on whole episodes. The GA's own limit ends only those that might never end.
    limit = gym.spec(job.env).max_episode_steps is None
    options: dict[str, Any] = {"n_envs": n_envs, "should_render": False, "vec_env_cls": DummyVecEnv}
    first_seed = FIRST_SEED + job.seed * max(_SEEDS_PER_RUN, job.n_episodes)
    deterministic = not (ExperimentManager.is_atari(job.env) or ExperimentManager.is_minigrid(job.env))
    returns: list[float] = []
    with closing(playing_env(path, job.env, settings, limit=limit, **options)) as env:
        needs_env = "HerReplayBuffer" in str(settings.get("replay_buffer_class"))
        load = partial(ALGOS[job.algo].load, path, env if needs_env else None)
        device = flags["device"] or (pick_device(partial(load, "cpu")) if is_ours(job.algo) else "auto")
        model = load(device)
        for offset in range(0, job.n_episodes, n_envs):
            if env.has_attr("was_real_done"):  # Or AtariWrapper would ignore the seed, and go on with the last game.
                env.env_method("set_wrapper_attr", "was_real_done", True)
            env.seed(first_seed + offset)
            returns += map(float, play_episodes(model, env, n_envs, deterministic).returns)
    return returns


def training_curve(lengths: np.ndarray, returns: np.ndarray, steps: int) -> list[list[float]]:
    """
    Return ``[timestep, mean return of the episodes that ended since the previous point]`` pairs.

    The episodes are spread over all ``steps``, because some timesteps (vine branches, episodes that
    were cut short) are in no logged episode.
    """
    if len(lengths) == 0:
        return []
    bins = np.ceil(CURVE_POINTS * np.cumsum(lengths) / np.sum(lengths)).astype(int)
    return [[int(steps * b / CURVE_POINTS), float(returns[bins == b].mean())] for b in np.unique(bins)]
