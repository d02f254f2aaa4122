"""The envs of a run: for training, evaluation and workers. Zoo's code assembles them."""

import copy
import pickle
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_extra.vec_env import ParallelVecEnv
from sb3_extra.zoo._config.batched import Batching
from sb3_extra.zoo._errors import warn
from sb3_extra.zoo._playing.envs import EpisodeLimit, with_statistics


class EnvManager(ExperimentManager):
    """The part of the manager that makes envs."""

    #: The statistics of the model that training goes on from.
    _statistics: Path | None = None
    #: Where evaluation cuts an episode.
    _episode_limit: int | None = None
    _batching: Batching | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        is_parallel = kwargs.get("vec_env_type") == "parallel"
        if is_parallel:  # Zoo looks the name up in a table of its own.
            kwargs["vec_env_type"] = "dummy"
        super().__init__(*args, **kwargs)
        if is_parallel and self.default_vec_env_cls is None:
            self.vec_env_class = ParallelVecEnv

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        self._batching = Batching.of(hyperparams, self.env_name.gym_id)
        result = super()._preprocess_hyperparams({key: hyperparams[key] for key in hyperparams if key != "batched"})
        # Zoo's rule, applied once. Zoo applies it to each new env, and so undoes a resumed run's wish to append.
        env_id = self.env_name.gym_id
        if self.is_robotics_env(env_id) or ("parking-v0" in env_id and not self.monitor_kwargs):
            self.monitor_kwargs = {"info_keywords": ("is_success",)}
        return result

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        no_log = no_log or eval_env or (self.optimize_hyperparameters and not self.continue_training)
        maker, limit = copy.copy(self), self._episode_limit if eval_env else None
        vars(maker)["is_robotics_env"] = lambda _: False
        if self._batching is not None:
            env_kwargs = self.eval_env_kwargs if eval_env else self.env_kwargs
            log_dir = None if no_log else self.save_path
            maker.vec_env_class = self._batching.vec_env_class(env_kwargs, log_dir, limit, **self.monitor_kwargs)
        elif limit is not None:
            wrap = self.env_wrapper or (lambda env: env)
            maker.env_wrapper = lambda env: EpisodeLimit(wrap(env), limit)
        return super(EnvManager, maker).create_envs(n_envs, eval_env, no_log)

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        wrapper, wanted = unwrap_vec_normalize(env), self.normalize_kwargs
        if wrapper is not None and not self.normalize:
            wanted = {"training": wrapper.training, "norm_reward": wrapper.norm_reward}
            if eval_env:
                wrapper.training = wrapper.norm_reward = False
            elif unwrap_vec_normalize(wrapper.venv) is not None:
                warn("vec_env_wrapper has several normalisers, and only the statistics of the last are saved")
        elif wrapper is not None and not eval_env:
            warn("normalize and vec_env_wrapper both keep statistics, and only those of normalize are saved")
        if self._statistics is None:
            frozen = {"training": False, "norm_reward": False} if eval_env else {}
            return VecNormalize(env, **{**self.normalize_kwargs, **frozen}) if self.normalize else env
        env, normalizer = with_statistics(env, self._statistics, self.normalize)
        # A file from the Hub was saved with both switched off.
        normalizer.training = not eval_env and wanted.get("training", True)
        normalizer.norm_reward = not eval_env and wanted.get("norm_reward", normalizer.norm_reward)
        return env


class EnvFactory:
    """
    Builds the manager's env, with all its wrappers and no log, in any process.

    Zoo's training env cannot be sent to one: it holds open monitor files.

    :param statistics: The file to normalise with. Without one the statistics are new.
    """

    def __init__(self, manager: EnvManager, n_envs: int, statistics: Path | None = None) -> None:
        self._spec, self._n_envs = gym.spec(manager.env_name.gym_id), n_envs
        self._manager = copy.copy(manager)
        # Leave behind what cannot be pickled, and the files that another machine lacks.
        run_only = ["args", "callbacks", "specified_callbacks", "custom_hyperparams", "_hyperparams", "_entry", "_run"]
        vars(self._manager).update(dict.fromkeys(run_only), _statistics=statistics)
        if manager._statistics is not None:  # The same parts are normalised, whatever the config says.
            saved = vars(pickle.loads(manager._statistics.read_bytes()))
            parts = {key: saved[key] for key in ("norm_obs", "norm_obs_keys")}
            self._manager.normalize_kwargs = {**manager.normalize_kwargs, **parts}
        self._manager.verbose, self._manager.vec_env_class = 0, DummyVecEnv

    def __call__(self) -> VecEnv:
        gym.registry.setdefault(self._spec.id, self._spec)  # A worker has not imported --gym-packages.
        return self._manager.create_envs(self._n_envs, no_log=True)

    def __repr__(self) -> str:
        return f"EnvFactory({self._spec.id})"
