"""Optuna's storages, samplers and pruners, as Zoo's flags name them."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import optuna
from optuna.pruners import BasePruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._rl_zoo import HYPERPARAMS_CONVERTER


def open_storage(storage: str | None) -> Any:
    if storage is None or not storage.endswith(".log"):
        return storage
    Path(storage).parent.mkdir(parents=True, exist_ok=True)
    # Optuna's default lock is a symbolic link, which on Windows needs a privilege.
    return optuna.storages.JournalStorage(JournalFileBackend(storage, JournalFileOpenLock(storage)))


def make_sampler(name: str, n_startup_trials: int, seed: int) -> BaseSampler:
    if name == "random":
        return RandomSampler(seed)
    if name == "auto":
        import optunahub

        return optunahub.load_module("samplers/auto_sampler").AutoSampler(seed=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        # In groups, since not every trial draws the same keys.
        return TPESampler(n_startup_trials=n_startup_trials, seed=seed, multivariate=True, group=True)


def make_pruner(name: str, n_startup_trials: int, n_evaluations: int) -> BasePruner:
    if name == "halving":
        return SuccessiveHalvingPruner(min_resource=1, reduction_factor=4, min_early_stopping_rate=0)
    return MedianPruner(n_startup_trials, n_warmup_steps=n_evaluations // 3) if name == "median" else NopPruner()


def stored_trial(flags: argparse.Namespace) -> tuple[int, dict[str, Any]]:
    """Return the number and the settings of the trial that ``--trial-id`` names, or else of the study's best."""
    if not (flags.storage and flags.study_name):
        given = "--study-name" if flags.trial_id is None else "--trial-id"
        raise UsageError(f"{given} needs --storage and --study-name")
    wanted = "finished trial" if flags.trial_id is None else f"trial {flags.trial_id}"
    try:
        study = optuna.load_study(study_name=flags.study_name, storage=open_storage(flags.storage))
        trial = study.best_trial if flags.trial_id is None else study.trials[flags.trial_id]
        return trial.number, HYPERPARAMS_CONVERTER[flags.algo](trial.params)
    except (KeyError, IndexError, ValueError) as error:
        raise UsageError(f"{flags.storage} has no {flags.algo} {wanted} in {flags.study_name!r}") from error
