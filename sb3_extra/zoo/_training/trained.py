"""What ``-i`` takes over from the trained model and its run, and what the config cannot change."""

import argparse
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.data.actions import ActionLayout
from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.requested import env_arguments
from sb3_extra.zoo._config.settings import SET_BY_FLAG, keywords_of
from sb3_extra.zoo._errors import warn
from sb3_extra.zoo._logs.folders import record_beside

FIXED_BY_THE_MODEL = ("policy", "policy_kwargs", "use_sde", "norm_obs", "norm_reward", "norm_action")
# No file holds these.
_NOT_SAVED = ("env_factory", "ray_address")
# VecNormalize's defaults for what is saved with its statistics and cannot change under them.
_FIXED_NORMALIZATION = {"norm_obs": True, "norm_obs_keys": None, "clip_obs": 10.0, "clip_reward": 10.0, "epsilon": 1e-8}


def keep_env_arguments(flags: argparse.Namespace, settings: dict[str, Any]) -> None:
    """On the same env, give the new run those of the earlier run's env arguments that it does not change."""
    model = Path(flags.trained_agent)
    earlier = record_beside(model, "args.yml") or {}
    if earlier.get("env") != flags.env:
        return
    in_force = env_arguments(earlier, record_beside(model, "config.yml") or {})
    given = flags.env_kwargs or (flags.hyperparams or {}).get("env_kwargs") or {}
    # A flag of the earlier run goes on replacing the value in the config that it replaced then.
    by_flag = earlier.get("env_kwargs") if earlier.get("conf_file") == flags.conf_file else None
    if merged := {**in_force, **(settings.get("env_kwargs") or {}), **(by_flag or {}), **given}:
        settings["env_kwargs"] = merged
        flags.env_kwargs = merged if by_flag or flags.env_kwargs else None
    flags.eval_env_kwargs = flags.eval_env_kwargs or earlier.get("eval_env_kwargs")


def record_what_is_kept(record: dict[str, Any], algo: str, model: Any, path: Path) -> None:
    """Add the arguments that the config does not name, and for which the model has brought its own value."""
    earlier = record_beside(path, "config.yml") or {}
    for key, parameter in keywords_of(type(model)).items():
        if key in (*record, *SET_BY_FLAG, *_NOT_SAVED, "policy_kwargs") or key.startswith("_"):
            continue
        value = getattr(model, key, parameter.default)
        if isinstance(value, bool | int | float | str | None):
            if value != parameter.default:
                record[key] = value
        elif key in earlier:  # A schedule or the like, as the user spelt it.
            record[key] = earlier[key]
        elif is_ours(algo) and callable(value) and getattr(model.argument_rules.get(key), "schedule", False):
            first, last = value(1.0), value(0.0)
            if (first, last) != (parameter.default, parameter.default):
                record[key] = value
    if getattr(model, "action_noise", None) is not None and "noise_type" not in record:
        record.update({key: earlier[key] for key in ("noise_type", "noise_std") if key in earlier})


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

    if "norm_action" in asked and asked["norm_action"] != model.norm_action:
        overrule("norm_action", model.norm_action, is_refused=not ActionLayout(model.action_space).is_normalized)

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
