"""The config key ``batched``: one simulator for all of a run's envs, in place of a Python env for each."""

import os
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, NoReturn

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common.arguments import one_of
from sb3_extra.vec_env import BatchedVecEnv
from sb3_extra.zoo._config.atari import ale_settings, is_atari, pool_settings
from sb3_extra.zoo._config.window import Window
from sb3_extra.zoo._errors import UsageError

LIBRARIES = one_of("gymnasium", "envpool").or_none()
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
_POOLS_NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Batching:
    """
    How a run's envs are batched.

    :param library: "gymnasium", which includes ALE, or "envpool".
    :param env_id: The env's id in Gymnasium's registry.
    """

    library: str
    env_id: str

    @classmethod
    def of(cls, settings: dict[str, Any], env_id: str) -> "Batching | None":
        """Return what a config's entry asks for, if anything, and refuse what cannot be done."""
        if (library := LIBRARIES.check("batched", settings.get("batched"))) is None:
            return None
        spec, wrappers = gym.spec(env_id), settings.get("env_wrapper") or []
        # Both Atari simulators do that wrapper's work by themselves.
        if wrappers and not (is_atari(spec) and wrappers in (_ATARI_WRAPPER, [_ATARI_WRAPPER])):
            raise UsageError(
                f"batched: {library} has no single envs for env_wrapper {wrappers!r} to wrap; "
                "use vec_env_wrapper or env_kwargs in its place, or leave batched out"
            )
        if library == "gymnasium" and spec.vector_entry_point is None and not is_atari(spec):
            raise UsageError(f"batched: Gymnasium has no vectorised {env_id}; try envpool, or leave batched out")
        return cls(library, env_id)

    def make(
        self,
        n_envs: int,
        env_kwargs: dict[str, Any],
        monitor_dir: str | None = None,
        limit: int | None = None,
        **monitor_kwargs: Any,
    ) -> VecEnv:
        """
        Return the simulator as a VecEnv.

        :param monitor_dir: Where to write the one monitor file, if anywhere.
        :param limit: Where to cut an episode, if the env's own limit is not sooner.
        """
        has_window = env_kwargs.get("render_mode") == "human"
        given = {**env_kwargs, "render_mode": "rgb_array"} if has_window else dict(env_kwargs)
        simulator, preprocessing = self._simulator(gym.spec(self.env_id), n_envs, given, limit)
        filename = None if monitor_dir is None else os.path.join(monitor_dir, "0")
        env = BatchedVecEnv(simulator, filename, **preprocessing, **monitor_kwargs)
        return Window(env) if has_window else env

    def for_rendering(self) -> "Batching | None":
        """Return the batching that can be shown. None stands for Gymnasium's single env, which is the same task."""
        if self.library == "envpool":
            return self
        if is_atari(gym.spec(self.env_id)):
            raise UsageError("ALE's batched simulator cannot render; play with enjoy --no-render")
        return None

    def _simulator(
        self, spec: EnvSpec, n_envs: int, given: dict[str, Any], limit: int | None
    ) -> tuple[VectorEnv, dict[str, Any]]:
        """Return the simulator, and the arguments with which ``BatchedVecEnv`` does the work that it leaves undone."""
        if not is_atari(spec):
            return self._other(spec, n_envs, given, limit), {}
        if self.library == "envpool":
            name = f"{spec.kwargs['game'].title().replace('_', '')}-v5"
            return _pool(name, n_envs, pool_settings(spec, given, limit)), {}
        from ale_py.vector_env import AtariVectorEnv

        settings = ale_settings(spec, given, limit)
        # ALE's own clipping would hide the game's score, and its episodic_life starts a new game at each lost life.
        clips, ends_at_lives = settings.pop("reward_clipping"), settings.pop("episodic_life")
        env = AtariVectorEnv(spec.kwargs["game"], n_envs, reward_clipping=False, **settings)
        return env, {"clip_reward": 1 if clips else None, "terminal_on_life_loss": ends_at_lives}

    def _other(self, spec: EnvSpec, n_envs: int, settings: dict[str, Any], limit: int | None) -> VectorEnv:
        if limit is not None:
            settings["max_episode_steps"] = min(limit, spec.max_episode_steps or limit)
        if self.library == "envpool":
            return _pool(spec.id, n_envs, settings)
        return gym.make_vec(spec, n_envs, "vector_entry_point", **settings)


def register_pool_task(env_id: str) -> None:
    """Enter an id that only EnvPool knows into Gymnasium's registry, where Zoo looks every env up."""
    if env_id in gym.registry or find_spec("envpool") is None:
        return
    import envpool

    if env_id not in envpool.list_all_envs():
        return
    pool_spec = envpool.make_spec(env_id)
    if type(pool_spec).__name__ == "AtariEnvSpec":  # The task of Gymnasium's NoFrameskip-v4 ids.
        kwargs = {"game": pool_spec.config.task, "frameskip": 1, "repeat_action_probability": 0.0}
        gym.registry[env_id] = EnvSpec(env_id, "ale_py.env:AtariEnv", kwargs=kwargs)
        return
    limit = pool_spec.config.max_episode_steps
    limit = None if limit == _POOLS_NO_LIMIT else limit
    gym.registry[env_id] = EnvSpec(env_id, partial(_refuse_single_env, env_id), max_episode_steps=limit)


def _refuse_single_env(env_id: str, /, **_: Any) -> NoReturn:
    raise UsageError(f"only EnvPool has {env_id}: set batched: envpool in the config, or -params batched:envpool")


def _pool(name: str, n_envs: int, settings: dict[str, Any]) -> Any:
    try:
        import envpool
    except ImportError as error:
        raise UsageError('batched: envpool needs EnvPool. Install with: pip install "sb3_extra[envpool]"') from error
    if name not in envpool.list_all_envs():
        raise UsageError(f"batched: EnvPool has no {name}; envpool.list_all_envs() names those that it has")
    return envpool.make_gymnasium(name, num_envs=n_envs, **settings)
