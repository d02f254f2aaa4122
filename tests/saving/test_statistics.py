"""Statistics are neither lost nor mixed up, whichever way weights and envs are combined."""

import copy

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_extra import ACER, PPO, TRPO, DeepGA
from sb3_extra.data.normalization import LIMIT
from sb3_extra.data.observations import WHOLE
from sb3_extra.networks.normalizer import ObservationNormalizer
from tests.contract.normalization import STATES, acts, measured
from tests.helpers import ToyEnv, toy_envs

SMALL = {
    PPO: {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    TRPO: {"n_steps": 8, "n_critic_updates": 1, "cg_max_steps": 2},
    ACER: {"n_steps": 4, "learning_starts": 0, "replay_ratio": 8},
    DeepGA: {"population_size": 4, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1},
}


def make(algorithm, env=None, policy="MlpPolicy", **overrides):
    return algorithm(policy, measured() if env is None else env, **{"seed": 0, **SMALL[algorithm], **overrides})


@pytest.mark.parametrize("is_stepped", [False, True])
def test_each_model_that_is_loaded_into_one_evaluation_env_gets_its_own_statistics(is_stepped, tmp_path):
    make(PPO, VecNormalize(measured())).learn(16).save(tmp_path / "early")
    late = make(PPO, VecNormalize(measured(seed=9))).learn(160)
    late.save(tmp_path / "late")
    env = VecNormalize(measured(), training=False)
    early = PPO.load(tmp_path / "early", env)
    if is_stepped:
        env.step(early.predict(env.reset())[0])
    PPO.load(tmp_path / "late", env)
    np.testing.assert_array_equal(env.obs_rms.mean, late.env.obs_rms.mean)


class SkipsTheExtractor(ActorCriticPolicy):
    """Right in SB3, where the extractor of a vector changes nothing."""

    def forward(self, obs, deterministic=False):
        actor, critic = self.mlp_extractor(obs.float())
        distribution = self._get_action_dist_from_latent(actor)
        actions = distribution.get_actions(deterministic)
        return actions, self.value_net(critic), distribution.log_prob(actions)

    def evaluate_actions(self, obs, actions):
        actor, critic = self.mlp_extractor(obs.float())
        distribution = self._get_action_dist_from_latent(actor)
        return self.value_net(critic), distribution.log_prob(actions), distribution.entropy()


def test_a_policy_whose_forward_skips_the_extractor_predicts_as_it_was_trained():
    model = make(TRPO, policy=SkipsTheExtractor).learn(64)
    trained = model.policy(th.tensor(STATES), deterministic=True)[0].detach().numpy()
    np.testing.assert_allclose(acts(model), trained, atol=1e-5)
    with pytest.raises(ValueError, match="SkipsTheExtractor does not pass observations"):
        make(TRPO, policy=SkipsTheExtractor, norm_obs=True).learn(16)


@pytest.mark.parametrize("algorithm", [TRPO, DeepGA])
def test_loading_a_policys_own_parameters_changes_nothing(algorithm):
    model = make(algorithm).learn(200)
    before = acts(model)
    # The filter for the GA is that of SB3's example "Accessing and modifying model parameters".
    state = model.policy.state_dict()
    chosen = {name: each for name, each in state.items() if "policy" in name or "action" in name}
    model.policy.load_state_dict(chosen if algorithm is DeepGA else dict(model.policy.named_parameters()), strict=False)
    np.testing.assert_allclose(acts(model), before, atol=1e-5)


def test_a_gas_file_has_no_place_in_a_trained_trpo(tmp_path):
    make(DeepGA, measured(action_space=None)).learn(200).save(tmp_path / "ga")
    model = make(TRPO, measured(action_space=None)).learn(64)
    with pytest.raises(ValueError, match="no weight"):
        model.set_parameters(tmp_path / "ga", exact_match=False)


def test_weights_that_are_refused_leave_the_statistics(tmp_path):
    make(TRPO, norm_obs=False, policy_kwargs={"net_arch": [8, 8]}).learn(16).save(tmp_path / "narrow")
    model = make(TRPO).learn(64)
    with pytest.raises((RuntimeError, ValueError)):
        model.set_parameters(tmp_path / "narrow")
    assert hasattr(model.policy, "obs_normalizer")


class PaysAtTheEnd(ToyEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 100.0 if self.t == self.length else 1e-3 * reward, *rest


def test_a_loaded_replay_buffers_rewards_are_scaled_within_the_limit(tmp_path):
    source = make(ACER, toy_envs(env_class=PaysAtTheEnd)).learn(64)
    source.save(tmp_path / "model")
    source.save_replay_buffer(tmp_path / "replay")
    model, batches = make(ACER, toy_envs(env_class=PaysAtTheEnd)), []
    model.load_replay_buffer(tmp_path / "replay")
    model.extra_loss = batches.append
    model.learn(8)
    assert max(batch.rewards.abs().max() for batch in batches) <= LIMIT * 1.001
    model.set_parameters(tmp_path / "model")
    assert model._reward_scaler == source._reward_scaler


def test_a_model_for_raw_observations_refuses_a_vec_normalize_of_observations(tmp_path):
    make(PPO, VecNormalize(measured(), norm_obs=False)).learn(32).save(tmp_path / "model")
    with pytest.raises(ValueError, match="VecNormalize"):
        PPO.load(tmp_path / "model", VecNormalize(measured()))


def test_statistics_of_another_shape_are_refused(tmp_path):
    make(ACER, VecFrameStack(VecNormalize(measured()), 2)).learn(8).save(tmp_path / "model")
    with pytest.raises(ValueError, match="VecNormalize"):
        ACER.load(tmp_path / "model", VecNormalize(VecFrameStack(measured(), 2)))


def test_the_mean_follows_a_large_input_in_small_batches():
    normalizer, rng = ObservationNormalizer({WHOLE: (1,)}), np.random.default_rng(0)
    normalizer.observe(rng.normal(101_325, 5, (100_000, 1)).astype(np.float32))
    for _ in range(5000):
        normalizer.observe(rng.normal(101_340, 5, (20, 1)).astype(np.float32))
    assert normalizer.mean.item() == pytest.approx(101_332.5, abs=1)


@pytest.mark.parametrize("algorithm", [TRPO, ACER, DeepGA])
def test_a_copy_that_was_made_in_inference_mode_learns(algorithm):
    model = make(algorithm).learn(100)
    with th.inference_mode():
        twin = copy.deepcopy(model)
    twin.learn(100)
