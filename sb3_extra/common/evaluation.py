"""SB3's evaluation, with the action masks that a model needs."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common import callbacks, evaluation
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_extra.data.actions import env_action_space, require_same_order
from sb3_extra.data.masks import METHOD, OBSERVATION, missing_masks_error
from sb3_extra.vec_env._layers import local_envs, vec_layers
from sb3_extra.vec_env._masks import MaskReader, mask_source_of


class MaskedPlayer:
    """
    Stands for a model, and gives each of its predictions the present masks of ``env``.

    Make it before the env's reset, and call ``note_step`` after each step.
    """

    def __init__(self, model: Any, env: VecEnv) -> None:
        self._model, self._masks = model, MaskReader(env) if _wants_masks(model, env) else None
        self._n_steps = 0
        # Masks are joined in the order of the env's space, and read in that of the model's.
        if self._masks is not None and hasattr(model, "action_space"):
            require_same_order(env_action_space(model), env.action_space)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        if self._masks is not None:
            kwargs["action_masks"] = self._masks.read(observation, self._n_steps)
        self._n_steps += 1
        return self._model.predict(observation, *args, **kwargs)

    def note_step(self, infos: Any, dones: Any) -> None:
        if self._masks is not None:
            self._masks.note_step(infos, dones)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def _wants_masks(model: Any, env: VecEnv) -> bool:
    """A model that has learned with masks needs them. Any other gets those that the env offers, if it takes them."""
    use_masking = getattr(model, "use_masking", None)
    if use_masking is not None:
        return use_masking
    if getattr(model, "mask_source", None):  # a policy
        return True
    return "action_masks" in inspect.signature(model.predict).parameters and mask_source_of(env) is not None


def evaluate_policy(
    model: PolicyPredictor,
    env: gym.Env | VecEnv,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[dict[str, Any], dict[str, Any]], None] | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
) -> tuple[float, float] | tuple[list[float], list[int]]:
    """
    SB3's ``evaluate_policy``, which also passes the env's action masks. It takes any model or policy.

    :param model: What to evaluate. A recurrent one is given its state.
    :param env: The env to play in.
    :param n_eval_episodes: The number of episodes, over all envs.
    :param deterministic: Whether to take the most likely actions.
    :param render: Whether to render the env at each step.
    :param callback: Called with SB3's locals and globals, for each env at each step.
    :param reward_threshold: Raise an error unless the mean return exceeds this.
    :param return_episode_rewards: Whether to return each episode's return and length.
    :param warn: Whether to warn of an env without a ``Monitor``.
    :return: The mean and the standard deviation of the returns, or the lists of returns and lengths.
    """
    vec_env = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    player = MaskedPlayer(model, vec_env)
    training_env = getattr(model, "env", None)
    if getattr(model, "use_masking", False) and training_env is not None and _share_an_env(vec_env, training_env):
        model._env_needs_reset = True  # type: ignore[attr-defined]

    def after_step(step: dict[str, Any], globals_: dict[str, Any]) -> None:
        player.note_step(step["infos"], step["dones"])
        if callback is not None:
            callback({**step, "model": model}, globals_)

    options = reward_threshold, return_episode_rewards, warn
    return evaluation.evaluate_policy(player, vec_env, n_eval_episodes, deterministic, render, after_step, *options)


class EvalCallback(callbacks.EvalCallback):
    """SB3's ``EvalCallback``, with its arguments. It also passes the evaluation env's action masks."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        needs_method = getattr(self.model.policy, "mask_source", None) == METHOD
        if self.eval_freq > 0 and needs_method and mask_source_of(self.eval_env) is None:
            raise ValueError("the model learns with the env's action_masks(), but the evaluation env has none")

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq != 0:
            return super()._on_step()
        model = self.model
        self.model = MaskedPlayer(model, self.eval_env)  # type: ignore[assignment]
        try:
            return super()._on_step()
        finally:
            self.model = model

    def _log_success_callback(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        locals_["model"].note_step(locals_["infos"], locals_["dones"])
        super()._log_success_callback(locals_, globals_)


def check_masked_evaluation(callback: Any, training_env: VecEnv, mask_source: str) -> None:
    """Raise now if ``callback``, or one within it, would later have a masked model choose an illegal action."""
    if isinstance(callback, callbacks.CallbackList):
        for child in callback.callbacks:
            check_masked_evaluation(child, training_env, mask_source)
    elif isinstance(callback, callbacks.EventCallback):
        check_masked_evaluation(callback.callback, training_env, mask_source)
    if not isinstance(callback, callbacks.EvalCallback) or callback.eval_freq <= 0:
        return
    name = type(callback).__name__
    if mask_source != METHOD and _share_an_env(callback.eval_env, training_env):
        raise ValueError(
            f"{name} would play in the training env, and training would then go on with the mask of an earlier state. "
            "Give the callback an env of its own"
        )
    if mask_source == OBSERVATION:
        return
    is_switched_off = isinstance(callback, MaskableEvalCallback) and not callback.use_masking
    if type(callback)._on_step is callbacks.EvalCallback._on_step or is_switched_off:
        raise missing_masks_error(f"{name} would call predict without action_masks")
    if type(callback)._on_step is MaskableEvalCallback._on_step and mask_source_of(callback.eval_env) != METHOD:
        raise missing_masks_error(f"{name} would find no action_masks() in its env")


def _share_an_env(first: VecEnv, second: VecEnv) -> bool:
    if vec_layers(first)[-1] is vec_layers(second)[-1]:
        return True
    return any(one.unwrapped is other.unwrapped for one in local_envs(first) for other in local_envs(second))
