"""Action masks for code that calls ``predict`` without them, as Zoo's scripts and SB3's evaluation do."""

from typing import Any

from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.vec_env._masks import offers_masks
from sb3_extra.zoo._errors import UsageError


class _Masked:
    """Stands for a model, and gives each of its predictions the present masks of ``env``."""

    def __init__(self, model: Any, env: VecEnv) -> None:
        self._model, self._env = model, env

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.predict(*args, **kwargs, action_masks=get_action_masks(self._env))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def acting_in(env: VecEnv, model: Any) -> Any:
    """Return the model, or if it learns with masks, a stand-in that chooses only what is legal in ``env``."""
    if isinstance(model, ExtraAlgorithm) and model.env is None:
        model._held_statistics = ()  # The run's own file has put them into ``env``, so ``predict`` need not warn.
    if not getattr(model, "use_masking", False):
        return model
    if not offers_masks(env):
        raise UsageError("the model has use_masking: true, but the env that it is to play in has no action_masks()")
    return _Masked(model, env)
