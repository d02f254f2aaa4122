"""RL Zoo's experiment manager, as our algorithms need it."""

import contextlib
import copy
import io
import os
import re
import shutil
from collections import OrderedDict
from pathlib import Path
from pprint import pprint
from typing import Any, cast

import rl_zoo3
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CallbackList, EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.zoo._catalog import shipped_config
from sb3_extra.zoo._checkpoints import SaveReplayBuffer, SaveStatistics, find_statistics
from sb3_extra.zoo._config_file import Entry, read_entry
from sb3_extra.zoo._env_factory import EnvFactory
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._settings import checked_settings, setting_names, with_schedules


class ExtraManager(ExperimentManager):
    """Runs the experiments of our algorithms; Zoo's own keep the stock manager."""

    _entry: Entry
    _statistics: Path | None = None
    _made_folder = False

    @property
    def _algorithm(self) -> type[ExtraAlgorithm]:
        return cast(type[ExtraAlgorithm], ALGOS[self.algo])

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        entry = self._entry = self._read_config()
        if self.trial_id is not None:  # Zoo ignores trial 0.
            entry.update(self._stored_trial(self.trial_id), f"trial {self.trial_id} of {self.study_name}")
        entry.update(self.custom_hyperparams or {}, "--hyperparams")
        if self.env_kwargs:
            entry.update({"env_kwargs": self.env_kwargs}, "--env-kwargs")
        if self.n_timesteps > 0:
            entry.update({"n_timesteps": self.n_timesteps}, "--n-timesteps")
        settings = checked_settings(entry, self._algorithm)
        if self.continue_training:
            self._resume_normalization(settings)
        if settings.get("n_workers"):  # Workers step their own envs, and report to a monitor in this process.
            self.vec_env_class = DummyVecEnv
        # Zoo evaluates without the config's env_kwargs.
        self.eval_env_kwargs = self._eval_env_kwargs_args or settings.get("env_kwargs", {})
        saved = OrderedDict(sorted(settings.items()))
        pprint(dict(saved))
        return settings, saved

    def _read_config(self) -> Entry:
        config = Path(self.config)
        zoo_folder = Path(rl_zoo3.__file__).parent
        zoo_defaults = [folder / "hyperparams" / f"{self.algo}.yml" for folder in (zoo_folder, zoo_folder.parent)]
        if config in zoo_defaults and not config.exists():
            self.config = str(shipped_config(self.algo))
        print(f"Loading hyperparameters from: {self.config}")
        is_module = re.fullmatch(r"[\w.]+", self.config) and not config.is_file()
        if config.suffix != ".py" and (config.suffix.lower() in (".yml", ".yaml") or not is_module):
            names = [self.env_name.gym_id, "atari" if self._is_atari else "default"]
            return read_entry(self.config, names, setting_names(self._algorithm))
        reader = copy.copy(self)
        reader.trial_id, reader.custom_hyperparams, reader.env_kwargs = None, None, {}
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return Entry(self.config, dict(ExperimentManager.read_hyperparameters(reader)[0]), {})
        except Exception as error:
            cause = f"cannot take this env's settings from its dict 'hyperparams': {_describe(error)}"
            raise UsageError(f"{self.config}: {cause}") from error

    def _stored_trial(self, trial_id: int) -> dict[str, Any]:
        if not (self.storage and self.study_name):
            raise UsageError("--trial-id needs --storage and --study-name")
        try:
            return self.load_trial(self.storage, self.study_name, trial_id)
        except (KeyError, IndexError) as error:
            raise UsageError(f"{self.storage} has no {self.algo} trial {trial_id} in {self.study_name!r}") from error

    def _resume_normalization(self, settings: dict[str, Any]) -> None:
        """Normalise exactly if the earlier run did: either mismatch would give the policy inputs that it never saw."""
        self._statistics = find_statistics(self.trained_agent)
        if self._statistics is not None:
            settings["normalize"] = settings.get("normalize") or True
            print(f"Normalisation statistics: {self._statistics}")
        elif settings.get("normalize"):
            expected = Path(self.trained_agent).parent / self.env_name / "vecnormalize.pkl"
            raise self._entry.error(
                "normalize",
                f"{self.trained_agent} has no normalisation statistics; put them at {expected}, "
                "or pass --hyperparams normalize:false if it was trained without",
            )

    def _preprocess_schedules(self, hyperparams: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        return with_schedules(hyperparams, self._algorithm)

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        try:
            return super()._preprocess_hyperparams(copy.copy(hyperparams))
        except Exception:
            # Zoo evaluates and imports without saying for which key: give it one key at a time.
            for key, value in hyperparams.items():
                probe = copy.copy(self)
                probe.verbose, probe.optimize_hyperparameters = 0, False
                try:
                    ExperimentManager._preprocess_hyperparams(probe, {"n_timesteps": 1, key: value})
                except Exception as error:
                    raise self._entry.error(key, f"cannot use {value!r}: {_describe(error)}") from error
            raise

    def _preprocess_normalization(self, hyperparams: dict[str, Any]) -> dict[str, Any]:
        if isinstance(hyperparams.get("normalize"), dict):  # Zoo writes gamma into it, and so into the saved config.
            hyperparams["normalize"] = dict(hyperparams["normalize"])
        hyperparams = super()._preprocess_normalization(hyperparams)
        if not isinstance(self.normalize_kwargs, dict):
            raise TypeError("it must be true, false, or arguments for VecNormalize")
        return hyperparams

    def _preprocess_action_noise(self, hyperparams: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Zoo's last word on the constructor's arguments, for a new run, a resumed one and a search alike."""
        if "env_factory" in self._algorithm.argument_rules and hyperparams.get("env_factory") is None:
            hyperparams["env_factory"] = EnvFactory(self)
        return super()._preprocess_action_noise(hyperparams, *args, **kwargs)

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        try:
            result = super().setup_experiment()
            if result is None:  # A mistake should end the search now, not fail its first trial.
                with contextlib.closing(self.create_envs(self.n_envs)) as env:
                    self._algorithm(env=env, device=self.device, **self._hyperparams)
            return result
        except BaseException as error:
            # Left behind, the folder would be the "latest run" that enjoy looks in.
            if self._made_folder and not Path(self.params_path, "config.yml").exists():
                shutil.rmtree(self.save_path, ignore_errors=True)
            if isinstance(error, ValueError | TypeError | AssertionError) and hasattr(self, "_entry"):
                raise self._entry.blame(error) from error
            raise

    def create_log_folder(self) -> None:
        if self.continue_training or not self.optimize_hyperparameters:
            self._made_folder = not os.path.exists(self.save_path)
            super().create_log_folder()

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        is_search = self.optimize_hyperparameters and not self.continue_training
        return super().create_envs(n_envs, eval_env, no_log or is_search)

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self._statistics is None:
            return super()._maybe_normalize(env, eval_env)
        normalized = VecNormalize.load(str(self._statistics), env)
        self.normalize_kwargs.update(norm_obs=normalized.norm_obs, norm_obs_keys=normalized.norm_obs_keys)
        # A file from the Hub was saved with both switched off.
        normalized.training = not eval_env and self.normalize_kwargs.get("training", True)
        normalized.norm_reward = not eval_env and self.normalize_kwargs.get("norm_reward", normalized.norm_reward)
        return normalized

    def create_callbacks(self) -> None:
        n_configured = len(self.callbacks)
        super().create_callbacks()
        for callback in self.callbacks[n_configured:]:
            if isinstance(callback, EvalCallback) and callback.callback_on_new_best is not None:
                best = SaveStatistics(self.params_path, "best_model")
                callback.callback_on_new_best = CallbackList([callback.callback_on_new_best, best])
        if self.save_freq > 0:
            self.callbacks.append(SaveStatistics(self.params_path, "rl_model_{}_steps", self.save_freq))
            if self.save_replay_buffer and hasattr(self._algorithm, "save_replay_buffer"):
                self.callbacks.append(SaveReplayBuffer(self.save_path, self.save_freq))


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
