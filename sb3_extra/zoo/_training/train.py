"""Training, from the flags to the saved model. ``train``, ``resume``, ``compare`` and ``tune`` all run this."""

import argparse
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from pprint import pprint
from typing import Any

import numpy as np
import torch as th
from huggingface_sb3 import EnvironmentName
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ProgressBarCallback
from stable_baselines3.common.utils import set_random_seed

from sb3_extra.zoo._config.defaults import fitted
from sb3_extra.zoo._config.names import algorithm_named, import_packages, require_env
from sb3_extra.zoo._config.requested import requested_entry, require_credentials, settings_of
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import UsageError, describe, warn
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._playing.evaluation import RunEvaluation
from sb3_extra.zoo._training.callbacks import make_callbacks
from sb3_extra.zoo._training.history import tensorboard_logger
from sb3_extra.zoo._training.models import (
    ars_workers,
    env_recipe,
    make_model,
    mistakes_named,
    n_training_envs,
    training_env,
)
from sb3_extra.zoo._training.normalization import keep_normalization
from sb3_extra.zoo._training.run import Run, Settings
from sb3_extra.zoo._training.stopping import close_quietly, handling_stops
from sb3_extra.zoo._training.tracking import start_tracking
from sb3_extra.zoo._training.trained import keep_env_arguments


def train(flags: argparse.Namespace, command: list[str], folder: Path | None = None) -> None:
    """
    Train a new run.

    :param command: The command line, for the run's record.
    :param folder: An empty folder for the run. By default the next numbered one.
    """
    prepare_process(flags)
    settings = read_settings(flags)
    start_tracking(flags, settings.values)
    run = Run.create(flags, settings, command, folder)
    model = set_up(run)
    learn(run, model)
    finish(run, model)


def prepare_process(flags: argparse.Namespace) -> None:
    """Import what the flags name, and set the seed and the threads."""
    import_packages(flags.gym_packages)
    algorithm_named(flags.algo)
    require_env(flags.env)
    if flags.seed < 0:
        flags.seed = int(np.random.default_rng().integers(2**32 - 1))
    set_random_seed(flags.seed)
    if flags.num_threads > 0:
        th.set_num_threads(flags.num_threads)
    print("=" * 10, flags.env, "=" * 10)
    print(f"Seed: {flags.seed}")


def read_settings(flags: argparse.Namespace) -> Settings:
    trained = Path(flags.trained_agent)
    if flags.trained_agent and not (trained.suffix == ".zip" and trained.is_file()):
        raise UsageError(f"-i needs a valid path to a .zip file, and {trained} is none")
    entry = requested_entry(flags)
    print(f"Loading hyperparameters from: {entry.source}")
    settings = Settings(settings_of(entry, flags.algo), entry)
    if flags.env_kwargs:  # Those who read a run take this flag for all of the env's arguments.
        flags.env_kwargs = settings.values["env_kwargs"]
    if flags.trained_agent:
        keep_env_arguments(flags, settings.values)
    require_credentials(settings.values, flags.eval_env_kwargs)
    if entry.open_keys:
        with mistakes_named(flags, settings):
            both_spaces = env_recipe(flags, settings).both_spaces(n_training_envs(flags.algo, settings))
            changes = fitted(flags.algo, settings.values, *both_spaces)
        # A new env_wrapper would go inside the user's vec_env_wrapper, and change what that sees.
        allowed = entry.open_keys if "vec_env_wrapper" in settings.values else {*entry.open_keys, "env_wrapper"}
        settings.values.update({key: changes[key] for key in changes.keys() & allowed})
    if flags.trained_agent:
        settings.statistics = keep_normalization(trained, EnvironmentName(flags.env), settings.values)
    pprint(without_credentials(settings.values))
    return settings


def set_up(run: Run) -> BaseAlgorithm:
    """Make the run's env, model and callbacks."""
    with run.starting(), mistakes_named(run.flags, run.settings), ExitStack() as on_failure:
        recipe = env_recipe(run.flags, run.settings)
        env = training_env(run, recipe)
        on_failure.callback(close_quietly, env)
        model = make_model(run, recipe, env)
        run.callbacks = make_callbacks(run, recipe)
        on_failure.pop_all()
    print(f"Log path: {run.folder}")
    return model


def learn(run: Run, model: BaseAlgorithm) -> None:
    """Train to the end of the budget. If a signal or an error ends that sooner, save the run for ``resume``."""
    stop = run.stop
    with ExitStack() as afterwards, handling_stops(stop.handle):
        try:
            with stop.interruptible():
                model.learn(max(run.budget - run.first_timestep, 0), **_learn_arguments(run, model))
        except BaseException as error:
            run.is_stopped = True
            afterwards.callback(_close, run, model)
            # A signal to the whole process group also ends the envs' processes, which shows as an error here.
            is_requested = isinstance(error, KeyboardInterrupt) or stop.signal is not None
            try:
                _save_stopped(run, model)
            except Exception as failure:
                if is_requested:
                    raise
                warn(describe(failure))
            if not is_requested:
                vars(error)["stopped_training"] = stop.n_calls > 0 and not isinstance(error, UsageError)
                raise
        if stop.signal == signal.SIGTERM:  # It may have come after the last step.
            finish(run, model)
            sys.exit(128 + signal.SIGTERM)


def finish(run: Run, model: BaseAlgorithm) -> None:
    """Save the final model, and remove what only ``resume`` needed."""
    if run.is_stopped:  # ``learn`` has saved it.
        return
    print(f"Saving to {run.folder}")
    with ExitStack() as afterwards, handling_stops(run.stop.handle):
        afterwards.callback(_close, run, model)
        run.save(model, run.final_name, with_buffer=run.flags.save_replay_buffer, finished=True)
        checkpoints.remove_rolling(run.subfolder)
        if not run.flags.save_replay_buffer:
            (run.folder / checkpoints.REPLAY_BUFFER).unlink(missing_ok=True)


def _learn_arguments(run: Run, model: BaseAlgorithm) -> dict[str, Any]:
    flags = run.flags
    arguments: dict[str, Any] = {"callback": [*run.callbacks, run.clock, run.stop]}
    if run.start is not None:
        arguments["reset_num_timesteps"] = False
    if flags.log_interval != -1:
        arguments["log_interval"] = flags.log_interval if flags.log_interval >= 0 else None
    has_board = run.tensorboard_parent is not None and hasattr(flags, "tensorboard_name")
    if has_board and not getattr(model, "_custom_logger", False):
        folder = Path(str(run.tensorboard_parent), flags.tensorboard_name)
        model.set_logger(tensorboard_logger(folder, flags.verbose, run.first_timestep if run.is_resumed else None))
    return {**arguments, **ars_workers(model, run.settings, env_recipe(flags, run.settings), flags.seed)}


def _save_stopped(run: Run, model: BaseAlgorithm) -> None:
    if run.stop.n_calls > 0 and run.save_if_sound(model, run.final_name, with_buffer=True, finished=False):
        resume = shlex.join(["sb3-extra", "resume", str(run.folder)])
        print(f"Stopped at timestep {model.num_timesteps} and saved. To go on: {resume}", flush=True)


def _close(run: Run, model: BaseAlgorithm) -> None:
    """Called once all is saved, and with signals acting as usual: a simulator may hang or crash as it closes."""
    run.held.close()
    for callback in run.callbacks:
        if run.is_stopped and isinstance(callback, ProgressBarCallback) and hasattr(callback, "pbar"):
            callback.on_training_end()
    for env in [model.env, *(each.eval_env for each in run.callbacks if isinstance(each, RunEvaluation))]:
        close_quietly(env)
