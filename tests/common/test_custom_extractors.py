"""Features extractors that users write for SB3."""

import copy

import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_extra import ACKTR, TRPO, PPOPenalty
from tests.helpers import toy_envs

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
