"""The settings that a command line asks for: a config's entry, changed by a stored trial and by flags."""

import argparse
from contextlib import suppress
from typing import Any

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.lookup import find_entry
from sb3_extra.zoo._config.names import algorithm_named
from sb3_extra.zoo._config.settings import checked_settings, setting_names
from sb3_extra.zoo._config.studies import stored_trial
from sb3_extra.zoo._credentials import hidden_names, with_credentials
from sb3_extra.zoo._errors import UsageError

_OWN_NORMALIZATION = ("norm_obs", "norm_reward")


def requested_entry(flags: argparse.Namespace) -> Entry:
    known = setting_names(algorithm_named(flags.algo))
    entry = find_entry(flags.algo, flags.env, flags.conf_file, known if is_ours(flags.algo) else ())
    if flags.trial_id is not None or (flags.study_name and not flags.optimize_hyperparameters):
        number, values = stored_trial(flags)
        entry.update(values, f"trial {number} of {flags.study_name}")
    overrides = flags.hyperparams or {}
    if "normalize" in overrides:  # It takes the place of the entry's way to normalise.
        entry.remove(_OWN_NORMALIZATION)
    entry.update(overrides, "--hyperparams")
    if flags.env_kwargs:
        # As in Zoo, the flag replaces all the entry's arguments; but not if it is needed to give a credential again.
        kept = entry.values["env_kwargs"] if hidden_names(entry.values.get("env_kwargs")) else {}
        entry.update({"env_kwargs": {**kept, **flags.env_kwargs}}, "--env-kwargs")
    if flags.n_timesteps > 0 and is_ours(flags.algo):  # For its own algorithms, Zoo records the config's budget.
        entry.update({"n_timesteps": flags.n_timesteps}, "--n-timesteps")
    return entry


def settings_of(entry: Entry, algo: str) -> dict[str, Any]:
    """Return an entry's values. Those of our algorithms are checked, and given their one spelling."""
    if not is_ours(algo):
        return dict(entry.values)
    algorithm = algorithm_named(algo)
    settings = checked_settings(entry, algorithm)
    if settings.get("normalize") is False:  # Then the algorithm is not to normalise by default either.
        return {key: False for key in _OWN_NORMALIZATION if key in algorithm.argument_rules} | settings
    return settings


def budget_of(flags: argparse.Namespace, settings: dict[str, Any]) -> int:
    if flags.n_timesteps > 0:
        return flags.n_timesteps
    if "n_timesteps" not in settings:
        raise UsageError("the config's entry has no n_timesteps; add it, or pass -n")
    return int(settings["n_timesteps"])


def env_arguments(flags: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """Return the env's arguments in a run that has these flags and this ``config.yml``."""
    # Stock Zoo records the config's arguments although the flag has replaced them.
    return flags.get("env_kwargs") or record.get("env_kwargs") or {}


def recorded_settings(flags: argparse.Namespace, record: dict[str, Any], env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """
    Return the settings of a run that has begun, with the env's arguments and with the credentials that it left out.

    :param flags: The run's recorded flags.
    :param record: Its ``config.yml``.
    :param env_kwargs: Arguments of the env that are given anew.
    """
    settings = dict(record)
    if merged := {**env_arguments(vars(flags), record), **env_kwargs}:
        settings["env_kwargs"] = merged
    if hidden_names(settings):
        with suppress(UsageError):  # The config may be gone.
            settings = with_credentials(settings, find_entry(flags.algo, flags.env, flags.conf_file).values)
    return settings


def require_credentials(settings: dict[str, Any], eval_env_kwargs: dict[str, Any] | None = None) -> None:
    for values, place in ((settings, "--env-kwargs or in the config"), (eval_env_kwargs, "--eval-env-kwargs")):
        if names := hidden_names(values):
            raise UsageError(f"{names[0]} holds a credential, which is never saved; give it again, with {place}")
