"""Check a config entry against an algorithm's constructor, and give each value one spelling."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.common.arguments import FLAG, Rule, integer
from sb3_extra.deep_ga import DeepGA
from sb3_extra.zoo._config.batched import LIBRARIES
from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.scalars import parse_scalar, whole
from sb3_extra.zoo._config.schedules import DOTTED_NAME, SPELT_SCHEDULE, checked_linear, schedule_of
from sb3_extra.zoo._errors import suggestion

_KEYWORDS = Rule("a mapping", lambda value: isinstance(value, dict))
_KEYWORDS_OR_CODE = Rule('a mapping, or text such as "dict(a=1)"', lambda value: isinstance(value, dict | str))
_CLASSES = Rule(
    "a dotted class name, or a list of them", lambda value: not isinstance(value, int | float), optional=True
)
# What the command takes for itself.
_ZOO_RULES = {
    "n_timesteps": integer(1),
    "n_envs": integer(1),
    "batched": LIBRARIES,
    "frame_stack": integer(1).or_none(),
    "normalize": Rule(
        "true, false, or arguments for VecNormalize",
        lambda value: isinstance(value, dict | str) or FLAG.accepts(value),
        # Zoo would train normalised on an empty mapping, and then play unnormalised.
        lambda value: (value or True) if isinstance(value, dict) else value if isinstance(value, str) else bool(value),
        optional=True,
    ),
    "policy_kwargs": _KEYWORDS_OR_CODE.or_none(),
    "monitor_kwargs": _KEYWORDS_OR_CODE.or_none(),
    "env_kwargs": _KEYWORDS.or_none(),
    **dict.fromkeys(["env_wrapper", "vec_env_wrapper", "callback"], _CLASSES),
}
# Arguments of the user's own code, where quotes are the only way to say that "10" is text.
_FOREIGN = ("env_kwargs", "env_wrapper", "vec_env_wrapper", "callback", "monitor_kwargs")
_SB3_EXTRACTOR = ("features_dim", "cnn_output_dim", "normalized_image")
SET_BY_FLAG = {
    "env": "--env",
    "seed": "--seed",
    "device": "--device",
    "verbose": "--verbose",
    "tensorboard_log": "--tensorboard-log",
}


#: The keys that are no arguments of an algorithm's constructor.
COMMAND_KEYS = frozenset({*_ZOO_RULES, "noise_type", "noise_std"} - {"policy_kwargs"})


def setting_names(algorithm: type) -> set[str]:
    return {name for name in (*keywords_of(algorithm), *_ZOO_RULES) if not name.startswith("_")}


def keywords_of(creator: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of a function or class. A class's ``**kwargs`` stand for its parents' parameters."""
    found: dict[str, inspect.Parameter] = {}
    for each in creator.__mro__[:-1] if isinstance(creator, type) else [creator]:
        parameters = inspect.signature(each).parameters
        named = {name: it for name, it in parameters.items() if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)}
        found = {**found, **{name: it for name, it in named.items() if name not in found}}
        if len(named) == len(parameters):
            break
    return found


def checked_settings(entry: Entry, algorithm: type[ExtraAlgorithm]) -> dict[str, Any]:
    """Return the entry's values as plain data, or raise a ``UsageError`` for the first mistake."""
    parameters = keywords_of(algorithm)
    known = setting_names(algorithm)
    settings = {}
    for key, value in entry.values.items():
        if key in SET_BY_FLAG:
            raise entry.error(key, f"a config cannot set this; use {SET_BY_FLAG[key]}")
        if key not in known:
            raise entry.error(key, f"{algorithm.__name__} has no such setting{suggestion(key, known)}")
        try:
            value = _checked(key, value, algorithm, parameters)
        except (ValueError, OverflowError) as error:
            raise entry.error(key, str(error).removeprefix(f"{key}=")) from error
        if value is not None or key not in _ZOO_RULES:  # Zoo copes with an absent key, but not with an empty one.
            settings[key] = value
    for key, example in (("policy", "MlpPolicy"), ("n_timesteps", "100000")):
        if key not in settings:
            raise entry.error(key, f"the entry needs this key; add, for example, '{key}: {example}'")
    return settings


def _checked(key: str, value: Any, algorithm: type[ExtraAlgorithm], parameters: Mapping[str, inspect.Parameter]) -> Any:
    value = _respelt(key, value) if key not in _FOREIGN or isinstance(value, str) else value
    if key == "policy":
        if isinstance(value, type):  # Zoo asks whether it contains a dot.
            raise ValueError("write the class's dotted name as text")
        if not (isinstance(value, str) and ("." in value or value in algorithm.policy_aliases)):
            raise ValueError(f"{value!r} is not one of {', '.join(algorithm.policy_aliases)}, nor a dotted class name")
        return value
    rules = {**algorithm.argument_rules, **_ZOO_RULES}
    rule = rules.get(key)
    if rule is None and key in parameters and type(parameters[key].default) is int:  # An argument of a subclass.
        return whole(value)
    if rule is None or (value is None and key in parameters and parameters[key].default is None):
        return value
    if rule.schedule and isinstance(value, str) and DOTTED_NAME.fullmatch(value):
        rule.check(key, schedule_of(value))
        return value
    if isinstance(value, str) and (schedule := SPELT_SCHEDULE.fullmatch(value)) and not rule.accepts(value):
        if rule.schedule:
            return checked_linear(key, value, rule)
        if schedule[1].lower() == "lin":
            scheduled = ", ".join(name for name in parameters if name in rules and rules[name].schedule)
            raise ValueError(f"{value!r} is a schedule, which only these take: {scheduled}")
    return rule.check(key, value)


def _respelt(key: Any, value: Any) -> Any:
    if key == "features_extractor_kwargs" and isinstance(value, dict):
        return {name: _respelt(name, item) if name in _SB3_EXTRACTOR else item for name, item in value.items()}
    if isinstance(value, dict):
        return {name: _respelt(key if key == "net_arch" else name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_respelt(key, item) for item in value]
    value = parse_scalar(value) if isinstance(value, str) else value
    return whole(value) if key in ("net_arch", "features_dim", "cnn_output_dim") else value


def with_schedules(settings: dict[str, Any], algorithm: type[ExtraAlgorithm]) -> dict[str, Any]:
    """Turn the schedules that checked settings spell as text into functions."""
    schedules = {
        key: schedule_of(settings[key])
        for key, rule in algorithm.argument_rules.items()
        if rule.schedule and isinstance(settings.get(key), str)
    }
    return {**settings, **schedules}


def wrappers_of(settings: dict[str, Any], key: str) -> list[Any]:
    """Return the entries of a key that takes one wrapper, a list of them, or none."""
    wrappers = settings.get(key) or []
    return wrappers if isinstance(wrappers, list) else [wrappers]


def episode_limit(settings: dict[str, Any], env_kwargs: dict[str, Any]) -> int | None:
    """
    Return where to cut the episodes that judge or show a model: at the GA's limit, unless ``env_kwargs`` set their own.

    Of a schedule it is the longer end, so that all the scores of a run can be compared.
    """
    limit = settings.get("max_episode_steps")
    if limit is None or "max_episode_steps" in env_kwargs:
        return None
    schedule = schedule_of(limit) if isinstance(limit, str) else limit
    rule = DeepGA.argument_rules["max_episode_steps"]
    return int(max(rule.at("max_episode_steps", schedule, progress) for progress in (0.0, 1.0)))
