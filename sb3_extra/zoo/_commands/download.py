"""The ``load_from_hub`` command."""

import argparse
import shutil
import zipfile
from pathlib import Path

from huggingface_hub import errors
from huggingface_sb3 import EnvironmentName, ModelName
from huggingface_sb3 import load_from_hub as fetch

from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs.checkpoints import FINAL_STATISTICS
from sb3_extra.zoo._logs.folders import claim

#: The names of two files in a repository, as RL Zoo has them.
HUB_STATISTICS, HUB_METRICS = "vec_normalize.pkl", "train_eval_metrics.zip"


def load_from_hub(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-extra load_from_hub", description="Download an agent as a run.")
    parser.add_argument("--algo", required=True)
    parser.add_argument("--env", required=True)
    parser.add_argument("-f", "--folder", type=Path, required=True, help="the log folder")
    parser.add_argument("-orga", "--organization", default="sb3", help="default: sb3")
    parser.add_argument("-name", "--repo-name", help="default: ALGO-ENV")
    parser.add_argument("--exp-id", type=int, default=0, help="the run's number; 0 for the next, -1 for FOLDER/ALGO")
    parser.add_argument("--force", action="store_true", help="replace the run of that number")
    parser.add_argument("--verbose", type=int, default=1, help="has no effect, as in RL Zoo")
    args = parser.parse_args(words)
    download(args.algo, args.env, args.folder, args.exp_id, args.organization, args.repo_name, args.force)


def download(
    algo: str,
    env_id: str,
    log_folder: Path,
    number: int = 0,
    organization: str = "sb3",
    repo_name: str | None = None,
    force: bool = False,
) -> None:
    env_name = EnvironmentName(env_id)
    model_name = ModelName(algo, env_name)
    repo_id = f"{organization}/{repo_name or model_name}"
    print(f"Downloading from https://huggingface.co/{repo_id}")
    sources = {f"{env_name}.zip": fetch(repo_id, model_name.filename)}
    sources |= {f"{env_name}/{name}": fetch(repo_id, name) for name in ("config.yml", "args.yml", "env_kwargs.yml")}
    metrics = fetch(repo_id, HUB_METRICS)
    try:
        sources[f"{env_name}/{FINAL_STATISTICS}"] = fetch(repo_id, HUB_STATISTICS)
    except errors.LocalEntryNotFoundError:  # The Hub could not be asked, so the file may well exist.
        raise
    except errors.EntryNotFoundError:
        print("No normalization file")

    run = _empty_run(log_folder / algo, env_name, number, force)
    print(f"Saving to {run}")
    (run / env_name).mkdir(parents=True)
    for name, source in sources.items():
        shutil.copy(source, run / name)
    with zipfile.ZipFile(metrics) as archive:
        archive.extractall(run)


def _empty_run(parent: Path, env_name: str, number: int, force: bool) -> Path:
    if number == 0:
        return claim(parent, env_name)
    run = parent / f"{env_name}_{number}" if number > 0 else parent
    if number < 0 and any(parent.glob("*/*/config.yml")):
        raise UsageError(
            f"{parent} holds other runs, which --exp-id -1 would replace; pass --exp-id 0 for a new folder"
        )
    if run.is_dir() and not force:
        raise UsageError(f"{run} already exists; pass --force to replace it, or --exp-id 0 for a new folder")
    shutil.rmtree(run, ignore_errors=True)
    return run
