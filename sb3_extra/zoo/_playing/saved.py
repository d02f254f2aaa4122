"""Find a run's model as Zoo's flags name it, and open it with the env that it plays in."""

import argparse
import glob
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
from huggingface_sb3 import EnvironmentName
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.flags import completed_flags
from sb3_extra.zoo._config.names import algorithm_named, import_packages, require_env
from sb3_extra.zoo._config.requested import recorded_settings, require_credentials
from sb3_extra.zoo._config.settings import episode_limit
from sb3_extra.zoo._errors import UsageError, warn
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._logs.folders import numbered, read_record, record_beside
from sb3_extra.zoo._playing.device import pick_device
from sb3_extra.zoo._playing.envs import EnvRecipe
from sb3_extra.zoo._rl_zoo import ALGOS

#: Where Zoo keeps SB3's published agents.
PUBLISHED_AGENTS = "rl-trained-agents"
# Playing needs no schedule, and one that another Python has pickled may not load.
NO_SCHEDULES = {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": lambda _: 0.0}


class ModelNotFoundError(UsageError):
    pass


@dataclass(frozen=True)
class SavedModel:
    """
    A model in a run's folder.

    :param flags: The run's flags, with ``algo`` and ``env``.
    :param record: The run's ``config.yml``, or nothing if it has none.
    """

    path: Path
    flags: argparse.Namespace
    record: dict[str, Any]

    @classmethod
    def at(cls, path: Path, algo: str, env_id: str) -> "SavedModel":
        """Read the records beside a model, and import the ``--gym-packages`` that it needs."""
        subfolder = path.parent / EnvironmentName(env_id)
        recorded = read_record(subfolder / "args.yml") if (subfolder / "args.yml").is_file() else {}
        flags = completed_flags({**recorded, "algo": algo, "env": env_id})
        if env_id not in gym.registry or algo not in ALGOS:
            import_packages(flags.gym_packages)
        algorithm_named(algo)
        require_env(env_id)
        return cls(path, flags, read_record(subfolder / "config.yml") if (subfolder / "config.yml").is_file() else {})

    def recipe(self, env_kwargs: dict[str, Any] | None = None) -> EnvRecipe:
        """Return the env that the model was trained in, with the model's own statistics and these arguments changed."""
        settings = recorded_settings(self.flags, self.record, env_kwargs or {})
        require_credentials({key: value for key, value in settings.items() if "env" in key})
        statistics = checkpoints.find_statistics(self.path)
        if statistics is not None:
            print(f"Normalisation statistics: {statistics}")
        elif settings.get("normalize"):
            raise UsageError(f"{self.path} has no normalisation statistics, although its config.yml says normalize")
        blame = Entry(f"the config.yml of {self.path.parent}", settings, {}).error
        recipe = EnvRecipe.of(self.flags.env, settings, blame, statistics=statistics, is_frozen=True)
        return replace(recipe, limit=episode_limit(settings, recipe.env_kwargs))

    def load(
        self, env: VecEnv | None = None, device: str | None = None, *, for_playing: bool = True, **options: Any
    ) -> BaseAlgorithm:
        """
        Load the model.

        :param env: The env that it is to play in.
        :param device: By default the CPU where the fast path applies.
        :param for_playing: Whether to leave out what only training needs: schedules, and room for a replay buffer.
        """
        algo = self.flags.algo
        algorithm = algorithm_named(algo)
        if for_playing:
            options["custom_objects"] = NO_SCHEDULES
        if for_playing and issubclass(algorithm, OffPolicyAlgorithm):
            options.update(buffer_size=1, optimize_memory_usage=False)
        # One of our models gives the env's normalisers all the statistics that it was trained under.
        hands_over = is_ours(algo) and env is not None and unwrap_vec_normalize(env) is not None
        if not (hands_over or "HerReplayBuffer" in str(self.record.get("replay_buffer_class"))):
            env = None
        if device is None and is_ours(algo):
            device = pick_device(lambda: algorithm.load(self.path, device="cpu", verbose=0))
        return algorithm.load(self.path, env, device or "auto", **options)

    @contextmanager
    def playing(
        self, recipe: EnvRecipe, n_envs: int, seed: int, device: str | None, monitor_dir: str | None = None
    ) -> Iterator[tuple[BaseAlgorithm, VecEnv]]:
        with closing(recipe.make(n_envs, seed, monitor_dir)) as env:
            yield self.load(env, device, seed=seed), env


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that ``find_run`` reads."""
    parser.add_argument("--algo", default="ppo", help="default: ppo")
    parser.add_argument("--env", default="CartPole-v1", help="default: CartPole-v1")
    parser.add_argument(
        "-f", "--folder", help=f"the log folder (default: logs; {PUBLISHED_AGENTS} for Zoo's algorithms)"
    )
    parser.add_argument("--exp-id", type=int, default=0, help="the run's number; 0 for the latest, -1 for FOLDER/ALGO")
    parser.add_argument("--gym-packages", nargs="+", default=[], metavar="MODULE", help="default: those of the run")


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that ``find_model`` reads."""
    add_run_flags(parser)
    parser.add_argument("--load-best", action="store_true", help="the best model, in place of the final one")
    parser.add_argument("--load-checkpoint", type=int, metavar="TIMESTEP", help="one that --save-freq saved")
    parser.add_argument("--load-last-checkpoint", action="store_true", help="the newest checkpoint")


def log_folder(args: argparse.Namespace) -> Path:
    """Zoo trains into logs/ but plays from its collection of trained agents, which has none of ours."""
    if args.folder is not None:
        return Path(args.folder)
    is_zoos = args.algo in ALGOS and not is_ours(args.algo)
    return Path(PUBLISHED_AGENTS if is_zoos or Path(PUBLISHED_AGENTS, args.algo).is_dir() else "logs")


def find_run(args: argparse.Namespace, *patterns: str) -> Path:
    """Return the run that ``--exp-id`` names, or else the latest that has a file of one of these names."""
    import_packages(args.gym_packages)
    parent, name = log_folder(args) / args.algo, EnvironmentName(args.env)
    runs, number = numbered(parent, name), args.exp_id
    if number == 0 and runs:
        with_model = [each for each, run in runs.items() if any(any(run.glob(pattern)) for pattern in patterns)]
        number = max(with_model or runs)
        if number < max(runs):
            warn(f"{runs[max(runs)]} has no such model; passing over it")
        print(f"Loading latest experiment, id={number}")
    run = parent if number < 0 else parent / f"{name}_{max(number, 1)}"
    if not run.is_dir():
        raise ModelNotFoundError(f"the {run} folder was not found; check --folder, --algo, --env and --exp-id")
    if not args.gym_packages and args.env in gym.registry:
        _import_recorded_packages(run)
    return run


def _import_recorded_packages(run: Path) -> None:
    """They may change an env that is registered without them."""
    try:
        import_packages((record_beside(run / checkpoints.BEST_MODEL, "args.yml") or {}).get("gym_packages") or [])
    except (UsageError, ImportError) as error:
        warn(f"{error}; going on without it, so the env may not be the one that {run} was trained in")


def find_model(args: argparse.Namespace) -> SavedModel:
    """Return the model that the flags of ``add_model_flags`` name."""
    final = f"{EnvironmentName(args.env)}.zip"
    if args.load_best:
        path = find_run(args, checkpoints.BEST_MODEL) / checkpoints.BEST_MODEL
    elif args.load_checkpoint is not None:
        name = checkpoints.periodic_name(args.load_checkpoint)
        path = find_run(args, name) / name
    elif args.load_last_checkpoint:
        path = _last_checkpoint(find_run(args, "rl_model_*_steps.zip", checkpoints.ROLLING_MODEL))
    else:
        path = find_run(args, glob.escape(final)) / final
    if not path.is_file():
        is_unfinished = path.with_name(checkpoints.ROLLING_MODEL).is_file()
        hint = "; the run has not finished: resume it, or pass --load-last-checkpoint" if is_unfinished else ""
        raise ModelNotFoundError(f"no model was found at {path}{hint}")
    if path.name == final and (end := checkpoints.read_checkpoint(path)).is_recorded and not end.finished:
        warn(f"{path} is of a run that stopped at timestep {end.timesteps}; 'sb3-extra resume' finishes it")
    print(f"Loading {path}")
    return SavedModel.at(path, args.algo, args.env)


def _last_checkpoint(run: Path) -> Path:
    rolling = run / checkpoints.ROLLING_MODEL
    newest_first = reversed(checkpoints.periodic_models(run).values())
    whole = list(islice((path for path in newest_first if checkpoints.is_whole(path, normalized=False)), 1))
    if rolling.is_file() and checkpoints.is_whole(rolling, normalized=False):
        whole.append(rolling)
    if not whole:
        raise ModelNotFoundError(f"{run} has no checkpoint")
    return max(whole, key=lambda path: checkpoints.read_checkpoint(path).timesteps)
