"""A faster PPO, ACER, PPO-Penalty, the TRPO family and a deep genetic algorithm for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_extra.acer import ACER
    from sb3_extra.common.evaluation import EvalCallback, evaluate_policy
    from sb3_extra.deep_ga import DeepGA
    from sb3_extra.ppo import PPO
    from sb3_extra.ppo_penalty import PPOPenalty
    from sb3_extra.trpo import ACKTR, NPG, TRPO, VineTRPO

__version__ = "0.2.0"

_MODULES = {
    "ACER": "acer",
    "ACKTR": "trpo",
    "DeepGA": "deep_ga",
    "NPG": "trpo",
    "PPO": "ppo",
    "PPOPenalty": "ppo_penalty",
    "TRPO": "trpo",
    "VineTRPO": "trpo",
    "EvalCallback": "common.evaluation",
    "evaluate_policy": "common.evaluation",
}
__all__ = ["ACER", "ACKTR", "NPG", "PPO", "TRPO", "DeepGA", "EvalCallback", "PPOPenalty", "VineTRPO", "evaluate_policy"]


def __getattr__(name: str) -> Any:
    """Import a name's module on first use, so that ``sb3-extra --help`` does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
