"""The algorithms' names in RL Zoo, and where their hyperparameters are."""

from pathlib import Path

CLASS_NAMES = {
    "acer": "ACER",
    "acktr": "ACKTR",
    "deep_ga": "DeepGA",
    "npg": "NPG",
    "ppo_penalty": "PPOPenalty",
    "trpo_extra": "TRPO",
    "trpo_vine": "VineTRPO",
}
#: The names that users have registered, each with the name whose settings it inherits.
PARENTS: dict[str, str] = {}


def built_in_name(algo: str) -> str:
    return PARENTS.get(algo, algo)


def is_ours(algo: str) -> bool:
    """Tell whether a name stands for one of this package's algorithms or a subclass, not for one of Zoo's."""
    return built_in_name(algo) in CLASS_NAMES


def shipped_config(algo: str) -> Path:
    """Return an algorithm's hyperparameter file: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    folder = package / "hyperparams"
    return (folder if folder.is_dir() else package.parent / "hyperparams") / f"{algo}.yml"
