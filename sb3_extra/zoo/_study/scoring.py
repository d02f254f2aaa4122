"""Score a finished run."""

import glob
import json
import platform
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.utils import set_random_seed

import sb3_extra
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs.checkpoints import read_checkpoint
from sb3_extra.zoo._logs.folders import write_bytes
from sb3_extra.zoo._playing.episodes import Step, play_episodes
from sb3_extra.zoo._playing.saved import SavedModel
from sb3_extra.zoo._rl_zoo import plays_deterministically
from sb3_extra.zoo._study.runs import SCORE_FILE, RunSpec

CURVE_POINTS = 50
# Training seeds its envs with seed, seed + 1, ...; these are far from any of them.
FIRST_SEED = 1_000_000_000
LONGEST_EPISODE = 1_000_000
_SEEDS_PER_RUN = 50
_PACKAGES = ("stable_baselines3", "sb3_contrib", "rl_zoo3", "gymnasium", "torch", "numpy")
_SIMULATORS = ("mujoco", "box2d", "ale_py")


def score(spec: RunSpec, folder: Path) -> None:
    """Write the final model's returns on fresh episodes, and the training curve, into the run's folder."""
    model = folder / f"{spec.env_name}.zip"
    if not (model.exists() and (end := read_checkpoint(model)).finished):
        raise UsageError("training was interrupted")
    deterministic = plays_deterministically(spec.env) and not spec.stochastic
    returns = fresh_returns(spec, model, deterministic)
    if not np.isfinite(returns).all():
        raise UsageError("the final model's returns are not finite")
    episodes = load_results(glob.escape(str(folder)))
    scored = {
        "model": [end.timesteps, end.wall_seconds],
        "returns": returns,
        "curve": training_curve(episodes["l"].to_numpy(float), episodes["r"].to_numpy(float), end.timesteps),
        "stochastic": spec.stochastic,
        "is_deterministic": deterministic,
        "versions": _versions(spec.env),
    }
    write_bytes(folder / SCORE_FILE, json.dumps(scored).encode())


def fresh_returns(spec: RunSpec, path: Path, deterministic: bool) -> list[float]:
    """Play one whole episode for each of a row of env seeds, which is the same for every algorithm."""
    flags, saved = spec.train_flags(), SavedModel.at(path, spec.algo, spec.env)
    recipe = replace(saved.recipe(flags.env_kwargs), limit=None)
    if env_kwargs := flags.eval_env_kwargs or saved.flags.eval_env_kwargs:
        recipe = replace(recipe, env_kwargs=env_kwargs)
    # No more envs than training had, since a simulator may be large.
    n_envs = max(n for n in range(1, int(saved.record.get("n_envs", 1)) + 1) if spec.n_episodes % n == 0)
    first_seed = FIRST_SEED + spec.seed * max(_SEEDS_PER_RUN, spec.n_episodes)
    returns: list[float] = []
    set_random_seed(spec.seed)
    with saved.playing(recipe, n_envs, spec.seed, flags.device) as (model, env):
        for offset in range(0, spec.n_episodes, n_envs):
            if env.has_attr("was_real_done"):  # Or AtariWrapper would ignore the seed, and go on with the last game.
                env.env_method("set_wrapper_attr", "was_real_done", True)
            env.seed(first_seed + offset)
            returns += map(float, play_episodes(model, env, n_envs, deterministic, _EndlessGuard()).returns)
    return returns


class _EndlessGuard:
    """Refuses an episode that does not end, which would otherwise hang the study."""

    def __init__(self) -> None:
        self._n_steps: Counter[int] = Counter()

    def __call__(self, step: Step) -> None:
        self._n_steps[step.env_index] += 1
        if self._n_steps[step.env_index] > LONGEST_EPISODE:
            raise UsageError(
                f"an episode has not ended after {LONGEST_EPISODE:,} steps; "
                "set one limit for all algorithms with --env-kwargs max_episode_steps:N"
            )


def _versions(env_id: str) -> dict[str, str]:
    versions = {"python": platform.python_version(), "sb3_extra": sb3_extra.__version__}
    simulators = [name for name in _SIMULATORS if name in str(gym.spec(env_id).entry_point)]
    for package in (*_PACKAGES, *simulators):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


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
