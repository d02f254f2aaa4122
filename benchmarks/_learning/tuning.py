"""
Searches with ``sb3-extra train -optimize``, among values that are spelt as in a config.

The command's own spaces are wide, and have neither schedules nor ``policy_kwargs``. A dozen trials need a narrow one.
"""

import argparse
import json
import pickle
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from optuna.trial import TrialState
from torch import nn

from benchmarks._commit import commit
from sb3_extra.zoo import register
from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.settings import checked_settings, keywords_of, with_schedules
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo.cli import main

from .records import BenchmarkError, Run
from .runner import training_flags

Space = dict[str, list[Any]]
#: Lower seeds are for the reported runs.
FIRST_SEED = 100
EVAL_EPISODES = 30


def space(text: str) -> Space:
    try:
        choices = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"not YAML: {error}") from error
    if not (isinstance(choices, dict) and all(isinstance(each, list) and each for each in choices.values())):
        raise argparse.ArgumentTypeError("write it as '{gamma: [0.99, 0.999], target_kl: [lin_0.02, lin_0.04]}'")
    return choices


def search(run: Run, choices: Space, n_trials: int, results: Path) -> None:
    """Change the run's config by draws from ``choices``, and add a line for each trial to its record, best first."""
    if run.seed < FIRST_SEED:
        raise BenchmarkError(f"seeds below {FIRST_SEED} are for reported runs")
    config = run.config()
    trials = [
        {"score": None if value is None else round(value, 1), "seed": run.seed, "commit": commit(), **config, **drawn}
        for value, drawn in _trials(run, choices, n_trials)
    ]
    trials.sort(key=lambda trial: (trial["score"] is not None, trial["score"]), reverse=True)
    path = results / run.algo / f"{run.env.replace('/', '-')}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(trial)}\n" for trial in trials)
    if len(trials) < n_trials:
        raise BenchmarkError(f"the search was stopped; {len(trials)} of its {n_trials} trials were added to {path}")
    print(f"added {n_trials} trials to {path}")


def _checked(run: Run, algorithm: Any, key: str, value: Any) -> Any:
    """Read a value as a config's is read, so that a mistake ends the search before its first trial."""
    if key not in keywords_of(algorithm) or isinstance(value, dict | list):
        raise BenchmarkError(f"--space: {key}: only {algorithm.__name__}'s arguments are drawn, as numbers or text")
    try:
        return checked_settings(Entry("--space", {**run.config(), key: value}, {}), algorithm)[key]
    except UsageError as error:
        raise BenchmarkError(str(error)) from error


def _trials(run: Run, choices: Space, n_trials: int) -> list[tuple[float | None, dict[str, Any]]]:
    """Return each finished trial's score, or None if it diverged, and its draws."""
    register()
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER  # RL Zoo patches Gymnasium when it is imported.
    from rl_zoo3.utils import ALGOS

    choices = {key: [_checked(run, ALGOS[run.algo], key, each) for each in values] for key, values in choices.items()}

    def sample(trial: Any, *_: Any) -> dict[str, Any]:
        drawn = {key: trial.suggest_categorical(key, values) for key, values in choices.items()}
        if "policy_kwargs" in drawn:
            drawn["policy_kwargs"] = eval(drawn["policy_kwargs"], {"nn": nn})  # as Zoo does with a config's
        return with_schedules(drawn, ALGOS[run.algo])

    flags = f"--algo {run.algo} --env {run.env} --seed {run.seed} --num-threads 1 -optimize --n-trials {n_trials}"
    flags += f" --n-startup-trials 6 --pruner none --n-evaluations 1 --eval-episodes {EVAL_EPISODES} --no-optim-plots"
    with tempfile.TemporaryDirectory() as folder, patch.dict(HYPERPARAMS_SAMPLER, {run.algo: sample}):
        main(["train", *flags.split(), "-f", folder, *training_flags(run, run.copy_entry(Path(folder)))])
        (report,) = Path(folder).rglob("report_*.pkl")
        trials = pickle.loads(report.read_bytes()).trials
    return [(trial.value, trial.params) for trial in trials if trial.state != TrialState.FAIL]  # Zoo swallows Ctrl-C.
