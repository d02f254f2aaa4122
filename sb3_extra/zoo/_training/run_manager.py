"""RL Zoo's experiment manager, for every algorithm, with runs that survive being stopped."""

import copy
import inspect
import re
import shlex
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch as th
from rl_zoo3.utils import ALGOS
from sb3_contrib import ARS
from sb3_contrib.common.vec_env import AsyncEval
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ProgressBarCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.zoo._config.lookup import config_of
from sb3_extra.zoo._errors import UsageError, describe, warn
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._logs.checkpoints import Moment
from sb3_extra.zoo._logs.folders import claim, locked, write_bytes, write_record
from sb3_extra.zoo._playing.evaluation import Evaluation
from sb3_extra.zoo._training.env_manager import EnvFactory, EnvManager
from sb3_extra.zoo._training.history import rewind_monitors, start_monitors_at, tensorboard_logger
from sb3_extra.zoo._training.normalization import keep_normalization
from sb3_extra.zoo._training.run import Every, Resumption, Run, is_sound
from sb3_extra.zoo._training.stopping import close_quietly, handling_stops
from sb3_extra.zoo._training.trained import record_what_applies

FIXED_BY_THE_MODEL = ("policy", "policy_kwargs", "use_sde", "norm_obs", "norm_reward")


class RunManager(EnvManager):
    """Zoo calls ``setup_experiment``, which calls the methods that follow it here, then ``learn`` and the saving."""

    _run: Run

    @property
    def _resumption(self) -> Resumption | None:
        return getattr(self.args, "_resumption", None)

    @property
    def _is_mid_run(self) -> bool:
        return self._resumption is not None and self._resumption.start is not None

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        self.device = self.device or "auto"
        self._run = Run({}, (self._resumption and self._resumption.start) or Moment(0))
        try:
            return super().setup_experiment()
        except BaseException:
            self._run.held.close()
            for folder in self._run.made:
                shutil.rmtree(folder, ignore_errors=True)
            raise

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self.config = config_of(self.algo, self.config)
        settings, saved = self._read_settings()
        if self.continue_training:
            self._statistics = keep_normalization(Path(self.trained_agent), self.env_name, settings, saved)
        if hasattr(self, "_run"):  # A script may only want the settings.
            self._run.settings = saved
        return settings, saved

    def _read_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self._resumption is None:
            return super().read_hyperparameters()
        return copy.copy(self._resumption.settings), self._resumption.settings

    def create_log_folder(self) -> None:
        if self.optimize_hyperparameters and not self.continue_training:
            return
        folder, parent = Path(self.save_path), Path(self.log_path)
        if self._resumption is not None:
            folder = self._resumption.folder
        elif folder.parent == parent and re.fullmatch(rf"{re.escape(self.env_name)}_\d+", folder.name):
            self._run.made.append(folder := claim(parent, self.env_name))
        elif not folder.exists():  # Named by --uuid, or by a script.
            self._run.made.append(folder)
        self.save_path, self.params_path = str(folder), str(folder / self.env_name)
        if self._resumption is None:
            Path(self.params_path).mkdir(parents=True, exist_ok=True)
            self._run.held.enter_context(locked(Path(self.params_path)))
            if self.tensorboard_log is not None:
                self._run.made.append(logs := claim(Path(self.tensorboard_log), _log_name(ALGOS[self.algo])))
                self.args.tensorboard_name = logs.name
            self._write_records(self._run.settings)  # Now, so that a run killed while it makes its envs can resume.

    def _write_records(self, settings: dict[str, Any]) -> None:
        folder = Path(self.params_path)
        write_bytes(folder / "command.txt", shlex.join(sys.orig_argv).encode(errors="backslashreplace"))
        write_record(folder / "args.yml", dict(sorted(vars(self.args).items())))
        write_record(folder / "config.yml", dict(sorted(settings.items())))

    def create_callbacks(self) -> None:
        own: list[Any] = [ProgressBarCallback()] if self.show_progress else []
        if self.save_freq > 0:
            self.save_freq = max(self.save_freq // self.n_envs, 1)
            own.append(Every(self.save_freq, self._save_periodic))
        if self.eval_freq > 0 and not self.optimize_hyperparameters:
            self.eval_freq = max(self.eval_freq // self.n_envs, 1)
            evaluation = Evaluation(
                self.create_envs(self.n_eval_envs, eval_env=True),
                save_best=lambda score: self._save_if_sound(evaluation.model, checkpoints.BEST_MODEL, score=score),
                on_step=self._run.stop.check,
                n_eval_episodes=self.n_eval_episodes,
                log_path=self.save_path,
                eval_freq=self.eval_freq,
                deterministic=self.deterministic_eval,
            )
            if self._resumption is not None:
                evaluation.go_on_from(self._run.start.timesteps, self._resumption.best_score)
            own.append(evaluation)
        self.callbacks += own
        for callback in self.callbacks:
            callback.n_calls += self._run.start.timesteps // self.n_envs

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        if eval_env or no_log or not self._is_mid_run:
            return super().create_envs(n_envs, eval_env, no_log)
        extra_keys = (*self.monitor_kwargs.get("reset_keywords", ()), *self.monitor_kwargs.get("info_keywords", ()))
        n_files = n_envs if self._batching is None else 1
        elapsed = rewind_monitors(Path(self.save_path), n_files, self._run.start.monitor_sizes, extra_keys)
        self.monitor_kwargs = {**self.monitor_kwargs, "override_existing": False}
        env = super().create_envs(n_envs)
        start_monitors_at(env, elapsed + 1)
        return env

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        print(f"Loading {self.trained_agent}")
        path = Path(self.trained_agent)
        fixed: dict[str, Any] = {key: hyperparams.pop(key) for key in FIXED_BY_THE_MODEL if key in hyperparams}
        if hyperparams.get("recombination"):  # A saved rerank_parents belongs to the paper's GA, and would be refused.
            hyperparams.setdefault("rerank_parents", False)
        flags: dict[str, Any] = {"seed": self.seed, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        model: Any = ALGOS[self.algo].load(path, env=env, device=self.device, **flags, **hyperparams)
        if issubclass(ALGOS[self.algo], ARS):  # Its own load restores the policy, but goes on searching from zero.
            model.weights = th.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
        if not self._is_mid_run:
            record_what_applies(
                self._run.settings, {**hyperparams, **fixed, "normalize": self.normalize_kwargs}, model, path
            )
        if hasattr(model, "load_replay_buffer"):
            if checkpoints.has_buffer(path):
                print("Loading replay buffer")
                buffer = path.with_name(checkpoints.REPLAY_BUFFER)
                model.load_replay_buffer(buffer, truncate_last_traj=self.truncate_last_trajectory)
            elif self._is_mid_run or path.with_name(checkpoints.REPLAY_BUFFER).exists():
                warn(f"no replay buffer was saved at the moment of {path}, so training goes on with an empty one")
        return model

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if self._resumption is None:
            self._write_records(saved_hyperparams)
        print(f"Log path: {self.save_path}")

    def learn(self, model: BaseAlgorithm) -> None:
        run, stop = self._run, self._run.stop
        with ExitStack() as afterwards, handling_stops(stop.handle):
            try:
                with stop.interruptible():
                    model.learn(max(self.n_timesteps - run.start.timesteps, 0), **self._learn_arguments(model))
            except BaseException as error:
                run.is_stopped = True
                afterwards.callback(self._close, model)
                # A signal to the whole process group also ends the envs' processes, which shows as an error here.
                is_requested = isinstance(error, KeyboardInterrupt) or stop.signal is not None
                try:
                    self._save_stopped(model)
                except Exception as failure:
                    if is_requested:
                        raise
                    warn(describe(failure))
                if not is_requested:
                    vars(error)["stopped_training"] = stop.n_calls > 0 and not isinstance(error, UsageError)
                    raise
            if stop.signal == signal.SIGTERM:  # It may have come after the last step.
                self.save_trained_model(model)
                sys.exit(128 + signal.SIGTERM)

    def _learn_arguments(self, model: BaseAlgorithm) -> dict[str, Any]:
        arguments: dict[str, Any] = {"callback": [*self.callbacks, self._run.stop]}
        if self._is_mid_run:
            arguments["reset_num_timesteps"] = False
        if self.log_interval != -1:
            arguments["log_interval"] = self.log_interval if self.log_interval >= 0 else None
        if self.algo == "ars" and self.n_envs > 1:
            factories: list[Any] = [EnvFactory(self, 1, self._statistics)] * self.n_envs
            arguments["async_eval"] = AsyncEval(factories, model.policy)
        if self.tensorboard_log is not None and hasattr(self.args, "tensorboard_name"):
            resumed_at = None if self._resumption is None else self._run.start.timesteps
            folder = Path(self.tensorboard_log, self.args.tensorboard_name)
            if not getattr(model, "_custom_logger", False):
                model.set_logger(tensorboard_logger(folder, self.verbose, resumed_at))
        return arguments

    def _close(self, model: BaseAlgorithm) -> None:
        """Called once all is saved, and with signals acting as usual: a simulator may hang or crash as it closes."""
        self._run.held.close()
        for callback in self.callbacks:
            if self._run.is_stopped and isinstance(callback, ProgressBarCallback) and hasattr(callback, "pbar"):
                callback.on_training_end()
        for env in [model.env, *(each.eval_env for each in self.callbacks if isinstance(each, Evaluation))]:
            close_quietly(env)

    def _save(self, model: BaseAlgorithm, name: str, *, with_buffer: bool = False, **facts: Any) -> None:
        """Save a checkpoint. The buffer comes last, so that a full disk costs only that."""
        path = Path(self.save_path, name)
        moment = self._run.save(model, path, Path(self.params_path), **facts)
        if with_buffer and self.save_replay_buffer and hasattr(model, "save_replay_buffer"):
            try:
                checkpoints.save_buffer(model, moment, path.parent)
            except OSError as error:
                message = f"{path} is saved, but its replay buffer is not: {error.strerror or error}"
                if "finished" in facts:
                    raise UsageError(message) from error
                warn(message)

    def _save_if_sound(self, model: BaseAlgorithm, name: str, **options: Any) -> bool:
        """Save a checkpoint, unless ``resume`` could only fail from it. Return whether it is saved."""
        if not is_sound(model):
            warn(f"{name} is not saved: the weights or statistics are not finite")
            return False
        self._save(model, name, **options)
        return True

    def _save_periodic(self, model: BaseAlgorithm) -> None:
        self._save_if_sound(model, checkpoints.periodic_name(model.num_timesteps), with_buffer=True)

    def _save_stopped(self, model: BaseAlgorithm) -> None:
        name = f"{self.env_name}.zip"
        if self._run.stop.n_calls > 0 and self._save_if_sound(model, name, with_buffer=True, finished=False):
            resume = shlex.join(["sb3-extra", "resume", self.save_path])
            print(f"Stopped at timestep {model.num_timesteps} and saved. To go on: {resume}", flush=True)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        if self._run.is_stopped:  # ``learn`` has saved it.
            return
        print(f"Saving to {self.save_path}")
        with ExitStack() as afterwards, handling_stops(self._run.stop.handle):
            afterwards.callback(self._close, model)
            self._save(model, f"{self.env_name}.zip", with_buffer=True, finished=True)

    def hyperparameters_optimization(self) -> None:
        with handling_stops(signal.default_int_handler):  # On Ctrl-C, Zoo reports the trials so far.
            super().hyperparameters_optimization()


def _log_name(algorithm: Any) -> str:
    """Return the name that an algorithm gives its TensorBoard runs."""
    parameter = inspect.signature(algorithm.learn).parameters.get("tb_log_name")
    name = parameter and parameter.default
    return name if isinstance(name, str) else getattr(algorithm, "algorithm_name", algorithm.__name__)
