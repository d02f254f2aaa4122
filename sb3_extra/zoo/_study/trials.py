"""The trials of ``tune``: Optuna draws and prunes them, and a file keeps them from one command to the next."""

import argparse
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import TrialState

from sb3_extra.saving.files import damage_named
from sb3_extra.zoo._config.requested import budget_of
from sb3_extra.zoo._config.studies import make_pruner, make_sampler
from sb3_extra.zoo._logs.folders import write_bytes
from sb3_extra.zoo._study.data_files import changed_files
from sb3_extra.zoo._training.draws import as_settings, draw

RUNNING, SCORED, PRUNED, FAILED = "running", "scored", "pruned", "failed"
_FORMAT = 1
_FEWEST_ROLLOUTS, _SHORTEST_ROLLOUT = 8, 8


@dataclass
class TrialRecord:
    """
    :param changes: The config's keys that the trial changes, with the values that it trains with.
    :param draws: Optuna's parameters, and in ``distributions`` what they were drawn from.
    :param evaluations: The mean return of each evaluation so far.
    :param run: Its run's folder, from the folder of the trials' file. Empty until the trial has a score.
    :param data: The digests of the data files that its run read. They outlast the run's folder.
    """

    number: int
    changes: dict[str, Any] = field(default_factory=dict)
    draws: dict[str, Any] = field(default_factory=dict)
    distributions: dict[str, str] = field(default_factory=dict)
    evaluations: list[float] = field(default_factory=list)
    state: str = RUNNING
    score: float | None = None
    error: str = ""
    run: str = ""
    data: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"trial_{self.number}" if self.number else "default"


def read_trials(path: Path) -> list[TrialRecord]:
    if not path.exists():
        return []
    with damage_named(path, "a record of trials"):
        return [TrialRecord(**each) for each in json.loads(path.read_bytes())["trials"]]


def trials_file(folder: Path, name: str) -> Path:
    """Return the first file of this name whose trials have read the env's data files as they are now, or a new one."""
    number = 1
    while _has_changed_data(path := folder / f"{name}-{number}.json"):
        number += 1
    return path


def _has_changed_data(path: Path) -> bool:
    return bool(changed_files(each for trial in read_trials(path) for each in trial.data.items()))


class Search:
    """
    Only the command's own process uses this, so Optuna needs neither a storage nor a lock. Trial 0 changes nothing.

    :param path: The file of the trials, which is read if it exists.
    :param flags: Those of ``train``, with Optuna's sampler and pruner.
    :param settings: What the trials start from.
    """

    def __init__(self, path: Path, flags: argparse.Namespace, settings: dict[str, Any]) -> None:
        self._path, self._flags, self._settings = path, flags, settings
        self.trials = read_trials(path)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            # With the same seed, a resumed search would draw its first trials again.
            sampler=make_sampler(flags.sampler, flags.n_startup_trials, (flags.seed + len(self.trials)) % 2**32),
            pruner=make_pruner(flags.pruner, flags.n_startup_trials, flags.n_evaluations),
            direction="maximize",
        )
        self._live = {record.number: self._replayed(record) for record in self.trials}

    def _replayed(self, record: TrialRecord) -> optuna.Trial:
        self._study.enqueue_trial(record.draws)
        trial = self._study.ask({name: json_to_distribution(each) for name, each in record.distributions.items()})
        for step, score in enumerate(record.evaluations, start=1):
            trial.report(score, step)
        if record.state != RUNNING:
            self._tell(trial, record)
        return trial

    def new_trial(self) -> TrialRecord:
        record = TrialRecord(len(self.trials))
        trial = self._live[record.number] = self._study.ask()
        if record.number > 0:
            record.changes = self._fitted(as_settings(draw(trial, self._flags, self._settings), trial))
            record.draws = trial.params
            record.distributions = {name: distribution_to_json(each) for name, each in trial.distributions.items()}
        self.trials.append(record)
        self._save()
        return record

    def _fitted(self, drawn: dict[str, Any]) -> dict[str, Any]:
        """Return the values to train with: short to read, and in keeping with the budget, the entry and the flags."""
        pinned = self._flags.hyperparams or {}
        changes = {key: _rounded(value) for key, value in drawn.items() if key not in pinned}
        for key, value in changes.items():
            if (schedule := str(self._settings.get(key))).startswith("lin_") and isinstance(value, float):
                _, to, last = schedule.partition("_to_")
                changes[key] = f"lin_{value}{to}{last}"
        if "n_steps" in changes:  # A last rollout that ran far past the budget would be an unfair advantage.
            room = budget_of(self._flags, self._settings) // int(self._settings.get("n_envs", 1)) // _FEWEST_ROLLOUTS
            changes["n_steps"] = min(changes["n_steps"], 2 ** (max(room, _SHORTEST_ROLLOUT).bit_length() - 1))
        if "batch_size" in changes and "n_steps" in drawn:
            n_steps = {**pinned, **changes}["n_steps"]
            changes["batch_size"] = min(changes["batch_size"], int(n_steps * self._settings.get("n_envs", 1)))
        return changes

    def should_prune(self, record: TrialRecord, evaluations: list[float]) -> bool:
        """Take a running trial's evaluations, and tell whether the new ones show that it is not worth finishing."""
        trial, n_known = self._live[record.number], len(record.evaluations)
        for score in evaluations[n_known:]:
            record.evaluations.append(score)
            trial.report(score, len(record.evaluations))
        is_midway = n_known < len(record.evaluations) < self._flags.n_evaluations
        return record.number > 0 and is_midway and trial.should_prune()

    def end(self, record: TrialRecord, state: str, score: float | None = None, error: str = "") -> None:
        record.state, record.score, record.error = state, score, error
        self._tell(self._live[record.number], record)
        self._save()

    def _tell(self, trial: optuna.Trial, record: TrialRecord) -> None:
        if record.state == SCORED:
            self._study.tell(trial, record.score)
        else:  # The sampler would learn nothing from a trial that has "failed", and draw its like again.
            self._study.tell(trial, state=TrialState.PRUNED)

    def best(self, n_trials: int) -> list[TrialRecord]:
        """Return the best of the scored trials that change anything, the best first."""
        scored = [record for record in self.trials[1:] if record.state == SCORED]
        return sorted(scored, key=lambda record: -(record.score or 0.0))[:n_trials]

    def _save(self) -> None:
        content = {"format": _FORMAT, "trials": [asdict(record) for record in self.trials]}
        write_bytes(self._path, json.dumps(content, indent=1).encode())


def _rounded(value: Any) -> Any:
    """Keep three digits. For a discount such as 0.9991234, those are of its distance from 1."""
    if not isinstance(value, float):
        return value
    return round(1 - float(f"{1 - value:.3g}"), 12) if 0.9 < value < 1 else float(f"{value:.3g}")
