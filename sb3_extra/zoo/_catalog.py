"""The algorithms' names in RL Zoo, and where their hyperparameters are."""

from importlib.util import find_spec
from pathlib import Path

CLASS_NAMES = {
    "acer": "ACER",
    "acktr": "ACKTR",
    "deep_ga": "DeepGA",
    "npg": "NPG",
    "ppo_extra": "PPO",
    "ppo_penalty": "PPOPenalty",
    "trpo_extra": "TRPO",
    "trpo_vine": "VineTRPO",
}
#: Our names that take the settings of one of Zoo's, wherever their own file has no entry.
_BORROWS_FROM = {"ppo_extra": "ppo"}
#: Zoo's own algorithms whose files our PPO opens, and so can export.
ZOOS_PPOS = ("ppo", "ppo_lstm")
#: The names that users have registered, each with the name whose settings it inherits.
PARENTS: dict[str, str] = {}


def built_in_name(algo: str) -> str:
    return PARENTS.get(algo, algo)


def is_ours(algo: str) -> bool:
    """Tell whether a name stands for one of this package's algorithms or a subclass, not for one of Zoo's."""
    return built_in_name(algo) in CLASS_NAMES


def _config_of(package: Path, algo: str) -> Path:
    """Return a package's hyperparameter file: inside it in a wheel, beside it in a checkout."""
    folder = package / "hyperparams"
    return (folder if folder.is_dir() else package.parent / "hyperparams") / f"{algo}.yml"


def shipped_config(algo: str) -> Path:
    return _config_of(Path(__file__).resolve().parent.parent, algo)


def zoo_config(algo: str) -> Path:
    """Return where the installed Zoo has an algorithm's file, if it has one, without importing Zoo."""
    return _config_of(Path(getattr(find_spec("rl_zoo3"), "origin", "")).parent, algo)


def borrowed_configs(algo: str) -> list[Path]:
    """Return Zoo's file, if any, that stands behind the shipped one."""
    return [zoo_config(_BORROWS_FROM[algo])] if algo in _BORROWS_FROM else []
