"""The ``push_to_hub`` command."""

import argparse
import json
import shlex
import tempfile
import zipfile
from datetime import datetime
from pathlib import Path
from pprint import pformat
from typing import Any

import huggingface_hub
import numpy as np
import yaml
from huggingface_hub.repocard import metadata_eval_result, metadata_save
from huggingface_sb3 import EnvironmentName, ModelName
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._commands.download import HUB_METRICS, HUB_STATISTICS
from sb3_extra.zoo._commands.enjoy import add_playing_flags, prepare_playing
from sb3_extra.zoo._commands.video import record
from sb3_extra.zoo._config.requested import env_arguments
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import require_modules
from sb3_extra.zoo._logs.folders import write_record
from sb3_extra.zoo._playing.episodes import play_episodes
from sb3_extra.zoo._playing.saved import SavedModel, add_model_flags, find_model
from sb3_extra.zoo._rl_zoo import ALGOS

_N_EPISODES = 10
# The other flags name the author's folders, storages and accounts.
_PUBLISHED_FLAGS = ("algo", "env", "seed", "n_timesteps", "gym_packages", "env_kwargs", "eval_env_kwargs")
_PRIVATE_ATTRIBUTES = ["ray_address", "tensorboard_log"]


def push_to_hub(words: list[str]) -> None:
    args = _parser().parse_args(words)
    if not args.no_render:
        require_modules("push_to_hub", ["moviepy"], "video")
    saved = find_model(args)
    model_name = ModelName(args.algo, EnvironmentName(args.env))
    repo_id = f"{args.organization}/{args.repo_name or model_name}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        returns = _add_model(folder, model_name.filename, saved, args)
        settings = _add_records(folder, saved)
        _add_card(folder / "README.md", args, repo_id, returns, settings)
        visibility = "public" if args.public else "private (--public changes that)"
        print(f"Uploading these files to {repo_id}. If that repository is new, it will be {visibility}.")
        for path in sorted(folder.iterdir()):
            print(f"  {path.name} ({path.stat().st_size:,} bytes)")
        if settings.get("env_kwargs"):
            print(f"They include the env's arguments: {settings['env_kwargs']}")
        api = huggingface_hub.HfApi()
        url = api.create_repo(repo_id=repo_id, private=not args.public, exist_ok=True)
        # Statistics of an earlier upload would be taken for this model's.
        stale = [HUB_STATISTICS]
        api.upload_folder(
            repo_id=repo_id, folder_path=folder, commit_message=args.commit_message, delete_patterns=stale
        )
    print(f"The model is at {url}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-extra push_to_hub", description="Score an agent, and upload it.")
    add_model_flags(parser)
    add_playing_flags(parser)
    parser.add_argument("-orga", "--organization", required=True, help="the repository's owner")
    parser.add_argument("-name", "--repo-name", help="default: ALGO-ENV")
    parser.add_argument("-m", "--commit-message", default="Initial commit")
    parser.add_argument("--public", action="store_true", help="make a new repository public (default: private)")
    return parser


def _add_model(folder: Path, name: str, saved: SavedModel, args: argparse.Namespace) -> list[float]:
    """Add the model, its statistics, its score and its video. Return the scored episodes' returns."""
    deterministic, recipe = prepare_playing(args), saved.recipe(args.env_kwargs)
    with saved.playing(recipe, args.n_envs, args.seed, args.device) as (model, env):
        returns = play_episodes(model, env, _N_EPISODES, deterministic).returns
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            normalizer.save(str(folder / HUB_STATISTICS))
        saved.load(env, "cpu", for_playing=False).save(folder / name, exclude=_PRIVATE_ATTRIBUTES)
    results = {
        "mean_reward": float(np.mean(returns)),
        "std_reward": float(np.std(returns)),
        "is_deterministic": deterministic,
        "n_eval_episodes": _N_EPISODES,
        "eval_datetime": datetime.now().isoformat(),
    }
    (folder / "results.json").write_text(json.dumps(results))
    if not args.no_render:
        record(saved, args, folder).rename(folder / "replay.mp4")
    return returns


def _add_records(folder: Path, saved: SavedModel) -> dict[str, Any]:
    """Add the run's flags, settings and learning curves. Return the settings, as they are published."""
    settings = {key: value for key, value in saved.record.items() if key not in _PRIVATE_ATTRIBUTES}
    if env_kwargs := env_arguments(vars(saved.flags), saved.record):
        settings["env_kwargs"] = env_kwargs
    settings = without_credentials(settings)
    write_record(folder / "config.yml", settings)
    write_record(folder / "args.yml", {name: getattr(saved.flags, name) for name in _PUBLISHED_FLAGS})
    (folder / "env_kwargs.yml").write_text(yaml.dump(settings.get("env_kwargs", {})), "utf-8")
    with zipfile.ZipFile(folder / HUB_METRICS, "w") as archive:
        for path in [*saved.path.parent.glob("evaluations.npz"), *saved.path.parent.glob("*monitor.csv")]:
            archive.write(path, path.name)
    return settings


def _add_card(
    path: Path, args: argparse.Namespace, repo_id: str, returns: list[float], settings: dict[str, Any]
) -> None:
    name = ALGOS[args.algo].__name__
    program, package = ("sb3-extra ", '"sb3_extra[video]"') if is_ours(args.algo) else ("python -m rl_zoo3.", "rl_zoo3")
    organization, _, repo_name = repo_id.partition("/")
    run = shlex.join(["--algo", args.algo, "--env", args.env, "-f", "logs/"])
    repo = shlex.join(["-orga", organization, "-name", repo_name])
    card = f"""# **{name}** Agent playing **{args.env}**

A **{name}** agent, trained with [Stable-Baselines3](https://github.com/DLR-RM/stable-baselines3).

## Usage

```bash
pip install {package}
# Loading a model runs code that is stored in it: do this only if you trust its author
TRUST_REMOTE_CODE=True {program}load_from_hub {run} {repo}
{program}enjoy {run}
```

## Training

```bash
{program}train {run}
{program}push_to_hub {run} {repo}
```

## Hyperparameters

```python
{pformat(settings)}
```
"""
    path.write_text(card, "utf-8")
    task = "reinforcement-learning"
    score = metadata_eval_result(
        model_pretty_name=name,
        task_pretty_name=task,
        task_id=task,
        metrics_pretty_name="mean_reward",
        metrics_id="mean_reward",
        metrics_value=f"{np.mean(returns):.2f} +/- {np.std(returns):.2f}",
        dataset_pretty_name=args.env,
        dataset_id=args.env,
    )
    tags = [args.env, f"deep-{task}", task, "stable-baselines3"]
    metadata_save(path, {"library_name": "stable-baselines3", "tags": tags, **score})
