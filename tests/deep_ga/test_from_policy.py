"""Going on from another algorithm's actor."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra import ACER, TRPO, DeepGA, PPOPenalty
from tests.deep_ga.helpers import DriftEnv, drift_envs, generations, play, queued_episodes, reloaded
from tests.helpers import VECTOR, SmallExtractor, toy_envs, weights

BOX = spaces.Box(np.float32([-0.3, 0.1]), np.float32([0.5, 3]))
SMALL = {"population_size": 6, "n_elite_episodes": 1, "seed": 0, "device": "cpu"}
BUFFER = {"buffer_size": 40}


def shaken(model):
    """Its policy, with weights large enough for actions that differ and meet their bounds."""
    model.policy.load_from_vector(np.random.default_rng(0).normal(0, 0.5, len(weights(model))).astype(np.float32))
    return model.policy


@pytest.mark.parametrize(
    ("algorithm", "action_space", "arguments", "policy_kwargs"),
    [
        (PPOPenalty, BOX, {}, {"net_arch": {"pi": [5], "vf": [3]}, "activation_fn": th.nn.ReLU}),
        (PPOPenalty, spaces.Discrete(4, start=2), {}, {"net_arch": []}),
        (TRPO, spaces.MultiDiscrete([2, 3]), {}, {"net_arch": [8]}),
        (TRPO, spaces.MultiBinary(3), {}, {}),
        (ACER, BOX, BUFFER, {"features_extractor_class": SmallExtractor, "share_features_extractor": False}),
        (sb3.PPO, BOX, {"use_sde": True}, {"squash_output": True}),
        (sb3.SAC, BOX, BUFFER, {}),
        (sb3.TD3, BOX, BUFFER, {}),
        (sb3.DQN, spaces.Discrete(3), BUFFER, {}),
        (DeepGA, BOX, {}, {}),
    ],
)
def test_the_copy_acts_as_the_original_also_after_a_reload(algorithm, action_space, arguments, policy_kwargs):
    env, policy_kwargs = toy_envs(action_space=action_space), {"net_arch": [5, 4], **policy_kwargs}
    teacher = algorithm("MlpPolicy", env, policy_kwargs=policy_kwargs, device="cpu", seed=0, **arguments)
    model = DeepGA.from_policy(shaken(teacher), env, **SMALL)
    states = np.random.default_rng(0).normal(0, 3, (200, *VECTOR.shape)).astype(np.float32)
    expected, before = teacher.predict(states, deterministic=True)[0], weights(teacher)
    assert len(np.unique(expected, axis=0)) > 1
    for each in (model, reloaded(model, env)):
        np.testing.assert_allclose(each.predict(states)[0], expected, atol=1e-5)
    model.learn(10**6, generations(1))
    np.testing.assert_array_equal(weights(teacher), before)


def test_images_and_dicts():
    space = spaces.Dict(image=spaces.Box(0, 255, (1, 36, 36), np.uint8), choice=spaces.Discrete(3, start=1))
    env = toy_envs(observation_space=space, action_space=BOX)
    teacher = PPOPenalty("MultiInputPolicy", env, policy_kwargs={"features_extractor_kwargs": {"cnn_output_dim": 4}})
    model, observations = DeepGA.from_policy(teacher.policy, env), env.reset()
    np.testing.assert_allclose(model.predict(observations)[0], teacher.predict(observations, deterministic=True)[0])


@pytest.mark.parametrize("options", [{}, {"recombination": True}, {"fast_path": False}])
def test_breeding_starts_from_the_actor_which_defends_its_place(options):
    teacher = PPOPenalty("MlpPolicy", DriftEnv(), policy_kwargs={"net_arch": [4]}, device="cpu")
    model = DeepGA.from_policy(shaken(teacher), drift_envs(), mutation_std=1e-3, **SMALL, **options)
    first = reloaded(model, None)
    model.learn(10**6, generations(3))
    assert 0 < np.abs(np.stack(list(model._lineage.decoder.known.values())) - weights(first)).max() < 0.02
    defence = queued_episodes(model.env)[6]
    assert play(first, defence["seed"]) == pytest.approx(defence["return"], rel=1e-6)


def test_what_the_teacher_had_frozen_is_not_mutated():
    teacher = PPOPenalty("MlpPolicy", DriftEnv(), policy_kwargs={"net_arch": [4]}, device="cpu")
    teacher.policy.mlp_extractor.requires_grad_(False)
    model = DeepGA.from_policy(teacher.policy, drift_envs(), **SMALL)
    before = weights(model)
    parents = np.stack(list(model.learn(10**6, generations(1))._lineage.decoder.known.values()))
    assert (parents != before).any(axis=0).tolist() == [False] * (2 * 4 + 4) + [True] * (4 * 2 + 2)


class Shielded(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return super()._predict(observation, deterministic).clamp(max=99)


class Shifted(DiagGaussianDistribution):
    def mode(self):
        return super().mode() + 0.2


def test_what_cannot_be_copied_is_refused_by_name():
    env = toy_envs(action_space=BOX)
    stock, shifted, normed = (sb3.PPO("MlpPolicy", env, device="cpu") for _ in "abc")
    shifted.policy.action_dist = Shifted(2)
    normed.policy.mlp_extractor.policy_net.append(th.nn.LayerNorm(64))
    for policy, other, kwargs, message in [
        (stock, env, {}, "such as model.policy, not a PPO"),
        (sb3.PPO(Shielded, env, device="cpu").policy, env, {}, "would lose Shielded._predict"),
        (shifted.policy, env, {}, "actions are not those of its layers"),
        (normed.policy, env, {}, "not Linear, Tanh, Linear, Tanh, LayerNorm"),
        (stock.policy, DriftEnv(), {}, "the policy's observation_space is"),
        (stock.policy, env, {"policy_kwargs": {"net_arch": []}}, "takes no policy_kwargs"),
    ]:
        with pytest.raises(ValueError, match=message):
            DeepGA.from_policy(policy, other, **kwargs)
