"""
Optuna search spaces. Every combination that they can draw is valid.

Zoo stores a trial's raw draws and converts them again when it trains from that trial, so a space is a
function that draws and a conversion that depends on nothing but the draws. None has ``policy_kwargs``,
since Zoo would replace the config's with them, feature extractor and all.
"""

from collections.abc import Callable
from typing import Any

from optuna import Trial


def _discounting(trial: Trial, *, gae: bool = True) -> None:
    trial.suggest_float("one_minus_gamma", 1e-4, 0.1, log=True)
    if gae:
        trial.suggest_float("one_minus_gae_lambda", 0.003, 0.2, log=True)


def _proximal(trial: Trial) -> None:
    _discounting(trial)
    trial.suggest_int("n_steps_pow", 5, 11)
    trial.suggest_int("batch_size_pow", 5, 9)
    trial.suggest_categorical("n_epochs", [4, 10, 20])
    trial.suggest_float("learning_rate", 3e-5, 3e-3, log=True)
    trial.suggest_float("ent_coef", 1e-8, 0.05, log=True)
    trial.suggest_float("max_grad_norm", 0.3, 2.0)


def _ppo(trial: Trial) -> None:
    _proximal(trial)
    trial.suggest_float("clip_range", 0.1, 0.4)


def _ppo_penalty(trial: Trial) -> None:
    _proximal(trial)
    trial.suggest_float("target_kl", 0.003, 0.05, log=True)


def _acer(trial: Trial) -> None:
    _discounting(trial, gae=False)
    trial.suggest_categorical("n_steps", [10, 20, 50])
    trial.suggest_float("learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_categorical("replay_ratio", [1, 2, 4, 8])
    trial.suggest_categorical("correction_term", [2, 5, 10])
    trial.suggest_float("delta", 0.1, 2.0, log=True)
    trial.suggest_float("one_minus_alpha", 1e-3, 0.05, log=True)
    trial.suggest_float("ent_coef", 1e-5, 0.05, log=True)


def _trpo(trial: Trial) -> None:
    _discounting(trial)
    trial.suggest_int("n_steps_pow", 6, 12)
    trial.suggest_int("batch_size_pow", 6, 9)
    trial.suggest_float("target_kl", 0.003, 0.1, log=True)
    trial.suggest_float("cg_damping", 1e-3, 0.3, log=True)
    trial.suggest_categorical("cg_max_steps", [10, 15, 25])
    trial.suggest_float("learning_rate", 1e-4, 3e-3, log=True)
    trial.suggest_categorical("n_critic_updates", [5, 10, 20])


def _npg(trial: Trial) -> None:
    _trpo(trial)
    trial.suggest_categorical("step_size", [None])  # A fixed step from the config would make target_kl idle.


def _vine(trial: Trial) -> None:
    _trpo(trial)
    trial.suggest_int("n_branch_states_pow", 5, 9)
    trial.suggest_int("n_branches", 2, 6)
    trial.suggest_int("branch_length_pow", 2, 6)


def _acktr(trial: Trial) -> None:
    _discounting(trial)
    trial.suggest_int("n_steps_pow", 3, 8)
    trial.suggest_float("learning_rate", 0.02, 1.0, log=True)
    trial.suggest_float("kfac_clip", 1e-4, 0.02, log=True)
    trial.suggest_float("kfac_damping", 1e-3, 0.1, log=True)
    trial.suggest_float("ent_coef", 1e-8, 0.05, log=True)
    trial.suggest_categorical("normalize_advantage", [False, True])


def _deep_ga(trial: Trial) -> None:
    # Parents <= candidates <= population, and one episode at least, as a config's rerank_parents needs.
    trial.suggest_int("n_parents", 1, 8)
    trial.suggest_int("n_elite_candidates", 8, 16)
    trial.suggest_int("population_size_pow", 4, 8)
    trial.suggest_int("n_elite_episodes", 1, 8)
    trial.suggest_int("n_eval_episodes", 1, 3)
    trial.suggest_float("mutation_std", 0.002, 0.2, log=True)


SPACES: dict[str, Callable[[Trial], None]] = {
    "acer": _acer,
    "acktr": _acktr,
    "deep_ga": _deep_ga,
    "npg": _npg,
    "ppo_extra": _ppo,
    "ppo_penalty": _ppo_penalty,
    "trpo_extra": _trpo,
    "trpo_vine": _vine,
}


def convert(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments that a trial's draws stand for."""
    arguments = {}
    for name, value in sampled_params.items():
        if name.endswith("_pow"):
            arguments[name.removesuffix("_pow")] = 2**value
        elif name.startswith("one_minus_"):
            arguments[name.removeprefix("one_minus_")] = 1 - value
        else:
            arguments[name] = value
    if "batch_size" in arguments:  # So that it divides the rollout for any number of envs.
        arguments["batch_size"] = min(arguments["batch_size"], arguments["n_steps"])
    return arguments


def sampler(algo: str) -> Callable[..., dict[str, Any]]:
    """Return an entry for Zoo's ``HYPERPARAMS_SAMPLER``."""

    def sample(trial: Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
        SPACES[algo](trial)
        return convert(trial.params)

    return sample
