"""Policies and extractors that users write for SB3."""

import copy

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_extra import ACKTR, TRPO, PPOPenalty
from tests.helpers import toy_envs, weights

pytestmark = pytest.mark.parametrize("algorithm", [PPOPenalty, TRPO, ACKTR])


def make(algorithm, policy="MlpPolicy", **kwargs):
    small = {PPOPenalty: {"n_epochs": 2}, TRPO: {"cg_max_steps": 2, "n_critic_updates": 1}, ACKTR: {}}[algorithm]
    return algorithm(policy, toy_envs(), n_steps=16, seed=0, **small, **kwargs)


class Routed(BaseFeaturesExtractor):
    """Cannot take a zero observation, and uses each of its layers on some observations only."""

    def __init__(self, space):
        super().__init__(space, 4)
        self.experts = th.nn.ModuleList([th.nn.Linear(3, 4), th.nn.Linear(3, 4)])

    def forward(self, observations):
        directions = observations / observations.norm(dim=1, keepdim=True)
        features = directions.new_zeros(len(directions), 4)
        for expert, rows in zip(self.experts, (directions[:, 0] > 0.8, directions[:, 0] <= 0.8), strict=True):
            if rows.any():
                features[rows] = expert(directions[rows])
        return features


class Attending(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 12)
        self.embedding = th.nn.Linear(1, 4)
        self.encoder = th.nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, observations):
        return self.encoder(self.embedding(observations[..., None])).flatten(1)


@pytest.mark.parametrize("extractor", [Routed, Attending])
def test_every_layer_of_an_unusual_extractor_is_trained(algorithm, extractor):
    model = make(algorithm, policy_kwargs={"features_extractor_class": extractor})
    before = copy.deepcopy(model.policy.features_extractor.state_dict())
    after = model.learn(64).policy.features_extractor.state_dict()
    assert [name for name in before if "weight" in name and th.equal(before[name], after[name])] == []


def test_a_policy_may_make_its_own_distribution_objects(algorithm):
    class Fresh(ActorCriticPolicy):
        def _get_action_dist_from_latent(self, latent):
            return CategoricalDistribution(3).proba_distribution(self.action_net(latent))

    plain = make(algorithm, fast_path=False).learn(64)
    np.testing.assert_allclose(weights(make(algorithm, Fresh).learn(64)), weights(plain), atol=1e-5)


def test_a_policy_whose_methods_disagree_is_refused_before_any_update(algorithm):
    class Half(ActorCriticPolicy):
        def evaluate_actions(self, observations, actions):
            values, _, _ = super().evaluate_actions(observations, actions)
            logits = self.action_dist.distribution.logits + th.tensor([0, -1e8, 0], device=values.device)
            masked = self.action_dist.proba_distribution(logits)
            return values, masked.log_prob(actions), masked.entropy()

    model = make(algorithm, Half)
    before = weights(model)
    with pytest.raises(ValueError, match=r"Half\.get_distribution and evaluate_actions"):
        model.learn(1)
    np.testing.assert_array_equal(weights(model), before)
