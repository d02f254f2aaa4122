"""Describing the wrappers that stand between an env and a model, so that a saved model still knows of them."""

from collections.abc import Iterator
from typing import Any, Literal, TypedDict

import gymnasium as gym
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
from sb3_extra.vec_env._layers import access_to, local_envs, vec_layers


class Wrapper(TypedDict):
    """A wrapper that may change observations or actions. It is plain JSON."""

    name: str
    #: "own normalize" is a subclass of ``VecNormalize`` that computes in its own way.
    kind: Literal["normalize", "own normalize", "transpose", "other"]
    #: The parts of the observation whose channels a "transpose" moves to the front.
    keys: list[Any]


_LEAVE_BOTH_ALONE = (
    *(ActionMasker, Monitor, VecCheckNan, VecMonitor, VecVideoRecorder),
    *(gym.RewardWrapper, gym.wrappers.NormalizeReward, gym.wrappers.TimeLimit),
    *(gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.RecordEpisodeStatistics),
    *(gym.wrappers.HumanRendering, gym.wrappers.RecordVideo, gym.wrappers.RenderCollection),
)


def describe_wrappers(env: VecEnv) -> list[Wrapper]:
    """Return the wrappers in the order in which an observation passes them, from the env outwards."""
    described = [Wrapper(name=name, kind="other", keys=[]) for name in _single_env_wrappers(env)]
    for layer in reversed(vec_layers(env)):
        if isinstance(layer, VecEnvWrapper) and _may_matter(layer):
            described.append(_described(layer))
    return described


def _may_matter(wrapper: Any) -> bool:
    """This package's own wrappers only watch or limit episodes."""
    return not isinstance(wrapper, _LEAVE_BOTH_ALONE) and not type(wrapper).__module__.startswith("sb3_extra.")


def _single_env_wrappers(env: VecEnv) -> list[str]:
    if envs := local_envs(env):
        return [type(wrapper).__name__ for wrapper in _from_the_inside(envs[0]) if _may_matter(wrapper)]
    if access_to(env) is None:
        return []
    # An env in another process tells only whether it has a wrapper of a given kind.
    kinds = (gym.ObservationWrapper, gym.ActionWrapper, gym.wrappers.FrameStackObservation)
    return [kind.__name__ for kind in kinds if vec_layers(env)[-1].env_is_wrapped(kind, indices=0)[0]]


def _from_the_inside(env: gym.Env) -> Iterator[gym.Wrapper]:
    if isinstance(env, gym.Wrapper):
        yield from _from_the_inside(env.env)
        yield env


def _described(wrapper: VecEnvWrapper) -> Wrapper:
    name = type(wrapper).__name__
    if isinstance(wrapper, VecNormalize):
        methods = ("step_wait", "normalize_obs", "_normalize_obs")
        is_stock = all(getattr(type(wrapper), each) is getattr(VecNormalize, each) for each in methods)
        return Wrapper(name=name, kind="normalize" if is_stock else "own normalize", keys=[])
    if isinstance(wrapper, VecTransposeImage):
        images = space_parts(wrapper.venv.observation_space).items()
        keys = [key for key, part in images if not wrapper.skip and is_image_space(part)]
        return Wrapper(name=name, kind="transpose", keys=keys)
    if isinstance(wrapper, VecFrameStack):
        name += f"(n_stack={wrapper.stacked_obs.n_stack})"
    return Wrapper(name=name, kind="other", keys=[])
