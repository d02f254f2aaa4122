"""Find the settings of an algorithm on an env."""

import re
import runpy
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

import rl_zoo3
from rl_zoo3.exp_manager import ExperimentManager

from sb3_extra.zoo._catalog import built_in_name, is_ours, shipped_config
from sb3_extra.zoo._config_file import Entry, read_entry
from sb3_extra.zoo._errors import UsageError, describe


def config_of(algo: str, conf_file: str | None = None) -> str:
    """
    Return the config that holds an algorithm's settings.

    :param conf_file: The value of ``--conf-file``: a config, or a folder with files named ``ALGO.yml``.
    """
    zoo = Path(rl_zoo3.__file__).parent
    zoo_folder = zoo / "hyperparams" if (zoo / "hyperparams").is_dir() else zoo.parent / "hyperparams"
    folders = [zoo_folder]
    if conf_file and Path(conf_file) != zoo_folder / f"{algo}.yml":  # That is Zoo's default, whether it exists or not.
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
    names, path = [env_id, "atari" if ExperimentManager.is_atari(env_id) else "default"], Path(config)
    is_module = re.fullmatch(r"[\w.]+", config) and not path.is_file()
    if path.suffix == ".py" or (is_module and path.suffix.lower() not in (".yml", ".yaml")):
        return _python_entry(config, names)
    entry = read_entry(config, names, settings)
    if is_ours(algo) and entry.name == "default" and path == shipped_config(built_in_name(algo)):
        entry.open_keys = frozenset({"policy", "normalize"})
    return entry


def _python_entry(config: str, names: list[str]) -> Entry:
    try:
        entries = (runpy.run_path(config) if config.endswith(".py") else vars(import_module(config)))["hyperparams"]
        name = next((name for name in names if name in entries), names[0])
        return Entry(config, dict(entries[name]), {}, name)
    except Exception as error:
        cause = f"cannot take this env's settings from its dict 'hyperparams': {describe(error)}"
        raise UsageError(f"{config}: {cause}") from error
