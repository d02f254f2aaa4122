"""Ordinary habits of envs and of torch users change no result."""

import copy
import os

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn
from torch.nn.utils import parametrizations, prune

from tests.contract.base import ContractBase
from tests.helpers import VECTOR, ToyEnv, toy_envs, weights

BOX = spaces.Box(-3, 3, (2,), np.float32)
STATES = np.random.default_rng(0).uniform(-1, 1, (8, 3)).astype(np.float32)


class ReusesItsArray(ToyEnv):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.array = np.zeros(3, np.float32)

    def observe(self):
        self.array[:] = super().observe()
        return self.array


class EditsTheAction(ToyEnv):
    def step(self, action):
        result = super().step(action)
        action *= 0
        return result


class HugeRewards(ToyEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 1e30 * reward, *rest


def pruned(layer):
    prune.l1_unstructured(layer, "weight", 0.3)


def pruned_for_good(layer):
    """Leaves a plain Linear, whose bias now comes before its weight."""
    pruned(layer)
    prune.remove(layer, "weight")


def first_layer(model):
    return next(each for each in model.policy.modules() if isinstance(each, nn.Linear))


def acts(model):
    return model.predict(STATES, deterministic=True)[0]


class HabitContract(ContractBase):
    @pytest.mark.parametrize("space", [BOX, spaces.MultiDiscrete([3, 3])], ids=["Box", "MultiDiscrete"])
    @pytest.mark.parametrize("habit", [ReusesItsArray, EditsTheAction])
    def test_an_env_that_writes_in_place_trains_alike(self, habit, space):
        with_habit, without = (self.trained(toy_envs(env_class=each, action_space=space)) for each in (habit, ToyEnv))
        np.testing.assert_array_equal(weights(with_habit), weights(without))

    def test_a_run_that_can_take_no_step_says_so(self):
        self.require("norm_reward")
        model = self.make(toy_envs(env_class=HugeRewards), norm_reward=False)
        if self.algorithm.__name__ == "VineTRPO":  # which standardises its returns in double precision
            assert model.learn(self.steps).policy.action_net.bias.any()
        else:
            with pytest.raises(ValueError, match=r"could take no step.*norm_reward"):
                model.learn(self.steps)

    def test_a_collection_of_ones_own_is_learned_from_or_refused_by_name(self):
        if not issubclass(self.algorithm, OnPolicyAlgorithm):
            pytest.skip("no rollouts")
        model = self.make(**self.unnormalized())
        model.collect_rollouts = lambda *args, **kwargs: OnPolicyAlgorithm.collect_rollouts(model, *args, **kwargs)
        before = weights(model)
        if self.algorithm.__name__ in ("ACER", "VineTRPO"):
            with pytest.raises((ValueError, RuntimeError), match="collect_rollouts"):
                model.learn(self.steps)
        else:
            assert not np.array_equal(weights(model.learn(self.steps)), before)

    def test_a_layer_that_was_pruned_for_good_trains_alike_on_both_paths(self):
        models = [self.make(toy_envs(action_space=BOX), fast_path=each, norm_obs=False) for each in (True, False)]
        for model in models:
            pruned_for_good(first_layer(model))
        np.testing.assert_allclose(*(acts(model.learn(self.steps)) for model in models), atol=2e-3)

    @pytest.mark.parametrize("habit", [pruned, parametrizations.weight_norm, parametrizations.spectral_norm])
    def test_a_reparametrised_layer_goes_on_learning_and_can_be_copied(self, habit):
        model = self.trained(toy_envs(action_space=BOX), norm_obs=False)
        habit(first_layer(model))
        before = acts(model)
        after = acts(model.learn(3 * self.steps, reset_num_timesteps=False))
        assert np.abs(after - before).max() > 1e-5
        np.testing.assert_allclose(model.policy.predict(STATES, deterministic=True)[0], after, atol=1e-5)
        np.testing.assert_allclose(acts(copy.deepcopy(model)), after, atol=1e-5)
        if habit is pruned:
            assert (first_layer(model).weight == 0).float().mean() > 0.25

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_inference_mode_leaves_a_model_that_learns(self, fast_path, tmp_path):
        self.trained(toy_envs(action_space=BOX), fast_path=fast_path).save(tmp_path / "model")
        plain = self.algorithm.load(tmp_path / "model", toy_envs(action_space=BOX))
        with th.inference_mode():
            model = self.algorithm.load(tmp_path / "model", toy_envs(action_space=BOX))
        model.policy.load_from_vector(weights(model))  # new arrays, which the fast path takes over in ``predict``
        with th.inference_mode():
            acts(model)
        np.testing.assert_allclose(*(acts(each.learn(self.steps)) for each in (model, plain)), atol=1e-5)

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_a_deep_copy_learns_on_by_itself(self, fast_path):
        model = self.trained(toy_envs(action_space=BOX), fast_path=fast_path)
        twin, before = copy.deepcopy(model), acts(model)
        twin.learn(2 * self.steps)
        np.testing.assert_array_equal(acts(model), before)
        assert not np.array_equal(acts(twin), before)
        np.testing.assert_allclose(twin.policy.predict(STATES, deterministic=True)[0], acts(twin), atol=1e-5)

    def test_saving_on_a_share_that_refuses_chmod(self, tmp_path, monkeypatch):
        def refuse(*args, **kwargs):
            raise PermissionError(1, "Operation not permitted")

        monkeypatch.setattr(os, "chmod", refuse)
        model = self.make()
        model.save(tmp_path / "model")
        model.learn(self.steps).save(tmp_path / "model")
        assert self.algorithm.load(tmp_path / "model").num_timesteps == model.num_timesteps

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_a_part_of_the_observation_may_have_any_name(self, fast_path, tmp_path):
        def trained(*keys):
            env = toy_envs(observation_space=spaces.Dict([(key, copy.deepcopy(VECTOR)) for key in keys]))
            return self.reloaded(self.trained(env, "MultiInputPolicy", fast_path=fast_path), tmp_path, env)

        np.testing.assert_array_equal(
            weights(trained("joint.angle", "values", "keys")), weights(trained("b", "c", "a"))
        )
