"""The settings that ``-i`` cannot apply, because the trained model has fixed them."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.zoo._errors import warn

# VecNormalize's defaults for what is saved with its statistics and cannot change under them.
_FIXED_NORMALIZATION = {"norm_obs": True, "norm_obs_keys": None, "clip_obs": 10.0, "clip_reward": 10.0, "epsilon": 1e-8}


def record_what_applies(record: dict[str, Any], asked: dict[str, Any], model: Any, path: Path) -> None:
    """
    Warn of each setting that the model overrules, and make ``record`` say what it uses.

    :param record: The settings for ``config.yml``, as the user spelt them.
    :param asked: The same settings as Python values, with ``normalize`` as arguments for ``VecNormalize``.
    """

    def overrule(key: str, used: Any, is_refused: bool = True) -> None:
        if is_refused:
            warn(f"{key}: {record[key]} cannot apply to the trained model {path}, which keeps {used}")
        record[key] = used

    policy = model.policy_class
    if model.policy_aliases.get(asked["policy"], asked["policy"]) is not policy:
        aliases = {each: alias for alias, each in model.policy_aliases.items()}
        overrule("policy", aliases.get(policy, f"{policy.__module__}.{policy.__qualname__}"))

    wanted = asked.get("policy_kwargs") or {}
    if wanted != model.policy_kwargs:
        overrule("policy_kwargs", dict(model.policy_kwargs), _differs(wanted, model.policy_kwargs))

    if "use_sde" in asked and bool(asked["use_sde"]) != model.use_sde:  # gSDE's log σ has another shape
        overrule("use_sde", model.use_sde)

    for key in ("norm_obs", "norm_reward"):
        if key in asked and asked[key] != (used := getattr(model, key)):
            by_wrapper = getattr(model.get_vec_normalize_env(), key, False)
            overrule(key, used, is_refused=asked[key] is not None and asked[key] != (by_wrapper or used is not False))

    if "initial_beta" in asked and getattr(model, "adaptive_beta", False) and model.beta != asked["initial_beta"]:
        overrule("initial_beta", model.beta)

    if record.get("normalize") and (normalizer := model.get_vec_normalize_env()) is not None:
        wanted, used = asked["normalize"], _arguments(normalizer)
        is_refused = _differs(wanted, vars(normalizer), ignored="gamma")  # Zoo adds that by itself.
        if is_refused or _differs(used, wanted):
            kept = {key: value for key, value in wanted.items() if key in ("norm_reward", "training")}
            overrule("normalize", {**kept, **used} or True, is_refused)


def _differs(wanted: dict[str, Any], used: dict[str, Any], ignored: str = "") -> bool:
    return any(key not in used or used[key] != value for key, value in wanted.items() if key != ignored)


def _arguments(normalizer: VecNormalize) -> dict[str, Any]:
    """Return the fixed arguments that are not at their defaults."""
    used = vars(normalizer)
    return {key: used[key] for key, default in _FIXED_NORMALIZATION.items() if used[key] != default}
