"""What ``norm_obs``, ``norm_reward`` and ``VecNormalize`` do in single algorithms. The contract has the rest."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import tests.released
from sb3_extra import ACER, ACKTR, NPG, PPO, TRPO, DeepGA, PPOPenalty, VineTRPO
from sb3_extra.data.normalization import LIMIT, RewardScaler
from tests.contract.normalization import UNITS, acts, measured, statistics
from tests.helpers import (
    VECTOR,
    History,
    Hook,
    buffer_observations,
    collect,
    torch_distribution,
    torch_kl,
    toy_envs,
    weights,
)

SMALL = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "seed": 0}


def test_a_part_named_action_mask_is_not_normalised():
    space = spaces.Dict({"action_mask": spaces.Box(0, 1, (3,), np.int8), "sensors": UNITS})
    model = PPO("MultiInputPolicy", toy_envs(observation_space=space), norm_obs=True, use_masking=False, **SMALL).learn(
        16
    )
    assert model.policy.obs_normalizer.shapes == {"sensors": (3,)}


def test_the_first_rollout_is_centred_on_the_first_observations():
    model, seen = PPO("MlpPolicy", measured(), norm_obs=True, **SMALL), []
    collect(model, Hook(lambda _: seen.append(statistics(model))))
    np.testing.assert_allclose(seen[-1]["center"], model.rollout_buffer.observations[0].mean(axis=0), rtol=1e-5)
    np.testing.assert_array_equal(seen[-1]["scale"], 1)


def cartpole_in(unit):
    def in_unit(env):
        return gym.wrappers.TransformObservation(env, lambda seen: np.float32(unit * seen), None)

    return make_vec_env("CartPole-v1", 4, seed=0, wrapper_class=in_unit)


@pytest.mark.parametrize("algorithm", [PPO, PPOPenalty, TRPO, NPG, VineTRPO, ACKTR, ACER])
def test_the_first_update_has_the_statistics_of_its_own_rollout(algorithm):
    class Watched(algorithm):
        def train(self):
            seen.append((statistics(self), self.rollout_buffer.observations.reshape(-1, 3).astype(np.float64)))
            super().train()

    seen = []
    Watched("MlpPolicy", measured(), n_steps=32, norm_obs=True, seed=0).learn(1)
    found, observations = seen[0]
    np.testing.assert_allclose(found["center"], observations.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(1 / found["scale"], observations.std(axis=0), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1e-2, 1, 100])
def test_trpos_first_step_keeps_its_size_in_the_second_rollout(unit):
    model = TRPO("MlpPolicy", cartpole_in(unit), n_steps=128, target_kl=0.01, seed=0).learn(1)
    states = buffer_observations(model)
    collect(model)
    uniform = th.distributions.Categorical(logits=th.zeros(2, device=model.device))  # as the policy starts
    assert 0.009 < torch_kl([uniform], torch_distribution(model.policy, states)) < 0.011


def test_ppo_penaltys_first_kl_does_not_count_the_first_statistics():
    settings = {"n_steps": 32, "learning_rate": 0, "policy_kwargs": {"ortho_init": False}, "seed": 0}
    history = History(model := PPOPenalty("MlpPolicy", cartpole_in(1e-2), **settings))
    model.learn(1)
    assert history["train/kl"] == pytest.approx([0], abs=1e-7)


def test_loading_some_of_the_weights_keeps_the_statistics():
    model = PPO("MlpPolicy", measured(), norm_obs=True, **SMALL).learn(48)
    before = acts(model)
    actor = {name: each for name, each in model.policy.state_dict().items() if "policy" in name or "action" in name}
    model.policy.load_state_dict(actor, strict=False)
    np.testing.assert_array_equal(acts(model), before)


def test_the_largest_reward_is_remembered_from_rollout_to_rollout():
    scaler, rewards = RewardScaler(), np.zeros((5000, 1), np.float32)
    starts, rewards[0] = np.ones_like(rewards, bool), 1000
    scaler.scale_steps(rewards, starts, 0.99)
    scaler.scale_steps(np.zeros_like(rewards), starts, 0.99)
    scaler.scale_steps(np.ones_like(rewards), starts, 0.99)
    assert scaler.scale(np.float32(1000)) == pytest.approx(LIMIT)


def test_the_rollouts_rewards_are_scaled_as_under_vec_normalize():
    def rewards(env, norm_reward):
        model = PPO("MlpPolicy", env, n_steps=64, norm_reward=norm_reward, seed=0)
        collect(model)
        return model.rollout_buffer.rewards[8:]

    ours, theirs = (toy_envs(3, terminates=True) for _ in range(2))
    np.testing.assert_allclose(rewards(ours, True), rewards(VecNormalize(theirs, norm_obs=False), False), rtol=1e-3)


def test_vines_branches_scale_rewards_as_the_trunk_does():
    def trained(unit):
        def in_unit(env):
            return gym.wrappers.TransformReward(env, lambda reward: unit * reward)

        # The next state must depend on the action, or the critic's values cancel between the branches.
        env = make_vec_env("Pendulum-v1", 2, seed=0, wrapper_class=in_unit)
        settings = {"n_steps": 8, "n_branch_states": 4, "branch_length": 2, "n_critic_updates": 2, "cg_max_steps": 3}
        return VineTRPO("MlpPolicy", env, norm_reward=True, seed=0, **settings).learn(64)

    np.testing.assert_allclose(weights(trained(2.0**20)), weights(trained(1)), atol=1e-5)


def test_an_earlier_acer_with_box_actions_is_known_to_have_relu():
    path = Path(tests.released.__file__).parent / "format_2_b18eb04" / "ACER"
    source = ACER.load(path)
    assert isinstance(source.action_space, spaces.Box)
    env = toy_envs(observation_space=source.observation_space, action_space=source.action_space)
    arch = {"net_arch": source.policy.net_arch}
    with pytest.raises(ValueError, match="activation_fn"):
        TRPO("MlpPolicy", env, policy_kwargs=arch).set_parameters(path)
    ACER("MlpPolicy", env, policy_kwargs=source.policy_kwargs).set_parameters(path)


@pytest.fixture
def wrapped(tmp_path):
    model = PPO("MlpPolicy", VecNormalize(measured()), **SMALL).learn(32)
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


@pytest.mark.parametrize("is_from_its_file", [False, True])
def test_a_vec_normalize_that_has_learned_keeps_its_statistics(wrapped, is_from_its_file, tmp_path):
    env = PPO("MlpPolicy", VecNormalize(measured(seed=5)), **SMALL).learn(16).env
    if is_from_its_file:
        env.save(tmp_path / "statistics")
        env = VecNormalize.load(tmp_path / "statistics", measured())
    before = env.obs_rms.mean.copy()
    with pytest.warns(UserWarning, match="keeps its own statistics"):
        PPO.load(wrapped[1], env)
    np.testing.assert_array_equal(env.obs_rms.mean, before)


def test_set_parameters_gives_a_new_vec_normalize_the_saved_statistics(wrapped):
    source, path = wrapped
    model = PPO("MlpPolicy", VecNormalize(measured()), **SMALL)
    model.set_parameters(path)
    np.testing.assert_array_equal(model.env.obs_rms.mean, source.env.obs_rms.mean)


def test_a_vec_normalize_of_other_keys_is_refused(tmp_path):
    def env(*keys):
        return VecNormalize(toy_envs(observation_space=spaces.Dict({"a": VECTOR, "b": UNITS})), norm_obs_keys=[*keys])

    PPO("MultiInputPolicy", env("a", "b"), **SMALL).learn(16).save(tmp_path / "model")
    with pytest.raises(ValueError, match="observation keys"):
        PPO.load(tmp_path / "model", env("a"))


def test_an_update_that_skips_only_some_steps_has_not_failed():
    def spoil(hook):
        hook.model.rollout_buffer.returns[0, 0] = np.inf

    model = PPO("MlpPolicy", toy_envs(), **SMALL)
    history = History(model)
    model.learn(32, Hook(rollout_end=spoil))
    assert history["train/skipped_steps"].tolist() == [1, 1]


def test_the_ga_loses_no_observation_while_its_elite_does_not_play():
    settings = {"population_size": 4, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 0, "seed": 0}
    model, counts = DeepGA("MlpPolicy", measured(n_envs=1), **settings), []

    def count(hook):
        waiting = sum(each.count for each in model._lineage.new_statistics.values())
        counts.append((int(model.policy.obs_normalizer.count), round(waiting), model.num_timesteps))

    model.learn(400, Hook(rollout_end=count))
    used, waiting, timesteps = np.array(counts).T
    assert (np.diff(used) == 0).any()
    np.testing.assert_array_equal(used + waiting, timesteps)
