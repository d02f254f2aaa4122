"""Find a model and build its env, for ``enjoy``, ``record_video`` and ``push_to_hub``."""

import inspect
from collections import ChainMap
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import rl_zoo3.utils
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import ALGOS, create_test_env, get_model_path
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.batched import register_pool_task
from sb3_extra.zoo._errors import UsageError, warn
from sb3_extra.zoo._flags import import_packages, peek
from sb3_extra.zoo._logs.checkpoints import BEST_MODEL, is_whole, periodic_models, periodic_name, read_moment
from sb3_extra.zoo._logs.folders import numbered, read_record
from sb3_extra.zoo._playing.device import pick_device
from sb3_extra.zoo._playing.envs import playing_env
from sb3_extra.zoo._playing.masking import acting_in


def latest_run(algo_folder: str | Path, env_name: str, model: str | None = None) -> int:
    """Return the number of the latest run that has a ``model``, by default the final one, or else 0."""
    runs = numbered(Path(algo_folder), env_name)
    has_model = (lambda run: (run / f"{env_name}.zip").is_file()) if model is None else lambda run: any(run.glob(model))
    return max((number for number, run in runs.items() if has_model(run)), default=0)


def only_runs_with_models(model: str | None = None) -> AbstractContextManager[Any]:
    """Make a script that looks for the latest run by itself pass over those without a ``model``."""
    return patch.object(rl_zoo3.utils, "get_latest_run_id", lambda folder, name: latest_run(folder, name, model))


class Player:
    """Stands in for three steps of Zoo's scripts, which tell each other nothing: find, make the env, load."""

    def __init__(self) -> None:
        self._algo = ""
        self._model: Path | None = None
        #: Zoo's ``ALGOS``, in which one of ours gives way to a loader once its env is made.
        self.algorithms: ChainMap[str, Any] = ChainMap({}, ALGOS)

    def get_model_path(
        self,
        exp_id: int,
        folder: str,
        algo: str,
        env_name: EnvironmentName,
        load_best: bool = False,
        load_checkpoint: Any = None,
        load_last_checkpoint: bool = False,
    ) -> tuple[str, str, str]:
        self._algo, self._model = algo, None
        self.algorithms.clear()
        wants_last = load_last_checkpoint and not load_best and load_checkpoint is None
        wanted = "rl_model_*_steps.zip" if wants_last else load_checkpoint and periodic_name(load_checkpoint)
        runs = numbered(Path(folder, algo), env_name)
        if exp_id == 0 and runs:
            exp_id = latest_run(Path(folder, algo), env_name, BEST_MODEL if load_best else wanted) or max(runs)
            if exp_id < max(runs):
                warn(f"{runs[max(runs)]} has no such model; passing over it")
            print(f"Loading latest experiment, id={exp_id}")
        if wants_last and exp_id in runs:
            newest_first = reversed(periodic_models(runs[exp_id]).items())
            load_checkpoint = next((steps for steps, path in newest_first if is_whole(path, normalized=False)), None)
        try:
            found = get_model_path(exp_id, folder, algo, env_name, load_best, load_checkpoint, load_last_checkpoint)
        except (AssertionError, ValueError) as error:
            if not is_ours(algo):  # Zoo goes on to search SB3's own models on the Hub.
                raise
            raise UsageError(f"{error}; check --folder, --algo, --env and --exp-id") from error
        self._model = model = Path(found[1])
        if model.stem == env_name and (moment := read_moment(model)).is_recorded and not moment.finished:
            warn(f"{model} is of a run that stopped at timestep {moment.timesteps}; 'sb3-extra resume' finishes it")
        flags = model.parent / env_name / "args.yml"
        env_id = getattr(env_name, "gym_id", env_name)
        if env_id not in gym.registry and flags.is_file():
            import_packages(read_record(flags).get("gym_packages", []))  # Some commands have no such flag.
        register_pool_task(env_id)
        return found

    def create_test_env(self, *args: Any, **kwargs: Any) -> VecEnv:
        model, self._model = self._model, None
        options = inspect.signature(create_test_env).bind(*args, **kwargs).arguments
        is_its_env = model is not None and Path(options.get("stats_path") or "").parent == model.parent
        env = playing_env(model, **options) if model and is_its_env else create_test_env(**options)
        if model is not None and is_ours(self._algo):
            algorithm = ALGOS[self._algo]
            self.algorithms[self._algo] = SimpleNamespace(
                __name__=algorithm.__name__, load=partial(_load, algorithm, env)
            )
        return env


def _load(algorithm: Any, env: VecEnv, /, path: str, device: str = "auto", **options: Any) -> Any:
    if peek("--device") is None:
        device = pick_device(lambda: algorithm.load(path, device="cpu", verbose=0))
    return acting_in(env, algorithm.load(path, device=device, **options))


PLAYER = Player()
