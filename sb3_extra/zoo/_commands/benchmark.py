"""Zoo's ``benchmark`` command."""

import glob
from pathlib import Path
from typing import Any
from unittest.mock import patch

import rl_zoo3.utils
from huggingface_sb3 import EnvironmentName, ModelName
from pandas.errors import EmptyDataError
from stable_baselines3.common import results_plotter
from stable_baselines3.common.monitor import LoadMonitorResultsError, load_results

from sb3_extra.zoo._commands.scripts import run_script, spawning_in_process
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._flags import peek
from sb3_extra.zoo._logs.folders import read_record
from sb3_extra.zoo._playing.player import only_runs_with_models


def benchmark() -> None:
    with (
        patch.object(rl_zoo3.utils, "get_trained_models", _trained_models),
        patch.object(results_plotter, "load_results", _episodes),
        only_runs_with_models(),
        spawning_in_process(survive_errors=True),
    ):
        run_script("benchmark")


def _trained_models(log_folder: str) -> dict[str, tuple[str, str]]:
    models: dict[str, tuple[str, str]] = {}
    for flags in sorted(Path(log_folder).glob("*/*/*/args.yml")):
        # Zoo builds a path from each id. It then misses the runs on ALE/Pong-v5, and asks the Hub despite --no-hub.
        algo, env_name = flags.parts[-4], EnvironmentName(read_record(flags)["env"])
        models[ModelName(algo, env_name)] = (algo, env_name)
    if not models and peek("--no-hub"):
        raise UsageError(f"there are no trained models in {log_folder}; give the folder with --log-dir")
    for name in models:  # Zoo shows whatever episodes it finds there, whichever run played them.
        cache = Path(peek("--benchmark-dir") or "logs/benchmark", name)
        for episodes in cache.glob("*monitor.csv"):
            episodes.unlink()
    return models


def _episodes(folder: str) -> Any:
    """Zoo expects no error for a folder without episodes, and SB3 takes the folder's name for a pattern."""
    try:
        return load_results(glob.escape(folder))
    except LoadMonitorResultsError as error:
        raise EmptyDataError(str(error)) from error
