"""A policy is complete in itself: it carries the statistics that it was trained with."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tests.contract.base import PLAIN_AND_COMBINED, ContractBase
from tests.helpers import IMAGE, Hook, SmallExtractor, ToyEnv, toy_envs, weights

BOX = spaces.Box(-3, 3, (2,), np.float32)
#: A pressure in pascals, an angle, and a length in kilometres.
LOW, HIGH = np.float32([99_000, -1, 0]), np.float32([101_000, 1, 1e-3])
UNITS = spaces.Box(LOW, HIGH)
STATES = np.random.default_rng(0).uniform(LOW, HIGH, (20, 3)).astype(np.float32)


def measured(**kwargs):
    return toy_envs(**{"observation_space": UNITS, "action_space": BOX, **kwargs})


def acts(model, states=STATES):
    return model.predict(states, deterministic=True)[0]


def statistics(model):
    return {name: each.cpu().numpy().copy() for name, each in model.policy.obs_normalizer.state_dict().items()}


class NormalizationContract(ContractBase):
    def normalized(self, env=None, policy="MlpPolicy", **overrides):
        return self.trained(measured() if env is None else env, policy, **{"norm_obs": True, **overrides})

    def test_observations_are_normalised_by_default_except_in_ppo_and_under_vec_normalize(self):
        assert hasattr(self.trained(measured()).policy, "obs_normalizer") == (self.algorithm.__name__ != "PPO")
        assert not hasattr(self.trained(VecNormalize(measured()), norm_obs=None).policy, "obs_normalizer")

    def test_the_statistics_are_those_of_the_observations(self):
        model = self.make(measured(), norm_obs=True).learn(6 * self.steps)
        found = statistics(model)
        width = HIGH - LOW
        assert found["count"] > self.steps / 2
        np.testing.assert_array_less(np.abs(found["center"] - (LOW + HIGH) / 2), 0.15 * width)
        np.testing.assert_allclose(1 / found["scale"], width / 12**0.5, rtol=0.25)

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_the_layers_get_the_normalised_observation(self, fast_path):
        model = self.normalized(fast_path=fast_path)
        raw = self.make(measured(), norm_obs=False)
        state = model.policy.state_dict()
        raw.policy.load_state_dict({name: each for name, each in state.items() if "obs_normalizer" not in name})
        found, far = statistics(model), STATES * np.float32([1.1, 30, 1])
        for states in (STATES, far):
            expected = acts(raw, np.clip((states - found["center"]) * found["scale"], -10, 10))
            np.testing.assert_allclose(acts(model, states), expected, atol=1e-5)
            np.testing.assert_allclose(acts(model.policy, states), expected, atol=1e-5)

    def test_both_paths_learn_alike_with_normalisation(self):
        fast, slow = (self.normalized(fast_path=each) for each in (True, False))
        np.testing.assert_allclose(acts(fast), acts(slow), atol=5e-3)
        for name, values in statistics(fast).items():
            np.testing.assert_array_equal(values, statistics(slow)[name])

    def test_the_statistics_stand_still_within_a_rollout_and_in_predict(self):
        model, seen = self.make(measured(), norm_obs=True), [set()]

        def look(hook):
            seen[-1].add(statistics(hook.model)["center"].tobytes())

        model.learn(3 * self.steps, Hook(look, lambda _: seen.append(set())))
        assert {len(each) for each in seen[:-1]} == {1}
        assert len(set.union(*seen)) > 1
        before = statistics(model)
        acts(model)
        np.testing.assert_equal(statistics(model), before)

    @PLAIN_AND_COMBINED
    def test_the_file_alone_acts_alike(self, tmp_path):
        model = self.normalized(measured(action_space=spaces.MultiDiscrete([4, 4])))
        model.save(tmp_path / "model")
        loaded, masks = self.algorithm.load(tmp_path / "model"), np.ones(8, bool)
        np.testing.assert_equal(statistics(loaded), statistics(model))
        np.testing.assert_equal(*(each.predict(STATES, None, None, True, masks) for each in (loaded, model)))

    def test_every_way_of_copying_a_policy_takes_the_statistics_along(self, tmp_path):
        model = self.normalized()
        model.save(tmp_path / "model")
        by_file, by_dict, by_state = (self.make(measured(), seed=1, norm_obs=None) for _ in range(3))
        by_file.set_parameters(tmp_path / "model")
        by_dict.set_parameters(model.get_parameters())
        by_state.policy.load_state_dict(model.policy.state_dict())
        for other in (by_file, by_dict, by_state, copy.deepcopy(model), copy.deepcopy(model.policy)):
            np.testing.assert_allclose(acts(other), acts(model), atol=1e-5)

    def test_weights_for_raw_observations_go_on_without_statistics(self, tmp_path):
        source = self.trained(measured(), norm_obs=False)
        source.save(tmp_path / "model")
        for model in (self.make(measured(), norm_obs=None), self.normalized(norm_obs=None)):
            model.set_parameters(tmp_path / "model")
            np.testing.assert_allclose(acts(model), acts(source), atol=1e-5)
            assert not hasattr(model.learn(self.steps).policy, "obs_normalizer")
        with pytest.raises(ValueError, match="norm_obs=True is not allowed"):
            self.algorithm.load(tmp_path / "model", measured(), norm_obs=True).learn(self.steps)

    def test_weights_that_were_trained_by_hand_are_not_ruined_by_the_first_statistics(self):
        model = self.make(measured(), norm_obs=None)
        model.policy.load_from_vector(weights(model) * 0.5)
        with pytest.warns(UserWarning, match="changed before learn"):
            assert not hasattr(model.learn(self.steps).policy, "obs_normalizer")

    def test_norm_obs_false_freezes_the_statistics_of_a_loaded_model(self, tmp_path):
        model = self.normalized()
        loaded = self.reloaded(model, tmp_path, measured(), norm_obs=False)
        np.testing.assert_equal(statistics(loaded.learn(2 * self.steps)), statistics(model))

    def test_only_measurements_are_normalised(self):
        parts = {"image": IMAGE, "gear": spaces.Discrete(3), "flags": spaces.MultiBinary(2), "sensors": UNITS}
        model = self.normalized(measured(observation_space=spaces.Dict(parts)), "MultiInputPolicy")
        assert model.policy.obs_normalizer.shapes == {"sensors": (3,)}

    @pytest.mark.parametrize("norm_obs", [None, True])
    def test_ones_own_extractor_gets_raw_observations_unless_asked(self, norm_obs):
        class Watched(SmallExtractor):
            def forward(self, observations):
                largest.append(bool((observations.abs() > 10).any()))
                return super().forward(observations)

        largest = []
        model = self.normalized(
            toy_envs(1, observation_space=UNITS), norm_obs=norm_obs, policy_kwargs={"features_extractor_class": Watched}
        )
        largest.clear()
        model.learn(self.steps)
        assert set(largest) == {norm_obs is None}

    def test_an_input_that_has_been_constant_does_not_explode_when_it_moves(self):
        def with_constant(env):
            return gym.wrappers.TransformObservation(env, lambda seen: np.float32([*seen[:2], 0.1]), None)

        model = self.normalized(make_vec_env(ToyEnv, 2, seed=0, wrapper_class=with_constant))
        seen = model.policy.obs_normalizer(th.tensor([[0, 0, 0.1], [0, 0, 0.2]], device=model.device))
        np.testing.assert_allclose(seen[:, 2].cpu(), [0, 0.1], atol=1e-6)

    # VecNormalize

    def test_a_new_vec_normalize_gets_the_saved_statistics(self, tmp_path):
        model = self.make(VecNormalize(measured(), clip_obs=3)).learn(2 * self.steps)
        model.save(tmp_path / "model")
        theirs, ours = model.env, self.algorithm.load(tmp_path / "model", VecNormalize(measured())).env
        np.testing.assert_array_equal(ours.normalize_obs(STATES * 1.1), theirs.normalize_obs(STATES * 1.1))
        assert (ours.ret_rms.var, ours.obs_rms.count) == (theirs.ret_rms.var, theirs.obs_rms.count)

    def test_statistics_survive_a_load_without_an_env(self, tmp_path):
        model = self.make(VecNormalize(measured())).learn(2 * self.steps)
        model.save(tmp_path / "model")
        loaded = self.algorithm.load(tmp_path / "model")
        with pytest.warns(UserWarning, match="trained under VecNormalize"):
            acts(loaded)
        loaded.save(tmp_path / "again")
        again = self.algorithm.load(tmp_path / "again")
        again.set_env(VecNormalize(measured()))
        np.testing.assert_array_equal(again.env.obs_rms.mean, model.env.obs_rms.mean)

    def test_an_env_that_is_normalised_otherwise_is_refused(self, tmp_path):
        self.trained(VecNormalize(measured())).save(tmp_path / "wrapped")
        self.normalized().save(tmp_path / "complete")
        for name, env, cause in (("wrapped", measured(), "raw"), ("complete", VecNormalize(measured()), "twice")):
            with pytest.raises(ValueError, match=cause):
                self.algorithm.load(tmp_path / name, env)
            with pytest.raises(ValueError, match=cause):
                self.algorithm.load(tmp_path / name).set_env(env)
            with pytest.raises(ValueError, match=cause):
                self.make(env).set_parameters(tmp_path / name)

    # Rewards

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_with_norm_reward_the_unit_of_reward_makes_no_difference(self, fast_path):
        self.require("norm_reward")

        def trained(unit):
            env = make_vec_env(
                ToyEnv,
                2,
                seed=0,
                wrapper_class=lambda env: gym.wrappers.TransformReward(env, lambda reward: unit * reward),
            )
            return self.trained(env, norm_reward=True, fast_path=fast_path)

        plain, huge = trained(1), trained(2.0**40)
        np.testing.assert_allclose(weights(huge), weights(plain), atol=1e-5)
        assert [each["r"] for each in huge.ep_info_buffer] == [each["r"] for each in plain.ep_info_buffer]

    def test_the_scale_of_rewards_is_saved(self, tmp_path):
        self.require("norm_reward")
        model = self.trained(norm_reward=True)
        assert model._reward_scaler.count > 0
        assert self.reloaded(model, tmp_path, toy_envs())._reward_scaler == model._reward_scaler
