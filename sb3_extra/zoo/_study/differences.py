"""The settings in which the runs of a study differ."""

import inspect
from pathlib import Path
from typing import Any

from sb3_extra.zoo._config.requested import env_arguments
from sb3_extra.zoo._config.settings import COMMAND_KEYS, SET_BY_FLAG, keywords_of
from sb3_extra.zoo._logs.folders import read_record
from sb3_extra.zoo._markdown import table, text
from sb3_extra.zoo._rl_zoo import ALGOS
from sb3_extra.zoo._study.identity import spelt_out
from sb3_extra.zoo._study.runs import RunSpec

# These change what an algorithm learns from, and their defaults differ between ours and Zoo's.
_ALWAYS_COMPARED = ("norm_obs", "norm_reward")
_ABSENT = object()


def differences_table(runs: list[tuple[RunSpec, Path]]) -> str:
    """
    Return a table of the settings that are not the same in all runs, or "" if there is none.

    A key that no run sets is listed only if two algorithms have it, with different defaults.
    """
    records = [_settings_in(folder / spec.env_name) for spec, folder in runs]
    set_keys = {key for record in records for key in record}
    arguments = {key for spec, _ in runs for key in keywords_of(ALGOS[spec.algo]) if not key.startswith("_")}
    rows = []
    if len({spec.algo for spec, _ in runs}) > 1 and any(spec.variant for spec, _ in runs):
        rows.append(["algorithm", *(text(spec.algo) for spec, _ in runs)])
    for key in sorted({*_ALWAYS_COMPARED, *set_keys, *arguments} - set(SET_BY_FLAG)):
        values = [_value(spec.algo, key, record) for (spec, _), record in zip(runs, records, strict=True)]
        compared = [each for each in values if each is not _ABSENT or key in set_keys]
        if len({spelt_out(float(each) if type(each) is int else each) for each in compared}) > 1:
            cells = [_shown(value, key in record) for value, record in zip(values, records, strict=True)]
            rows.append([text(key), *cells])
    return table(["Setting", *(text(spec.name) for spec, _ in runs)], rows) if rows else ""


def _settings_in(subfolder: Path) -> dict[str, Any]:
    """Zoo's algorithms record two settings only among their flags."""
    settings, flags = read_record(subfolder / "config.yml"), read_record(subfolder / "args.yml")
    if flags["n_timesteps"] > 0:
        settings["n_timesteps"] = flags["n_timesteps"]
    if env_kwargs := env_arguments(flags, settings):
        settings["env_kwargs"] = env_kwargs
    return settings


def _value(algo: str, key: str, record: dict[str, Any]) -> Any:
    value = record.get(key, _default(algo, key))
    if key in _ALWAYS_COMPARED and value is None:  # On, unless the env normalises.
        return not record.get("normalize")
    return value


def _default(algo: str, key: str) -> Any:
    if key in COMMAND_KEYS:
        return {"n_envs": 1, "normalize": False}.get(key)
    parameter = keywords_of(ALGOS[algo]).get(key)
    if parameter is None and key in _ALWAYS_COMPARED:
        return False
    return _ABSENT if parameter is None or parameter.default is inspect.Parameter.empty else parameter.default


def _shown(value: Any, is_set: bool) -> str:
    if value is _ABSENT:
        return "–"
    words = text(getattr(value, "__qualname__", None) or str(value))
    return words if is_set else f"({words})"
