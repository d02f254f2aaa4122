"""What a run does between its steps: checkpoints, evaluations, and the config's own callbacks."""

import time
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, ProgressBarCallback

from sb3_extra.zoo._config.arguments import blaming
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._playing.envs import EnvRecipe
from sb3_extra.zoo._playing.evaluation import RunEvaluation
from sb3_extra.zoo._rl_zoo import get_callback_list, plays_deterministically
from sb3_extra.zoo._training.models import evaluation_env
from sb3_extra.zoo._training.run import Run, Settings

ROLLING_TIMESTEPS = 25_000
ROLLING_SECONDS = 300.0
# A save that takes longer than this, as that of a large buffer does, may use only a share of the time.
_QUICK_SAVE_SECONDS, _SHARE_FOR_SAVING = 1.0, 0.05


class PeriodicSave(BaseCallback):
    """Calls ``save`` at every ``period``-th step."""

    def __init__(self, period: int, save: Callable[[Any], object]) -> None:
        super().__init__()
        self._period, self._save = period, save

    def _on_step(self) -> bool:
        if self.n_calls % self._period == 0:
            self._save(self.model)
        return True


class RollingSave(PeriodicSave):
    """Also saves when the steps are slow, and less often when saving is."""

    def _on_training_start(self) -> None:
        self._earliest = time.monotonic()
        self._latest = self._earliest + ROLLING_SECONDS

    def _on_step(self) -> bool:
        now = time.monotonic()
        if now >= self._earliest and (self.n_calls % self._period == 0 or now >= self._latest):
            self._save(self.model)
            seconds = time.monotonic() - now
            self._earliest = now + (seconds / _SHARE_FOR_SAVING if seconds > _QUICK_SAVE_SECONDS else 0)
            self._latest = now + seconds + ROLLING_SECONDS
        return True


def configured_callbacks(settings: Settings) -> list[BaseCallback]:
    with blaming(settings.entry.error, "callback", settings.values.get("callback")):
        return get_callback_list(settings.values)


def make_callbacks(run: Run, recipe: EnvRecipe) -> list[BaseCallback]:
    flags, callbacks = run.flags, configured_callbacks(run.settings)

    def period(timesteps: int) -> int:
        return max(timesteps // run.n_envs, 1)

    def save_periodic(model: Any) -> None:
        run.save_if_sound(model, checkpoints.periodic_name(model.num_timesteps), with_buffer=flags.save_replay_buffer)

    def save_rolling(model: Any) -> None:
        run.save_if_sound(model, checkpoints.ROLLING_MODEL, with_buffer=True)

    if flags.progress:
        callbacks.append(ProgressBarCallback())
    if flags.save_freq > 0:
        callbacks.append(PeriodicSave(period(flags.save_freq), save_periodic))
    rolling_timesteps = flags.eval_freq if 0 < flags.eval_freq < ROLLING_TIMESTEPS else ROLLING_TIMESTEPS
    callbacks.append(RollingSave(period(rolling_timesteps), save_rolling))
    if flags.eval_freq > 0:
        callbacks.append(_evaluation(run, recipe, period(flags.eval_freq)))
    for callback in callbacks:
        callback.n_calls += run.first_timestep // run.n_envs
    return callbacks


def _evaluation(run: Run, recipe: EnvRecipe, period: int) -> RunEvaluation:
    evaluation = RunEvaluation(
        evaluation_env(run.flags, run.settings, recipe),
        save_best=lambda score: run.save_if_sound(evaluation.model, checkpoints.BEST_MODEL, score=score),
        on_step=lambda step: run.stop.check(),
        n_eval_episodes=run.flags.eval_episodes,
        log_path=str(run.folder),
        eval_freq=period,
        deterministic=plays_deterministically(run.flags.env) and not getattr(run.flags, "stochastic", False),
    )
    if run.is_resumed:
        evaluation.go_on_from(run.first_timestep, run.best_score)
    return evaluation
