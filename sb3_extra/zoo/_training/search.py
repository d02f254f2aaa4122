"""``train -optimize``: RL Zoo's search, in this process and with its storages and reports."""

import argparse
import pickle
import shlex
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import optuna
from gymnasium import spaces
from huggingface_sb3 import EnvironmentName
from optuna.study import MaxTrialsCallback
from optuna.trial import TrialState

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.requested import budget_of
from sb3_extra.zoo._config.studies import make_pruner, make_sampler, open_storage
from sb3_extra.zoo._credentials import words_without_credentials
from sb3_extra.zoo._errors import UsageError, warn
from sb3_extra.zoo._logs.folders import write_bytes
from sb3_extra.zoo._playing.evaluation import TrialEvaluation
from sb3_extra.zoo._rl_zoo import plays_deterministically
from sb3_extra.zoo._training import models
from sb3_extra.zoo._training.callbacks import configured_callbacks
from sb3_extra.zoo._training.draws import as_settings, draw, require_search_space, shown
from sb3_extra.zoo._training.run import Settings
from sb3_extra.zoo._training.stopping import close_quietly, handling_stops

_COUNTED = (TrialState.COMPLETE, TrialState.RUNNING, TrialState.PRUNED)


def search(flags: argparse.Namespace, settings: Settings, command: list[str]) -> None:
    if flags.trained_agent:
        raise UsageError("-optimize trains every trial from the start, so it does not take -i")
    require_search_space(flags.algo)
    n_actions = _check_settings(flags, settings)
    flags.n_evaluations = flags.n_evaluations or max(1, budget_of(flags, settings.values) // 100_000)
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # Its own lines show the draws, not the values used.
    study = optuna.create_study(
        storage=open_storage(flags.storage),
        study_name=flags.study_name,
        sampler=make_sampler(flags.sampler, flags.n_startup_trials, flags.seed),
        pruner=make_pruner(flags.pruner, flags.n_startup_trials, flags.n_evaluations),
        direction="maximize",
        load_if_exists=True,
    )
    print(f"Study: {study.study_name}")
    if "command" not in study.user_attrs:
        study.set_user_attr("command", shlex.join(words_without_credentials(command)))
    objective, total = partial(_objective, flags, settings, n_actions), flags.max_total_trials
    optimize = partial(study.optimize, objective, n_jobs=flags.n_jobs, gc_after_trial=True)
    with handling_stops(signal.default_int_handler), suppress(KeyboardInterrupt):
        if total is None:
            optimize(flags.n_trials)
        elif len(study.get_trials(states=_COUNTED)) < total:
            optimize(callbacks=[MaxTrialsCallback(total, _COUNTED)])
    _report(flags, settings, study)


def _check_settings(flags: argparse.Namespace, settings: Settings) -> int:
    """Build one model, so that a mistake ends the search now. Return the number of continuous actions."""
    with models.mistakes_named(flags, settings), ExitStack() as envs:
        recipe = models.env_recipe(flags, settings)
        env = recipe.make(models.n_training_envs(flags.algo, settings), flags.seed)
        envs.callback(close_quietly, env)
        arguments = models.constructor_arguments(flags, settings, recipe, env)
        flags.device = str(models.new_model(flags, env, arguments).device)
        return env.action_space.shape[0] if isinstance(env.action_space, spaces.Box) else 0


def _objective(flags: argparse.Namespace, settings: Settings, n_actions: int, trial: optuna.Trial) -> float:
    drawn = draw(trial, flags, settings.values, n_actions)
    used = shown(as_settings(drawn, trial))
    trial.set_user_attr("settings", used)
    if is_ours(flags.algo) and "gamma" in drawn:  # Rewards are scaled by it, as in training from this trial.
        settings = replace(settings, values={**settings.values, "gamma": drawn["gamma"]})
    try:
        evaluation = _train_trial(flags, settings, drawn, trial)
    except (AssertionError, ValueError) as error:  # Some draws make training diverge.
        print(f"Trial {trial.number} failed ({error}) with {used}")
        raise optuna.TrialPruned from error
    verb = "was pruned at" if evaluation.is_pruned else "scored"
    print(f"Trial {trial.number} {verb} {evaluation.last_mean_reward:.6g} with {used}", flush=True)
    if evaluation.is_pruned:
        raise optuna.TrialPruned
    return evaluation.last_mean_reward


def _train_trial(
    flags: argparse.Namespace, settings: Settings, drawn: dict[str, object], trial: optuna.Trial
) -> TrialEvaluation:
    recipe, budget = models.env_recipe(flags, settings), budget_of(flags, settings.values)
    folder = flags.optimization_log_path and str(Path(flags.optimization_log_path, f"trial_{trial.number}"))
    with ExitStack() as envs:
        env = recipe.make(models.n_training_envs(flags.algo, settings), flags.seed)
        envs.callback(close_quietly, env)
        arguments = {**models.constructor_arguments(flags, settings, recipe, env), **drawn}
        model = models.new_model(flags, env, arguments, verbose=flags.verbose if flags.verbose >= 2 else 0)
        evaluation = TrialEvaluation(
            models.evaluation_env(flags, settings, recipe),
            trial,
            best_model_save_path=folder,
            log_path=folder,
            n_eval_episodes=flags.eval_episodes,
            eval_freq=max(budget // flags.n_evaluations // int(settings.values.get("n_envs", 1)), 1),
            deterministic=plays_deterministically(flags.env),
        )
        envs.callback(close_quietly, evaluation.eval_env)
        callbacks = [*configured_callbacks(settings), evaluation]
        model.learn(budget, callback=callbacks, **models.ars_workers(model, settings, recipe, flags.seed))
    return evaluation


def _report(flags: argparse.Namespace, settings: Settings, study: optuna.Study) -> None:
    print(f"Number of finished trials: {len(study.trials)}")
    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise UsageError("no trial has finished")
    best = study.best_trial
    print(f"Best trial: {best.number}, which scored {best.value:.6g} with {best.user_attrs.get('settings', '')}")
    warn("the best trial was also the luckiest, so its score is too high; 'sb3-extra tune' checks it on fresh seeds")

    budget, method = budget_of(flags, settings.values), f"{flags.sampler}-{flags.pruner}"
    name = f"report_{EnvironmentName(flags.env)}_{flags.n_trials}-trials-{budget}-{method}_{int(time.time())}"
    path = Path(flags.log_folder, flags.algo, name)
    print(f"Writing report to {path}")
    write_bytes(Path(f"{path}.csv"), study.trials_dataframe().to_csv().encode())
    # A copy in memory, because a study is pickled with its storage's URL.
    copy = optuna.create_study(study_name=study.study_name, direction="maximize")
    copy.add_trials(study.trials)
    write_bytes(Path(f"{path}.pkl"), pickle.dumps(copy))
    if not flags.no_optim_plots:
        with suppress(ValueError, ImportError, RuntimeError):  # They need Plotly, and several trials.
            optuna.visualization.plot_optimization_history(study).show()
            optuna.visualization.plot_param_importances(study).show()
