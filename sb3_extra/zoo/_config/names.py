"""Look up the algorithm and the env that a command names."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import gymnasium as gym

from sb3_extra.zoo._config.batched import register_pool_task
from sb3_extra.zoo._errors import UsageError, suggestion
from sb3_extra.zoo._rl_zoo import ALGOS


def import_packages(names: Iterable[str]) -> None:
    """Import what ``--gym-packages`` names."""
    for name in names:
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # The package is there, and lacks something itself.
                raise
            cause = f"there is no module {name} in {os.getcwd()} or among the installed packages"
            hint = "; leave out .py" if name.endswith(".py") else ""
            raise UsageError(f"--gym-packages: {cause}{hint}") from error


def algorithm_named(algo: str) -> Any:
    if algo not in ALGOS:
        hint = suggestion(algo, ALGOS) or f"; choose from {', '.join(sorted(ALGOS))}"
        raise UsageError(f"no algorithm is registered as {algo!r}{hint}")
    return ALGOS[algo]


def require_env(env_id: str) -> None:
    """Call it after ``import_packages``: an id that one of those registers comes before EnvPool's."""
    register_pool_task(env_id)
    if env_id not in gym.registry:
        hint = suggestion(env_id, gym.registry) or "."
        raise UsageError(
            f"{env_id} not found in Gymnasium's registry{hint} For an env of your own, name the module that registers "
            "it with --gym-packages"
        )
