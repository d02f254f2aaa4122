"""Find the settings of an algorithm on an env."""

import re
import runpy
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from sb3_extra.zoo._catalog import borrowed_configs, built_in_name, is_ours, shipped_config, zoo_config
from sb3_extra.zoo._config.defaults import OPEN_KEYS
from sb3_extra.zoo._config.file import Entry, entry_names, read_entry
from sb3_extra.zoo._errors import UsageError, describe
from sb3_extra.zoo._logs.folders import is_record, read_record
from sb3_extra.zoo._rl_zoo import is_atari


def config_of(algo: str, conf_file: str | None = None) -> str:
    """
    Return the config that holds an algorithm's settings.

    :param conf_file: The value of ``--conf-file``: a config, or a folder with files named ``ALGO.yml``.
    """
    folders = [zoo_config(algo).parent]
    if conf_file and Path(conf_file) != zoo_config(algo):  # That is Zoo's default, whether it exists or not.
        if not Path(conf_file).is_dir() or Path(conf_file, "__init__.py").exists():
            return conf_file
        folders.insert(0, Path(conf_file))
    files = [folder / f"{name}.yml" for folder in folders for name in (algo, built_in_name(algo))]
    return str(next((file for file in files if file.is_file()), shipped_config(built_in_name(algo))))


def find_entry(algo: str, env_id: str, conf_file: str | None = None, settings: Collection[str] = ()) -> Entry:
    """
    Return the env's entry, or else the one for its kind.

    :param settings: Keys that belong inside an entry, and would be ignored outside one.
    """
    config = config_of(algo, conf_file)
    names, path = [env_id, "atari" if is_atari(env_id) else "default"], Path(config)
    is_module = re.fullmatch(r"[\w.]+", config) and not path.is_file()
    if path.suffix == ".py" or (is_module and path.suffix.lower() not in (".yml", ".yaml")):
        return _python_entry(config, names)
    if is_record(path):
        return Entry(config, read_record(path), {})
    parent = built_in_name(algo)
    if path not in (shipped_config(parent), zoo_config(parent)):
        return read_entry(config, names, settings)
    files = [config, *map(str, borrowed_configs(parent))]
    source = next((file for name in names for file in files if name in entry_names(file)), config)
    entry = read_entry(source, names, settings)
    is_the_users = is_ours(algo) and Path(source) == zoo_config(parent)  # It can only be in a Zoo checkout.
    if entry.name == "default" and not is_the_users:
        entry.open_keys = OPEN_KEYS
    return entry


def _python_entry(config: str, names: list[str]) -> Entry:
    try:
        entries = (runpy.run_path(config) if config.endswith(".py") else vars(import_module(config)))["hyperparams"]
        name = next((name for name in names if name in entries), names[0])
        return Entry(config, dict(entries[name]), {}, name)
    except Exception as error:
        cause = f"cannot take this env's settings from its dict 'hyperparams': {describe(error)}"
        raise UsageError(f"{config}: {cause}") from error
