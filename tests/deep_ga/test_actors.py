"""Each env acts as the policy's own ``predict`` would with that env's weights."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import stack
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.deep_ga import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_extra.deep_ga._actors import NumpyActors, TorchActors, fast_path_obstacle, make_actors
from sb3_extra.deep_ga._parameters import read_weights, write_weights
from tests.helpers import VECTOR, SmallExtractor

BOX = spaces.Box(np.float32([-1, 2]), np.float32([0.5, 3]))
IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)
ACTION_SPACES = [BOX, spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 5, 3]), spaces.MultiBinary(3)]


def check(actors, policy, n_envs=5):
    rng, before = np.random.default_rng(0), read_weights(policy)
    rows = rng.normal(0, 0.2, (n_envs, len(before))).astype(np.float32)
    policy.observation_space.seed(0)
    observations = [policy.observation_space.sample() for _ in rows]
    for env_index, row in enumerate(rows):
        actors.load(env_index, row)
    adapter = SpaceAdapter(policy.observation_space, policy.action_space)
    actions = adapter.actions(actors.act(Inputs(adapter.observations(stack(observations))))[0], squashed=True)
    np.testing.assert_array_equal(read_weights(policy), before)
    assert len(np.unique(actions, axis=0)) > 1
    for row, observation, action in zip(rows, observations, actions, strict=True):
        write_weights(policy, row)
        np.testing.assert_allclose(action, policy.predict(observation)[0], atol=1e-4)


@pytest.mark.parametrize("kind", [NumpyActors, TorchActors])
@pytest.mark.parametrize("action_space", ACTION_SPACES, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize(
    ("observation_space", "net_arch", "activation"),
    [(VECTOR, [5, 4], th.nn.Tanh), (VECTOR, [], th.nn.Tanh), (spaces.Discrete(4, start=1), {"pi": [6]}, th.nn.ReLU)],
)
def test_mlps(kind, action_space, observation_space, net_arch, activation):
    policy = MlpPolicy(observation_space, action_space, net_arch, activation)
    assert fast_path_obstacle(policy, True) is None
    check(kind(policy, 5), policy)


@pytest.mark.parametrize(
    ("policy_class", "space"), [(CnnPolicy, IMAGE), (MultiInputPolicy, spaces.Dict(a=IMAGE, b=VECTOR))]
)
def test_images_and_dicts_run_in_one_torch_pass(policy_class, space):
    policy, passes = policy_class(space, BOX), []
    actors = make_actors(policy, 5, True)
    check(actors, policy)
    policy.register_forward_hook(lambda *_: passes.append(1))
    actors.act(Inputs(stack([space.sample()] * 5)))
    assert len(passes) == 1


class BranchingExtractor(SmallExtractor):
    def forward(self, observations):
        return self.net(observations if observations.sum().item() > 0 else -observations)


def test_a_module_with_no_batched_form_runs_env_by_env():
    policy = MlpPolicy(
        VECTOR, BOX, features_extractor_class=BranchingExtractor, features_extractor_kwargs={"batch_norm": True}
    )
    check(make_actors(policy, 5, True), policy)


def test_what_numpy_would_get_wrong_runs_in_torch():
    class Negated(MlpPolicy):
        def forward(self, obs):
            return -super().forward(obs)

    hooked = MlpPolicy(VECTOR, BOX)
    hooked.action_net.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)
    for policy in (Negated(VECTOR, BOX), hooked, MlpPolicy(VECTOR, BOX, activation_fn=th.nn.ELU)):
        check(make_actors(policy, 5, True), policy)
