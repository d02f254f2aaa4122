"""A run's envs, in Zoo's order of wrappers: for training, evaluation, workers and playing alike."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    is_vecenv_wrapped,
    unwrap_vec_normalize,
)

from sb3_extra.vec_env import ParallelVecEnv
from sb3_extra.zoo._config.arguments import Blame, blaming, evaluated
from sb3_extra.zoo._config.batched import Batching
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._playing.limit import EpisodeLimit
from sb3_extra.zoo._rl_zoo import chosen_vec_env_class, get_wrapper_class, logs_success

_VEC_ENVS: dict[str, Any] = {"dummy": DummyVecEnv, "subproc": SubprocVecEnv, "parallel": ParallelVecEnv}
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True)
class EnvRecipe:
    """
    All that it takes to make a run's envs. It can be sent to another process.

    :param normalize: The arguments of the ``VecNormalize`` that the key ``normalize`` asks for, or None.
    :param statistics: The file that the outermost ``VecNormalize`` starts from, if any.
    :param limit: Where to cut an episode, if the env's own limit is not sooner.
    :param is_frozen: Whether statistics stay as they are and rewards are left unscaled, as a score needs.
    """

    spec: EnvSpec
    env_kwargs: dict[str, Any]
    monitor_kwargs: dict[str, Any]
    env_wrapper: Callable[..., Any] | None
    vec_env_wrapper: Callable[..., Any] | None
    normalize: dict[str, Any] | None
    frame_stack: int | None
    batching: Batching | None
    vec_env: str = "dummy"
    statistics: Path | None = None
    limit: int | None = None
    is_frozen: bool = False

    @classmethod
    def of(cls, env_id: str, settings: dict[str, Any], blame: Blame, **options: Any) -> "EnvRecipe":
        """Read the env's keys of a run's settings. ``options`` are the fields that have defaults."""
        wrappers = {}
        for key in ("env_wrapper", "vec_env_wrapper"):
            with blaming(blame, key, settings.get(key)):
                wrappers[key] = get_wrapper_class(settings, key)
        with blaming(blame, "monitor_kwargs", settings.get("monitor_kwargs")):
            monitor_kwargs = dict(evaluated(settings.get("monitor_kwargs")) or {})
        with blaming(blame, "normalize", settings.get("normalize")):
            normalize = _normalize_arguments(settings)
        if logs_success(env_id, bool(monitor_kwargs)):
            monitor_kwargs = {"info_keywords": ("is_success",)}
        return cls(
            spec=gym.spec(env_id),
            env_kwargs=settings.get("env_kwargs") or {},
            monitor_kwargs=monitor_kwargs,
            env_wrapper=wrappers["env_wrapper"],
            vec_env_wrapper=wrappers["vec_env_wrapper"],
            normalize=normalize,
            frame_stack=settings.get("frame_stack"),
            batching=Batching.of(settings, env_id),
            **options,
        )

    def rendering(self, render_mode: str) -> "EnvRecipe":
        batching = self.batching and self.batching.for_rendering()
        if batching is None and not _takes_render_mode(self.spec):
            raise UsageError(
                f"{self.spec.id} cannot be shown or filmed, since its constructor takes no render_mode. "
                "Add --no-render to run enjoy or push_to_hub without pictures"
            )
        return replace(self, env_kwargs={**self.env_kwargs, "render_mode": render_mode}, batching=batching)

    def both_spaces(self, n_envs: int) -> tuple[spaces.Space, spaces.Space]:
        """Return the observation space and the action space that the config's wrappers show."""
        if self.vec_env_wrapper is not None:  # It may need all the envs, as one that pairs them up does.
            env: Any = self.vec_env_wrapper(self._base(n_envs, seed=None, monitor_dir=None))
        elif self.batching is not None:
            env = self.batching.make(1, self.env_kwargs)
        else:
            env = self._wrapped(self.spec.make(**self.env_kwargs))
        with closing(env):
            return env.observation_space, env.action_space

    def make(self, n_envs: int, seed: int | None, monitor_dir: str | None = None) -> VecEnv:
        gym.registry.setdefault(self.spec.id, self.spec)  # A worker has not imported --gym-packages.
        env = self._base(n_envs, seed, monitor_dir)
        if self.vec_env_wrapper is not None:
            env = self.vec_env_wrapper(env)
        env = self._normalized(env)
        if self.frame_stack:
            env = VecFrameStack(env, self.frame_stack)
        if not is_vecenv_wrapped(env, VecTransposeImage) and _has_channels_last(env.observation_space):
            env = VecTransposeImage(env)
        return env

    def _base(self, n_envs: int, seed: int | None, monitor_dir: str | None) -> VecEnv:
        if self.batching is not None:
            if monitor_dir is not None:
                Path(monitor_dir).mkdir(parents=True, exist_ok=True)
            env = self.batching.make(n_envs, self.env_kwargs, monitor_dir, self.limit, **self.monitor_kwargs)
            env.seed(seed)
            return env
        return make_vec_env(
            self.spec.make,
            n_envs,
            seed,
            monitor_dir=monitor_dir,
            wrapper_class=self._wrapped,
            env_kwargs=self.env_kwargs,
            vec_env_cls=chosen_vec_env_class() or _VEC_ENVS[self.vec_env],
            monitor_kwargs=self.monitor_kwargs,
        )

    def _wrapped(self, env: gym.Env) -> gym.Env:
        if self.env_wrapper is not None:
            env = self.env_wrapper(env)
        if chosen_vec_env_class() is None:
            _require_numbers(env.observation_space, self.spec.id)
        return env if self.limit is None else EpisodeLimit(env, self.limit)

    def _normalized(self, env: VecEnv) -> VecEnv:
        if self.statistics is not None:
            env = self._with_statistics(env)
        elif self.normalize is not None:
            env = VecNormalize(env, **self.normalize)
        if self.is_frozen:
            for normalizer in normalizers_in(env):
                normalizer.training = normalizer.norm_reward = False
        return env

    def _with_statistics(self, env: VecEnv) -> VecEnv:
        """The config decides the two switches: a file from the Hub was saved with both off."""
        wrapper = unwrap_vec_normalize(env) if self.normalize is None else None
        if wrapper is None:
            wrapper = env = VecNormalize.load(str(self.statistics), env)
            switches = {"training": True, "norm_reward": wrapper.norm_reward, **(self.normalize or {})}
        else:
            switches = {"training": wrapper.training, "norm_reward": wrapper.norm_reward}
            vars(wrapper).update(vars(VecNormalize.load(str(self.statistics), wrapper.venv)))
        wrapper.training, wrapper.norm_reward = switches["training"], switches["norm_reward"]
        return env


def normalizers_in(env: Any) -> Iterator[VecNormalize]:
    """Yield each ``VecNormalize``, from the outside in."""
    while isinstance(env, VecEnvWrapper):
        if isinstance(env, VecNormalize):
            yield env
        env = env.venv


def _normalize_arguments(settings: dict[str, Any]) -> dict[str, Any] | None:
    asked = settings.get("normalize")
    arguments: dict[str, Any] | None
    if not isinstance(asked, str | dict):
        arguments = {} if asked else None
    elif not isinstance(arguments := evaluated(asked), dict):
        raise TypeError("it must be true, false, or arguments for VecNormalize")
    if arguments is not None and "gamma" in settings:
        return {**arguments, "gamma": settings["gamma"]}
    return arguments


def _takes_render_mode(spec: EnvSpec) -> bool:
    creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    try:
        inspect.signature(creator).bind_partial(render_mode=None)
    except TypeError:
        return False
    except ValueError:  # A compiled class may have no signature.
        pass
    return True


def _has_channels_last(space: spaces.Space) -> bool:
    parts: Any = space.values() if isinstance(space, spaces.Dict) else [space]
    return any(is_image_space(part) and not is_image_space_channels_first(part) for part in parts)


def _require_numbers(space: spaces.Space, env_id: str, name: str = "observation") -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            _require_numbers(part, env_id, f"{name}[{key!r}]")
    elif not isinstance(space, _ARRAY_SPACES):
        raise UsageError(
            f"{env_id}: {name} is a {type(space).__name__}, which no policy can read. Encode it as numbers, or leave "
            "it out with the env_wrapper gymnasium.wrappers.FilterObservation"
        )
