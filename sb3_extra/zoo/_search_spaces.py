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
    trial.suggest_float("one_minus_gamma", 1e-3, 0.1, log=True)
    if gae:
        trial.suggest_float("one_minus_gae_lambda", 0.01, 0.2, log=True)


def _ppo_penalty(trial: Trial) -> None:
    _discounting(trial)
    trial.suggest_int("n_steps_pow", 5, 11)
    trial.suggest_int("batch_size_pow", 5, 9)
    trial.suggest_categorical("n_epochs", [4, 10, 20])
    trial.suggest_float("learning_rate", 3e-5, 3e-3, log=True)
    trial.suggest_float("target_kl", 0.003, 0.05, log=True)
    trial.suggest_float("ent_coef", 1e-8, 0.05, log=True)
    trial.suggest_float("max_grad_norm", 0.3, 2.0)


SPACES: dict[str, Callable[[Trial], None]] = {
    "ppo_penalty": _ppo_penalty,
}


def convert(draws: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments that a trial's draws stand for."""
    arguments = {}
    for name, value in draws.items():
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
