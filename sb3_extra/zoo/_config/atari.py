"""The settings with which ALE's and EnvPool's simulators play a registered game as ``AtariWrapper`` shows it."""

from typing import Any

from gymnasium.envs.registration import EnvSpec

from sb3_extra.zoo._errors import UsageError

_WRAPPERS_FRAMESKIP = 4
_SHARED_ARGUMENTS = ("frameskip", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_ALE_ARGUMENTS = (*_SHARED_ARGUMENTS, "continuous", "continuous_action_threshold")
_POOL_ARGUMENTS = (*_SHARED_ARGUMENTS, "mode", "difficulty")
#: Registered arguments that ask for nothing else than what both simulators do anyway.
_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "obs_type": ("rgb", "grayscale"),
    "continuous": (False,),
    "sound_obs": (False,),
}


def is_atari(spec: EnvSpec) -> bool:
    return "AtariEnv" in str(spec.entry_point)


def ale_settings(spec: EnvSpec, given: dict[str, Any], limit: int | None) -> dict[str, Any]:
    """
    Return the arguments of ``AtariVectorEnv``.

    :param given: The run's ``env_kwargs``, which come before the registered ones.
    :param limit: Where to cut a game, in steps, if its own limit is not sooner.
    """
    return {"episodic_life": True, "reward_clipping": True, **_settings(spec, given, limit, "ALE", _ALE_ARGUMENTS)}


def pool_settings(spec: EnvSpec, given: dict[str, Any], limit: int | None) -> dict[str, Any]:
    """Return the arguments of EnvPool's game. The parameters are those of ``ale_settings``."""
    given = {"frameskip" if name == "frame_skip" else name: value for name, value in given.items()}
    settings = _settings(spec, given, limit, "EnvPool", _POOL_ARGUMENTS)
    settings["frame_skip"] = settings.pop("frameskip")
    if (n_frames := settings.pop("max_num_frames_per_episode", None)) is not None:
        settings["max_episode_steps"] = -(-n_frames // settings["frame_skip"])
    return {"episodic_life": True, "reward_clip": True, **settings}


def _settings(
    spec: EnvSpec, given: dict[str, Any], limit: int | None, library: str, known: tuple[str, ...]
) -> dict[str, Any]:
    """Return the settings under ALE's names."""
    registered = {"repeat_action_probability": 0.25}  # AtariEnv's default, which is neither simulator's
    for name, value in spec.kwargs.items():
        if name in ("game", "render_mode", *given) or value is None or value in _NEUTRAL_VALUES.get(name, ()):
            continue
        if name not in known:
            raise UsageError(f"batched: {library} cannot play {spec.id} with its {name}={value!r}; leave batched out")
        registered[name] = value
    if registered.get("frameskip", 1) == 1:  # An id that skips no frames leaves that to AtariWrapper.
        registered["frameskip"] = _WRAPPERS_FRAMESKIP
    settings = {"stack_num": 1, **registered, **given}
    if not isinstance(frameskip := settings["frameskip"], int):
        raise UsageError(
            f"batched: {library} cannot play {spec.id} with its random frameskip={frameskip!r}; "
            "take the game's NoFrameskip id, or set a whole number in env_kwargs"
        )
    step_limits = [limit, settings.pop("max_episode_steps", spec.max_episode_steps)]
    frame_limits = [steps * frameskip for steps in step_limits if steps is not None]
    if (own := settings.pop("max_num_frames_per_episode", None)) is not None:
        frame_limits.append(own)
    if frame_limits:
        settings["max_num_frames_per_episode"] = min(frame_limits)
    return settings
