"""The evaluations of a run or of a trial, while it trains."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from optuna import Trial
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from sb3_extra.deep_ga import DeepGA
from sb3_extra.saving.files import damage_named
from sb3_extra.zoo._logs.checkpoints import learned_numbers
from sb3_extra.zoo._logs.folders import write_bytes
from sb3_extra.zoo._playing.episodes import Episodes, Step, play_episodes


class RunEvaluation(EvalCallback):
    """
    SB3's callback, but its file is never half written, it can go on after a stop, and it plays an elite only once.

    :param save_best: Called with the score of each new best model, in place of ``model.save``.
    :param on_step: Called at each step of an evaluation, which it may end by raising.
    """

    def __init__(
        self,
        eval_env: VecEnv,
        *,
        save_best: Callable[[float], object] | None = None,
        on_step: Callable[[Step], None] = lambda step: None,
        **kwargs: Any,
    ) -> None:
        super().__init__(eval_env, **kwargs)
        self._save_best, self._on_episode_step = save_best, on_step
        self._last: tuple[object, Episodes] | None = None

    def go_on_from(self, timesteps: int, best_score: float | None) -> None:
        """Take over the evaluations that the run had made by ``timesteps``, and drop the later ones."""
        path = Path(f"{self.log_path}.npz")
        if path.exists():
            with damage_named(path, "a record of evaluations"), np.load(path) as saved:
                n_kept = int((saved["timesteps"] <= timesteps).sum())
                for name, rows in self._columns().items():
                    rows.extend(saved[name][:n_kept].tolist() if name in saved else [])
                if best_score is None and timesteps > 0:
                    best_score = float(saved["results"].mean(axis=1).max())
            self._write()
        self.best_mean_reward = -np.inf if best_score is None else best_score

    def _on_training_start(self) -> None:
        # The run may have stopped between a checkpoint and the evaluation of the same step.
        if self.n_calls > 0 and self.num_timesteps not in self.evaluations_timesteps:
            self._on_step()

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq != 0:
            return True
        episodes = self._episodes()
        self.last_mean_reward = score = float(np.mean(episodes.returns))
        self._log(episodes)
        go_on = True
        if score > self.best_mean_reward:
            if self.verbose >= 1:
                print("New best mean reward!")
            if self._save_best is not None:
                self._save_best(score)
            elif self.best_model_save_path is not None:
                self.model.save(Path(self.best_model_save_path, "best_model.zip"))
            self.best_mean_reward = score
            go_on = self.callback_on_new_best is None or self.callback_on_new_best.on_step()
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append(episodes.returns)
        self.evaluations_length.append(episodes.lengths)
        if episodes.successes:
            self.evaluations_successes.append(episodes.successes)
        self._write()
        return go_on and self._on_event()

    def _episodes(self) -> Episodes:
        """Play, unless this is the GA and its policy is the one that played last: a generation can be long."""
        normalizer, player = self.model.get_vec_normalize_env(), None
        if isinstance(self.model, DeepGA):
            player = [each.tobytes() for each in learned_numbers(self.model)]
        if player is None or self._last is None or self._last[0] != player:
            if normalizer is not None:
                sync_envs_normalization(self.training_env, self.eval_env)
            env: Any = self.eval_env
            played = play_episodes(self.model, env, self.n_eval_episodes, self.deterministic, self._on_episode_step)
            self._last = player, played
        return self._last[1]

    def _log(self, episodes: Episodes) -> None:
        returns, lengths = np.array(episodes.returns), np.array(episodes.lengths)
        lines = [
            f"Eval num_timesteps={self.num_timesteps}, episode_reward={returns.mean():.2f} +/- {returns.std():.2f}",
            f"Episode length: {lengths.mean():.2f} +/- {lengths.std():.2f}",
        ]
        self.logger.record("eval/mean_reward", float(returns.mean()))
        self.logger.record("eval/mean_ep_length", lengths.mean())
        if episodes.successes:
            lines.append(f"Success rate: {np.mean(episodes.successes):.2%}")
            self.logger.record("eval/success_rate", np.mean(episodes.successes))
        if self.verbose >= 1:
            print(*lines, sep="\n")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _columns(self) -> dict[str, list[Any]]:
        return {
            "timesteps": self.evaluations_timesteps,
            "results": self.evaluations_results,
            "ep_lengths": self.evaluations_length,
            "successes": self.evaluations_successes,
        }

    def _write(self) -> None:
        if self.log_path is None:
            return
        path, content = Path(f"{self.log_path}.npz"), io.BytesIO()
        columns: dict[str, Any] = {name: rows for name, rows in self._columns().items() if rows}
        if not columns:
            path.unlink(missing_ok=True)
            return
        np.savez(content, **columns)
        write_bytes(path, content.getvalue())


class TrialEvaluation(RunEvaluation):
    """Reports each evaluation to Optuna, and ends a trial that it prunes."""

    def __init__(self, eval_env: VecEnv, trial: Trial, verbose: int = 0, **kwargs: Any) -> None:
        super().__init__(eval_env, verbose=verbose, **kwargs)
        self.trial, self.is_pruned = trial, False

    def _on_event(self) -> bool:
        self.trial.report(self.last_mean_reward, len(self.evaluations_timesteps))
        self.is_pruned = self.trial.should_prune()
        return not self.is_pruned
