"""How a trained model goes on being normalised, whatever the config now says."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.zoo._config.settings import wrappers_of
from sb3_extra.zoo._errors import UsageError, warn
from sb3_extra.zoo._logs.checkpoints import FINAL_STATISTICS, find_statistics
from sb3_extra.zoo._logs.folders import record_beside
from sb3_extra.zoo._rl_zoo import get_class_by_name


def keep_normalization(model: Path, env_name: str, settings: dict[str, Any]) -> Path | None:
    """
    Normalise exactly if the earlier run did: either mismatch would give the policy inputs that it never saw.

    Set ``normalize`` in the settings, and return the file of the model's statistics.
    """
    statistics = find_statistics(model)
    if statistics is not None:
        print(f"Normalisation statistics: {statistics}")
    if statistics is not None and not _belong_to_a_wrapper(model, settings):
        if settings.get("normalize") is False:
            warn(f"normalize: false cannot apply to {model}, which was trained normalised")
        settings["normalize"] = settings.get("normalize") or True
    elif settings.get("normalize"):
        if statistics is None and ((earlier := record_beside(model, "config.yml")) is None or earlier.get("normalize")):
            raise UsageError(
                f"normalize: {model} has no normalisation statistics; put them at "
                f"{model.parent / env_name / FINAL_STATISTICS}, "
                "or pass --hyperparams normalize:false if it was trained without"
            )
        reason = "was trained without" if statistics is None else "vec_env_wrapper normalises"
        warn(f"normalize cannot apply to {model}, which {reason}")
        settings["normalize"] = False
    return statistics


def _belong_to_a_wrapper(model: Path, settings: dict[str, Any]) -> bool:
    """Tell whether the model's statistics go into a ``vec_env_wrapper``, and not into the wrapper of ``normalize``."""
    if not (wrappers := settings.get("vec_env_wrapper")):
        return False
    if (earlier := record_beside(model, "config.yml")) is None:
        return not settings.get("normalize") and _names_a_normalizer(settings)
    if earlier.get("normalize"):
        return not settings.get("normalize") and _names_a_normalizer(settings) and not _names_a_normalizer(earlier)
    return wrappers == earlier.get("vec_env_wrapper") or _names_a_normalizer(settings)


def _names_a_normalizer(settings: dict[str, Any]) -> bool:
    """Tell whether ``vec_env_wrapper`` names ``VecNormalize`` or a subclass."""
    for entry in wrappers_of(settings, "vec_env_wrapper"):
        with suppress(Exception):  # It may be a function. A bad entry is reported when the wrappers are made.
            name = next(iter(entry)) if isinstance(entry, dict) else entry
            if issubclass(get_class_by_name(name) if isinstance(name, str) else name, VecNormalize):
                return True
    return False
