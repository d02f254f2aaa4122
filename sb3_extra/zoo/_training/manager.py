"""The manager of our own algorithms, which also checks their settings and says where a mistake is."""

import contextlib
import copy
from collections import OrderedDict
from pprint import pprint
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from optuna import Trial
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.zoo._config.defaults import fitted, observation_space
from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.lookup import find_entry
from sb3_extra.zoo._config.settings import checked_settings, episode_limit, keywords_of, setting_names, with_schedules
from sb3_extra.zoo._errors import UsageError, describe, suggestion
from sb3_extra.zoo._playing.device import pick_device
from sb3_extra.zoo._training.env_manager import EnvFactory
from sb3_extra.zoo._training.run_manager import FIXED_BY_THE_MODEL, RunManager

_OWN_NORMALIZATION = ("norm_obs", "norm_reward")


class ExtraManager(RunManager):
    _entry: Entry

    @property
    def _algorithm(self) -> type[ExtraAlgorithm]:
        return cast(type[ExtraAlgorithm], ALGOS[self.algo])

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        try:
            result = super().setup_experiment()
            if result is None:  # A mistake should end the search now, not fail its first trial.
                with contextlib.closing(self.create_envs(self.n_envs)) as env:
                    self._algorithm(env=env, device=self.device, **self._hyperparams)
            return result
        except (ValueError, TypeError, AssertionError) as error:
            if not hasattr(self, "_entry"):
                raise
            misspelt = self._unknown_keyword() if isinstance(error, TypeError) else None
            raise misspelt or UsageError(f"with {self._entry.source}: {error}") from error

    def objective(self, trial: Trial) -> float:
        """Scale rewards by the trial's γ, as training from that trial will. Zoo would keep the config's."""
        drawn = HYPERPARAMS_SAMPLER[self.algo](trial, self.n_actions, self.n_envs, {})  # A trial repeats its draws.
        manager = copy.copy(self)  # Trials may run in threads.
        if "gamma" in drawn:
            manager.normalize_kwargs = {**self.normalize_kwargs, "gamma": drawn["gamma"]}
        return super(ExtraManager, manager).objective(trial)

    def _unknown_keyword(self) -> UsageError | None:
        """After a failure, look for a name that the class behind a mapping of arguments does not have."""
        creator, policy = gym.spec(self.env_name.gym_id).entry_point, self._hyperparams.get("policy")
        takers: dict[str, tuple[Any, list[Any]]] = {
            "env_kwargs": (
                self._entry.values.get("env_kwargs"),
                [load_env_creator(creator) if isinstance(creator, str) else creator, gym.make],
            ),
            "normalize": (self.normalize_kwargs, [VecNormalize]),
            "policy_kwargs": (
                self._hyperparams.get("policy_kwargs"),
                [self._algorithm.policy_aliases.get(policy, policy)],  # type: ignore[arg-type]
            ),
        }
        for key, (given, functions) in takers.items():
            for name in given if isinstance(given, dict) else ():
                if name not in (known := [each for function in functions for each in keywords_of(function)]):
                    return self._entry.error(key, f"there is no argument {name!r}{suggestion(str(name), known)}")
        return None

    def _read_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        entry = self._entry = self._read_entry()
        settings = checked_settings(entry, self._algorithm)
        if entry.open_keys and "vec_env_wrapper" not in settings:
            settings.update(self._fitted_to_the_env(settings))
        if settings.get("normalize") is False:  # Then the algorithm is not to normalise by default either.
            settings = {key: False for key in _OWN_NORMALIZATION if key in self._algorithm.argument_rules} | settings
        if settings.get("n_workers"):  # Workers step their own envs, and report to a monitor in this process.
            self.vec_env_class = DummyVecEnv
        if self.continue_training and self._resumption is None:
            self._keep_episode_limit(settings)
        # Zoo evaluates without the config's env_kwargs.
        self.eval_env_kwargs = self._eval_env_kwargs_args or settings.get("env_kwargs", {})
        self._episode_limit = episode_limit(settings, self.eval_env_kwargs)
        saved = OrderedDict(sorted(settings.items()))
        pprint(dict(saved))
        return settings, saved

    def _keep_episode_limit(self, settings: dict[str, Any]) -> None:
        """A trained GA keeps its limit where the config names none. Evaluation and ``enjoy`` have to know of it."""
        if "max_episode_steps" in self._algorithm.argument_rules and "max_episode_steps" not in settings:
            model: Any = self._algorithm.load(self.trained_agent, device="cpu", verbose=0)
            if model.max_episode_steps is not None:
                settings["max_episode_steps"] = model.max_episode_steps

    def _read_entry(self) -> Entry:
        if self._resumption is not None:
            return Entry(f"the config.yml of {self._resumption.folder}", dict(self._resumption.settings), {})
        entry = find_entry(self.algo, self.env_name.gym_id, self.config, setting_names(self._algorithm))
        print(f"Loading hyperparameters from: {entry.source}")
        if self.trial_id is not None:  # Zoo ignores trial 0.
            entry.update(self._stored_trial(self.trial_id), f"trial {self.trial_id} of {self.study_name}")
        if "normalize" in (self.custom_hyperparams or {}):  # It takes the place of the entry's way to normalise.
            entry.remove(_OWN_NORMALIZATION)
        entry.update(self.custom_hyperparams or {}, "--hyperparams")
        if self.env_kwargs:
            entry.update({"env_kwargs": self.env_kwargs}, "--env-kwargs")
        if self.n_timesteps > 0:
            entry.update({"n_timesteps": self.n_timesteps}, "--n-timesteps")
        return entry

    def _stored_trial(self, trial_id: int) -> dict[str, Any]:
        if not (self.storage and self.study_name):
            raise UsageError("--trial-id needs --storage and --study-name")
        try:
            return self.load_trial(self.storage, self.study_name, trial_id)
        except (KeyError, IndexError) as error:
            raise UsageError(f"{self.storage} has no {self.algo} trial {trial_id} in {self.study_name!r}") from error

    def _fitted_to_the_env(self, settings: dict[str, Any]) -> dict[str, Any]:
        self._check_each_key({"env_wrapper": settings.get("env_wrapper")})
        changes = fitted(settings, observation_space(self.env_name.gym_id, settings))
        return {key: value for key, value in changes.items() if key in {*self._entry.open_keys, "env_wrapper"}}

    def _preprocess_schedules(self, hyperparams: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        return with_schedules(hyperparams, self._algorithm)

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        try:
            return super()._preprocess_hyperparams(hyperparams)
        except Exception:
            self._check_each_key(hyperparams)
            raise

    def _check_each_key(self, hyperparams: dict[str, Any]) -> None:
        """Zoo evaluates and imports without saying for which key: give it one key at a time."""
        for key, value in hyperparams.items():
            probe = copy.copy(self)
            probe.verbose, probe.optimize_hyperparameters = 0, False
            try:
                ExperimentManager._preprocess_hyperparams(probe, {"n_timesteps": 1, key: value})
            except Exception as error:
                raise self._entry.error(key, f"cannot use {value!r}: {describe(error)}") from error

    def _preprocess_normalization(self, hyperparams: dict[str, Any]) -> dict[str, Any]:
        if isinstance(hyperparams.get("normalize"), dict):  # Zoo writes gamma into it, and so into the saved config.
            hyperparams["normalize"] = dict(hyperparams["normalize"])
        hyperparams = super()._preprocess_normalization(hyperparams)
        if not isinstance(self.normalize_kwargs, dict):
            raise TypeError("it must be true, false, or arguments for VecNormalize")
        return hyperparams

    def _preprocess_action_noise(self, hyperparams: dict[str, Any], saved: Any, env: VecEnv) -> dict[str, Any]:
        """Zoo's last word on the constructor's arguments, for a new run, a resumed one and a search alike."""
        if "env_factory" in self._algorithm.argument_rules and hyperparams.get("env_factory") is None:
            hyperparams["env_factory"] = EnvFactory(self, self.n_envs)
        if getattr(self.args, "device", "") is None:
            self.device = pick_device(lambda: self._on_cpu(hyperparams, env))
        return super()._preprocess_action_noise(hyperparams, saved, env)

    def _on_cpu(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        if not self.continue_training:
            return self._algorithm(env=env, device="cpu", **hyperparams)
        changes = {key: value for key, value in hyperparams.items() if key not in FIXED_BY_THE_MODEL}
        return self._algorithm.load(self.trained_agent, device="cpu", **{**changes, "verbose": 0})
