"""Action masks for code that calls ``predict`` without them, as Zoo's scripts and SB3's evaluation do."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.common.evaluation import MaskedPlayer


def acting_in(env: VecEnv, model: Any) -> Any:
    """Return a stand-in for the model that chooses only what is legal in ``env``."""
    if isinstance(model, ExtraAlgorithm) and model.env is None:
        model._held_statistics = ()  # The run's own file has put them into ``env``, so ``predict`` need not warn.
    return MaskedPlayer(model, env)
