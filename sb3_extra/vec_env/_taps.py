"""Stand-ins for an env's ``step`` and ``reset``, which make up for what an automatic reset does wrong or destroys."""

from copy import deepcopy
from typing import Any

import gymnasium as gym

MASK_METHOD = "action_masks"
#: Beside ``terminal_observation`` in the info of an episode that was cut short.
FINAL_MASK_KEY = "terminal_action_masks"

_COPIES_FINALS = "_sb3_extra_copies_final_observations"


class _FinalObservationTap:
    def __init__(self, env: gym.Env) -> None:
        self._step = env.step

    def __call__(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self._step(action)
        return deepcopy(observation) if terminated or truncated else observation, reward, terminated, truncated, info


def copy_final_observations(env: gym.Env) -> bool:
    """From now on, have ``env`` end each episode with an observation that its reset cannot write into."""
    if _COPIES_FINALS not in vars(env):
        vars(env).update({_COPIES_FINALS: True, "step": _FinalObservationTap(env)})
    return True


class _OptionsTap:
    def __init__(self, env: gym.Env) -> None:
        self._reset = env.reset

    def __call__(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._reset(seed=seed, options=options or None)


def drop_empty_options(env: gym.Env) -> None:
    """From now on, give ``env`` None for the ``{}`` that Gymnasium leaves of options with only a ``reset_mask``."""
    if not isinstance(vars(env).get("reset"), _OptionsTap):
        vars(env)["reset"] = _OptionsTap(env)


class _FinalMaskTap:
    def __init__(self, env: gym.Env) -> None:
        self._env, self._step, self.replaced = env, env.step, vars(env).get("step")

    def __call__(self, action: Any) -> Any:
        *result, terminated, truncated, info = self._step(action)
        if truncated and not terminated:
            info = {**info, FINAL_MASK_KEY: deepcopy(self._env.get_wrapper_attr(MASK_METHOD)())}
        return *result, terminated, truncated, info


def report_final_masks(env: gym.Env) -> bool:
    """Have ``env`` put the mask of a state in which a time limit ends an episode into that step's info."""
    vars(env)["step"] = _FinalMaskTap(env)
    return True


def stop_reporting_final_masks(env: gym.Env) -> bool:
    if isinstance(tap := vars(env).get("step"), _FinalMaskTap):
        del vars(env)["step"]
        if tap.replaced is not None:
            vars(env)["step"] = tap.replaced
    return True


def env_layers(env: gym.Env) -> list[Any]:
    """Return an env's wrappers, from the outside in, and then the env that they wrap."""
    return [env, *env_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]
