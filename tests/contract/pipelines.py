"""SB3's wrappers, and policies that users have changed."""

import multiprocessing
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_extra import evaluate_policy
from sb3_extra.vec_env import ParallelVecEnv
from tests.contract.base import PLAIN_AND_COMBINED, ContractBase
from tests.helpers import MASK_SOURCES, PARTS, REORDERED_PARTS, Hook, SmallExtractor, ToyEnv, toy_envs, weights


def subprocess_envs(functions):
    # Forking spares each process its own import of torch.
    return SubprocVecEnv(functions, "fork" if "fork" in multiprocessing.get_all_start_methods() else None)


class PipelineContract(ContractBase):
    @pytest.mark.parametrize(
        "wrap",
        [VecNormalize, lambda env: VecFrameStack(env, 2), lambda env: VecFrameStack(VecNormalize(env), 2)],
        ids=["normalize", "stack", "normalize-then-stack"],
    )
    @PLAIN_AND_COMBINED
    def test_vec_wrappers(self, wrap):
        model = self.make(wrap(toy_envs()))
        before = weights(model)
        assert np.isfinite(weights(model.learn(self.steps))).all()
        assert not np.array_equal(weights(model), before)

    @PLAIN_AND_COMBINED
    def test_subprocess_envs_give_the_same_weights(self):
        env = toy_envs(vec_env_cls=subprocess_envs)
        try:
            np.testing.assert_array_equal(weights(self.trained(env)), weights(self.trained()))
        finally:
            env.close()

    @PLAIN_AND_COMBINED
    def test_actions_with_parts_train_alike_in_other_processes_and_after_a_reload(self, tmp_path):
        method = "fork" if "fork" in multiprocessing.get_all_start_methods() else None
        env = toy_envs(action_space=PARTS, vec_env_cls=lambda functions: ParallelVecEnv(functions, 2, method))
        with closing(env):
            model = self.trained(env)
        np.testing.assert_array_equal(weights(model), weights(self.trained(toy_envs(action_space=PARTS))))
        loaded, states = self.reloaded(model, tmp_path, toy_envs(action_space=PARTS)), np.eye(3, dtype=np.float32)
        actions = [each.predict(states, None, None, True, self.masks(model))[0].tolist() for each in (model, loaded)]
        np.testing.assert_equal(*actions)
        assert len(actions[0]) == 3 and all(map(PARTS.contains, actions[0]))
        loaded.learn(self.steps)

    def test_the_same_parts_in_another_order_are_refused(self, tmp_path):
        model, env = self.make(toy_envs(action_space=PARTS)), toy_envs(action_space=REORDERED_PARTS)
        model.save(tmp_path / "model")
        assert env.action_space == model.action_space
        with pytest.raises(ValueError, match="its parts in another order"):
            model.set_env(env)
        with pytest.raises(ValueError, match="its parts in another order"):
            self.algorithm.load(tmp_path / "model", env)
        assert list(model.get_env().action_space) == list(PARTS)

    def test_both_paths_train_actions_with_parts_alike(self):
        fast, slow = (self.trained(toy_envs(action_space=PARTS), fast_path=each) for each in (True, False))
        np.testing.assert_allclose(weights(fast), weights(slow), atol=5e-3)

    @pytest.mark.parametrize(
        ("parts", "whole"),
        [
            (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), spaces.MultiDiscrete([2, 3])),
            (spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Box(-1, 1, ())]), spaces.Box(-1, 1, (2,))),
        ],
        ids=["choices", "amounts"],
    )
    def test_parts_of_one_kind_train_as_the_equal_array_does(self, parts, whole):
        def in_parts():
            return gym.wrappers.TransformAction(ToyEnv(action_space=whole), lambda action: np.array(action), parts)

        split, joined = self.trained(toy_envs(env_class=in_parts)), self.trained(toy_envs(action_space=whole))
        np.testing.assert_array_equal(weights(split), weights(joined))

    @pytest.mark.parametrize("source", ["method", "observation", "info"])
    def test_masks_are_used_wherever_they_come_from(self, source):
        env = toy_envs(env_class=MASK_SOURCES[source])  # which refuses an illegal action
        policy = "MultiInputPolicy" if source == "observation" else "MlpPolicy"
        model = self.trained(env, policy, **({"use_masking": True} if source == "info" else {}))
        model.learn(self.steps, Hook(lambda hook: hook.n_calls < 3), reset_num_timesteps=False)
        model.learn(self.steps, reset_num_timesteps=False)
        assert evaluate_policy(model, toy_envs(3, MASK_SOURCES[source]), 7, deterministic=False)[0] > 0

    def test_a_custom_extractor_is_trained(self):
        model = self.make(policy_kwargs={"features_extractor_class": SmallExtractor})
        layer = model.policy.features_extractor.net[1]
        before = layer.weight.detach().clone()
        model.learn(self.steps)
        assert not th.equal(layer.weight, before)

    def test_frozen_parameters_stay_as_they_are(self):
        model = self.make()
        frozen = next(each for each in model.policy.parameters() if each.ndim == 2).requires_grad_(False)
        before, all_before = frozen.clone(), weights(model)
        model.learn(self.steps)
        assert th.equal(frozen, before)
        assert not np.array_equal(weights(model), all_before)

    def test_a_recurrent_policy_is_trained_or_refused_by_name(self):
        if self.refuses_memory:
            with pytest.raises(ValueError, match=r"does not support the recurrent.*MlpLstmPolicy"):
                self.make(policy="MlpLstmPolicy")
            return
        model = self.make(policy="MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4})
        before = model.policy.lstm_actor.weight_hh_l0.detach().clone()
        assert not th.equal(model.learn(self.steps).policy.lstm_actor.weight_hh_l0, before)

    def test_says_which_path_it_took(self, capsys):
        self.trained(verbose=1)
        assert "Using the fast path" in capsys.readouterr().out or th.cuda.is_available()
        self.trained(verbose=1, fast_path=False)
        assert "Using torch: fast_path=False" in capsys.readouterr().out
