"""Callbacks and logging."""

import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from tests.contract.base import IN_EVERY_VARIANT, ContractBase
from tests.helpers import History, Hook, toy_envs, weights


class CallbackContract(ContractBase):
    @IN_EVERY_VARIANT
    def test_on_step_fires_once_per_n_envs_timesteps_with_the_usual_locals(self):
        timesteps = []

        def check(hook):
            timesteps.append(hook.num_timesteps)
            for name in ("infos", "dones", "new_obs", "rewards", "actions"):
                assert len(hook.locals[name]) == 3

        model = self.make(toy_envs(3)).learn(self.steps, Hook(check))
        assert timesteps == list(range(3, model.num_timesteps + 1, 3))
        assert model.num_timesteps == sum(len(env.unwrapped.actions) for env in model.env.envs) >= self.steps

    def test_false_stops_at_once(self):
        model = self.make()
        before = weights(model)
        model.learn(10**6, Hook(lambda hook: hook.n_calls < 3))
        assert model.num_timesteps == 6
        np.testing.assert_array_equal(weights(model), before)
        for last in range(7, self.steps // 2, 6):
            assert model.learn(10**6, Hook(lambda hook, last=last: hook.n_calls < last)).num_timesteps == 2 * last

    def test_the_rollout_buffer_is_full_at_the_end_of_a_rollout(self):
        if not issubclass(self.algorithm, OnPolicyAlgorithm):
            pytest.skip("keeps no transitions")
        filled = []

        def check(hook):
            buffer = hook.model.rollout_buffer
            assert isinstance(buffer, RolloutBuffer)
            filled.append(buffer.full and buffer.observations.all() and buffer.log_probs.all() and buffer.values.all())

        self.make().learn(self.steps, Hook(rollout_end=check))
        assert filled
        assert all(filled)

    def test_eval_and_checkpoint_callbacks_count_right(self, tmp_path):
        evaluation = callbacks.EvalCallback(toy_envs(1), eval_freq=10, n_eval_episodes=1, log_path=tmp_path, verbose=0)
        model = self.make().learn(self.steps, [evaluation, callbacks.CheckpointCallback(10, tmp_path, "step")])
        expected = list(range(20, model.num_timesteps + 1, 20))
        assert evaluation.evaluations_timesteps == expected
        assert {path.name for path in tmp_path.glob("step*")} == {f"step_{step}_steps.zip" for step in expected}
        checkpoint = self.algorithm.load(tmp_path / "step_40_steps", toy_envs())
        assert checkpoint.learn(1, reset_num_timesteps=False).num_timesteps > 40

    def test_stop_callbacks_count_right(self):
        model = self.make().learn(10**6, callbacks.StopTrainingOnMaxEpisodes(3))
        assert sum(len(env.get_episode_rewards()) for env in model.env.envs) == 6
        good_enough = callbacks.StopTrainingOnRewardThreshold(-1e9)
        evaluation = callbacks.EvalCallback(toy_envs(1), good_enough, eval_freq=7, n_eval_episodes=1, verbose=0)
        assert self.make().learn(10**6, evaluation).num_timesteps == 14

    def test_the_progress_bar_counts_right(self):
        bar = callbacks.ProgressBarCallback()
        model = self.make().learn(self.steps, bar, progress_bar=False)
        assert (bar.pbar.total, bar.pbar.n) == (self.steps, model.num_timesteps)

    def test_logs_episodes_unless_the_interval_is_none(self):
        model = self.make()
        history = History(model)
        model.learn(self.steps, log_interval=None)
        assert "time/fps" not in history.values
        model.learn(self.steps)
        assert set(history["rollout/ep_len_mean"]) == {5}

    def test_has_its_own_tensorboard_run_name(self, tmp_path):
        self.trained(tensorboard_log=str(tmp_path)).logger.close()
        assert [path.name for path in tmp_path.iterdir()] == [f"{self.algorithm.__name__}_1"]
