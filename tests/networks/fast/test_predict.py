"""``predict`` on the fast path gives what SB3's gives, and notices every change to the policy."""

import copy

import cloudpickle
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_extra import ACER, ACKTR, PPO, TRPO, DeepGA
from sb3_extra.data.observations import stack
from sb3_extra.data.spaces import SpaceAdapter
from tests.contract.inputs import ACTION_SPACES
from tests.helpers import VECTOR, ToyEnv

ALGORITHMS = [PPO, ACER, ACKTR, TRPO, DeepGA]
OBSERVATIONS = [
    VECTOR,
    spaces.Box(-1, 1, (2, 2), np.float64),
    spaces.Discrete(3, start=2),
    spaces.MultiDiscrete([2, 3], start=[1, -1]),
    spaces.MultiBinary((2, 2)),
    spaces.Dict(b=VECTOR, a=spaces.Discrete(2, start=1)),
]
BOX = spaces.Box(-50, 50, (2,), np.float32)


@settings(max_examples=120)
@given(
    st.sampled_from(ALGORITHMS),
    st.sampled_from(OBSERVATIONS),
    st.sampled_from(list(ACTION_SPACES.values())),
    st.sampled_from([None, 1, 5]),
    st.sampled_from([None, False, True]),
    st.booleans(),
    st.integers(0, 99),
)
def test_it_is_sb3s_for_the_same_seed(algorithm, space, action_space, rows, squashed, deterministic, seed):
    arguments = {"policy_kwargs": {"net_arch": [4]}, "seed": seed, "device": "cpu"}
    if squashed is not None and algorithm is PPO and isinstance(action_space, spaces.Box):
        arguments |= {"use_sde": True, "policy_kwargs": {"net_arch": [4], "squash_output": squashed}}
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    model = algorithm(policy, ToyEnv(space, action_space), **arguments)
    model.policy.load_from_vector(np.random.default_rng(seed).normal(0, 0.5, len(model.policy.parameters_to_vector())))
    space.seed(seed)
    observation = space.sample() if rows is None else stack([space.sample() for _ in range(rows)])
    th.manual_seed(seed)
    expected, _ = model.policy.predict(observation, deterministic=deterministic)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(th.nn.functional, "linear", None)
        th.manual_seed(seed)
        actual, state = model.predict(observation, deterministic=deterministic)
    assert (type(actual), state) == (type(expected), None)
    if isinstance(action_space, spaces.Dict | spaces.Tuple):
        actual, expected = map(SpaceAdapter(space, action_space).flat_rows, (actual, expected))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_one_part_of_a_dict_makes_it_a_batch_as_in_sb3():
    model = PPO("MultiInputPolicy", ToyEnv(OBSERVATIONS[-1], BOX), device="cpu")
    observation = {"a": 1, "b": np.ones((1, 3), np.float32)}
    assert model.predict(observation)[0].shape == model.policy.predict(observation)[0].shape == (1, 2)


def last_layer(policy):
    return policy.action_net[-1] if isinstance(policy.action_net, th.nn.Sequential) else policy.action_net


def hidden_layers(policy):
    return policy.mlp_extractor.policy_net if hasattr(policy, "mlp_extractor") else policy.action_net


CHANGES = {
    "in place": lambda model: last_layer(model.policy).bias.data.add_(1),
    "new data": lambda model: setattr(last_layer(model.policy).bias, "data", th.ones(2)),
    "new parameter": lambda model: setattr(last_layer(model.policy), "bias", th.nn.Parameter(th.ones(2))),
    "new layer": lambda model: hidden_layers(model.policy).__setitem__(1, th.nn.Sigmoid()),
    "hook": lambda model: last_layer(model.policy).register_forward_hook(lambda _, inputs, outputs: outputs + 1),
    "method": lambda model: setattr(model.policy, "_predict", lambda *_, **__: th.ones(1, 2)),
    "layer's method": lambda model: setattr(last_layer(model.policy), "forward", lambda _: th.ones(1, 2)),
    "new policy": lambda model: setattr(model, "policy", type(model)("MlpPolicy", model.env, seed=1).policy),
    "learning": lambda model: model.learn(60),
}


@pytest.mark.parametrize("algorithm", [PPO, DeepGA])
@pytest.mark.parametrize("change", CHANGES)
def test_it_follows_a_change_to_the_policy(algorithm, change):
    small = {"n_steps": 64} if algorithm is PPO else {"population_size": 4, "n_parents": 1, "n_elite_episodes": 0}
    model = algorithm("MlpPolicy", ToyEnv(action_space=BOX), seed=0, device="cpu", **small)
    observation = np.ones(3, np.float32)
    before, _ = model.predict(observation, deterministic=True)
    CHANGES[change](model)
    after, _ = model.predict(observation, deterministic=True)
    assert np.abs(after - before).max() > 1e-4
    np.testing.assert_allclose(after, model.policy.predict(observation, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: cloudpickle.loads(cloudpickle.dumps(model))])
def test_a_copy_predicts_with_its_own_weights(duplicate):
    model, observation = PPO("MlpPolicy", ToyEnv(action_space=BOX), device="cpu"), np.ones(3, np.float32)
    before, _ = model.predict(observation, deterministic=True)
    twin = duplicate(model)
    twin.policy.action_net.bias.data += 1
    np.testing.assert_allclose(twin.predict(observation, deterministic=True)[0], before + 1, atol=1e-6)
    np.testing.assert_array_equal(model.predict(observation, deterministic=True)[0], before)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ((np.zeros(3), {}), "passed a tuple"),
        (np.zeros(4), "Unexpected observation shape"),
        (np.full(3, np.nan), "invalid values"),
    ],
)
def test_bad_input_gets_sb3s_error(observation, message):
    with pytest.raises(ValueError, match=message):
        PPO("MlpPolicy", ToyEnv(), device="cpu").predict(observation)
