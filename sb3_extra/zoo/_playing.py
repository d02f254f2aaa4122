"""Find a model and build its env, for ``enjoy``, ``record_video`` and ``push_to_hub``."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from rl_zoo3.utils import create_test_env, get_model_path
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.zoo._catalog import CLASS_NAMES
from sb3_extra.zoo._checkpoints import SHARED_NAME, find_statistics
from sb3_extra.zoo._errors import UsageError


class Player:
    """Stands in for two of Zoo's functions. Zoo calls them in turn, but does not tell the second which model it is."""

    def __init__(self) -> None:
        self._our_model: str | None = None

    def get_model_path(self, exp_id: int, folder: str, algo: str, *args: Any, **kwargs: Any) -> tuple[str, str, str]:
        self._our_model = None
        if algo not in CLASS_NAMES:
            return get_model_path(exp_id, folder, algo, *args, **kwargs)
        try:
            found = get_model_path(exp_id, folder, algo, *args, **kwargs)
        except (AssertionError, ValueError) as error:  # Zoo would now search SB3's own models on the Hub.
            raise UsageError(f"{error}; check --folder, --algo, --env and --exp-id") from error
        self._our_model = found[1]
        return found

    def create_test_env(self, *args: Any, **kwargs: Any) -> VecEnv:
        model, self._our_model = self._our_model, None
        if model is None or Path(kwargs.get("stats_path") or "").parent != Path(model).parent:
            return create_test_env(*args, **kwargs)
        hyperparams = kwargs.get("hyperparams") or {}
        # Only enjoy reads the config's env_kwargs by itself.
        kwargs["env_kwargs"] = {**hyperparams.get("env_kwargs", {}), **(kwargs.get("env_kwargs") or {})}
        statistics = find_statistics(model)
        if statistics is None or not hyperparams.get("normalize"):
            return create_test_env(*args, **kwargs)
        print(f"Normalisation statistics: {statistics}")
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(statistics, Path(folder, SHARED_NAME))
            return create_test_env(*args, **{**kwargs, "stats_path": folder})
