"""Describing the wrappers that stand between an env and a model, so that a saved model still knows of them."""

from typing import Any, Literal, TypedDict

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorRewardWrapper, VectorWrapper
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from sb3_extra.data.spaces import space_parts
from sb3_extra.vec_env._batched import BatchedVecEnv
from sb3_extra.vec_env._layers import access_to, local_envs, vec_layers, visit
from sb3_extra.vec_env._simulators import layers


class Wrapper(TypedDict):
    """A wrapper that may change observations or actions. It is plain JSON."""

    name: str
    #: "own normalize" is a subclass of ``VecNormalize`` that computes in its own way.
    kind: Literal["normalize", "own normalize", "transpose", "other"]
    #: The images whose channels a "transpose" moves to the front, or that a "normalize" turns into floats.
    keys: list[Any]


_LEAVE_BOTH_ALONE = (
    *(ActionMasker, Monitor, VecCheckNan, VecMonitor, VecVideoRecorder),
    *(gym.RewardWrapper, gym.wrappers.NormalizeReward, gym.wrappers.TimeLimit),
    *(gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.RecordEpisodeStatistics),
    *(gym.wrappers.HumanRendering, gym.wrappers.RecordVideo, gym.wrappers.RenderCollection),
    *(VectorRewardWrapper, gym.wrappers.vector.NormalizeReward, gym.wrappers.vector.RecordEpisodeStatistics),
)
_NOTE = "sb3_extra_wrapper_names"


def describe_wrappers(env: VecEnv) -> list[Wrapper]:
    """Return the wrappers in the order in which an observation passes them, from the env outwards."""
    described = [Wrapper(name=name, kind="other", keys=[]) for name in _inner_wrappers(env)]
    for layer in reversed(vec_layers(env)):
        if isinstance(layer, VecEnvWrapper) and _may_matter(type(layer)):
            described.append(_described(layer))
    return described


def _may_matter(kind: type) -> bool:
    """Apart from its observation wrappers, this package's own only watch or limit episodes."""
    if kind.__module__.startswith("sb3_extra."):
        return issubclass(kind, gym.ObservationWrapper)
    return not issubclass(kind, _LEAVE_BOTH_ALONE)


def _inner_wrappers(env: VecEnv) -> list[str]:
    """Name the wrappers beneath those of the VecEnv."""
    for layer in vec_layers(env):
        if isinstance(layer, BatchedVecEnv):
            return _names_in_vector_env(layer.vector_env)
    if envs := local_envs(env):
        return _names_in(envs[0])
    if access_to(env) is None or not visit(env, _leave_note)[0]:
        return []
    [names] = vec_layers(env)[-1].get_attr(_NOTE, 0)
    visit(env, _remove_note)
    return names


def _names_in(env: Any) -> list[str]:
    """Name the wrappers of a single env or a vector env, from the inside."""
    if not isinstance(env, gym.Wrapper | VectorWrapper):
        return []
    return [*_names_in(env.env), type(env).__name__] if _may_matter(type(env)) else _names_in(env.env)


def _leave_note(env: gym.Env) -> bool:
    """Run in an env's own process. A visit returns only a bool, so the names are fetched as an attribute."""
    vars(env)[_NOTE] = _names_in(env)
    return True


def _remove_note(env: gym.Env) -> bool:
    return vars(env).pop(_NOTE, None) is not None


def _names_in_vector_env(env: VectorEnv) -> list[str]:
    base, names = layers(env)[-1], []
    if isinstance(base, SyncVectorEnv):
        names = _names_in(base.envs[0])
    elif isinstance(base, AsyncVectorEnv):
        # It cannot be asked safely: a call that fails in a worker ends that worker.
        names = ["any wrappers inside AsyncVectorEnv"]
    elif type(base).__name__ == "AtariVectorEnv" or type(base.spec).__name__ == "AtariEnvSpec":
        names = [f"the Atari preprocessing of {type(base).__name__}"]
    return names + _names_in(env)


def _described(wrapper: VecEnvWrapper) -> Wrapper:
    name = type(wrapper).__name__
    if isinstance(wrapper, VecNormalize):
        methods = ("step_wait", "normalize_obs", "_normalize_obs")
        is_stock = all(getattr(type(wrapper), each) is getattr(VecNormalize, each) for each in methods)
        return Wrapper(name=name, kind="normalize" if is_stock else "own normalize", keys=_images_given_to(wrapper))
    if isinstance(wrapper, VecTransposeImage):
        return Wrapper(name=name, kind="transpose", keys=[] if wrapper.skip else _images_given_to(wrapper))
    if isinstance(wrapper, VecFrameStack):
        name += f"(n_stack={wrapper.stacked_obs.n_stack})"
    return Wrapper(name=name, kind="other", keys=[])


def _images_given_to(wrapper: VecEnvWrapper) -> list[Any]:
    return [key for key, part in space_parts(wrapper.venv.observation_space).items() if is_image_space(part)]
