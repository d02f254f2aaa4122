"""Hyperparameter search with Optuna."""

import os
from unittest.mock import Mock

import gymnasium as gym
import optuna
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_extra.zoo._catalog import CLASS_NAMES
from tests.zoo.helpers import algorithm, final_model, tiny_config


@pytest.fixture
def storage(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # Optuna would wait for the disk after every draw.
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))


def values_of(model, names):
    """PPO keeps its clip range as a schedule."""
    return {name: value(0.5) if callable(value := getattr(model, name)) else value for name in names}


class Corners(optuna.samplers.RandomSampler):
    """Draws the ends of numeric ranges, where invalid combinations would lie."""

    def sample_independent(self, study, trial, name, distribution):
        if isinstance(distribution, optuna.distributions.CategoricalDistribution):
            return super().sample_independent(study, trial, name, distribution)
        ends = optuna.distributions.CategoricalDistribution([distribution.low, distribution.high])
        return super().sample_independent(study, trial, name, ends)


@pytest.mark.parametrize("algo", CLASS_NAMES)
@pytest.mark.parametrize(("env_id", "n_envs"), [("CartPole-v1", 1), ("Pendulum-v1", 3)])
def test_every_draw_builds_a_model_and_converts_back(algo, env_id, n_envs):
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    env = make_vec_env(env_id, n_envs)
    n_actions = 1 if isinstance(env.action_space, gym.spaces.Box) else 0
    study = optuna.create_study(sampler=Corners(seed=0))
    for _ in range(15):
        trial = study.ask()
        arguments = HYPERPARAMS_SAMPLER[algo](trial, n_actions, n_envs, {})
        model = algorithm(algo)("MlpPolicy", env, **arguments)
        assert values_of(model, arguments) == arguments
        assert HYPERPARAMS_CONVERTER[algo](trial.params) == arguments


@pytest.mark.filterwarnings("ignore:.*did not finish one generation")
@pytest.mark.parametrize("algo", CLASS_NAMES)
def test_a_search_scores_trials_and_a_stored_trial_trains(command, refusal, storage, algo):
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER

    flags = f"{tiny_config(algo, normalize=True, n_envs=1)} --storage study.log --study-name s -n 64"
    command(f"train {flags} -optimize --n-trials 1 --n-evaluations 2 --eval-episodes 1 --no-optim-plots")
    (trial,) = optuna.load_study(study_name="s", storage=storage).trials
    assert len(trial.intermediate_values) >= 2 and trial.value > 0

    command(f"train {flags} --trial-id 0")
    model, expected = final_model(algo), HYPERPARAMS_CONVERTER[algo](trial.params)
    assert values_of(model, expected) == expected
    assert "trial 7" in refusal(f"train {flags} --trial-id 7")


def test_a_log_file_as_storage_needs_no_symbolic_link(command, storage, monkeypatch):
    """On Windows, making one needs a privilege."""
    monkeypatch.setattr(os, "symlink", Mock(side_effect=OSError("a required privilege is not held")))
    search = "-optimize --n-trials 1 --eval-episodes 1 --no-optim-plots --storage study.log --study-name s"
    assert "Best trial: 0" in command(f"train {tiny_config('acer', n_envs=1)} -n 16 {search}")


def test_a_trial_below_the_median_is_pruned(command, storage):
    study = optuna.create_study(study_name="s", storage=storage, direction="maximize")
    for score in (0.0, 1e3, 1e3):
        study.add_trial(optuna.trial.create_trial(value=score, intermediate_values=dict.fromkeys(range(1, 4), score)))
    search = "-optimize --n-trials 1 --n-startup-trials 1 --n-evaluations 3 --sampler random --no-optim-plots"
    command(f"train {tiny_config('ppo_penalty')} --storage study.log --study-name s {search}")
    assert study.trials[-1].state == optuna.trial.TrialState.PRUNED
    assert list(study.trials[-1].intermediate_values) == [1]


@pytest.mark.parametrize("algo", ["acer", "ppo_penalty", "trpo_extra"])
def test_a_trial_scales_rewards_by_its_own_gamma(command, monkeypatch, storage, algo):
    seen, learn = [], algorithm(algo).learn

    def note_and_learn(model, *args, **kwargs):
        normalizer = model.get_vec_normalize_env()
        seen.append((model.gamma, normalizer.gamma, normalizer.clip_obs))
        return learn(model, *args, **kwargs)

    monkeypatch.setattr(algorithm(algo), "learn", note_and_learn)
    config = tiny_config(algo, normalize={"clip_obs": 3}, n_envs=1, gamma=0.5)
    flags = f"{config} --storage study.log --study-name s -n 64"
    command(f"train {flags} -optimize --n-trials 1 --n-evaluations 1 --eval-episodes 1 --no-optim-plots")
    command(f"train {flags} --trial-id 0")
    drawn = 1 - optuna.load_study(study_name="s", storage=storage).trials[0].params["one_minus_gamma"]
    assert seen == [(drawn, drawn, 3)] * 2
