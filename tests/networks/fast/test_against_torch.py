"""On random architectures, the fast path computes what autograd and torch's Adam do."""

from collections import OrderedDict
from functools import partial

import numpy as np
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import stack
from sb3_extra.networks.fast import activations
from sb3_extra.networks.fast.backend import FastBackend
from sb3_extra.networks.stock import StockBackend

layers = st.lists(st.integers(1, 12), max_size=3)
MIXED = spaces.Dict(OrderedDict(z=spaces.Box(-2, 2, (2, 2)), a=spaces.Discrete(3), m=spaces.MultiDiscrete([2, 4])))
OBSERVATIONS = [spaces.Box(-2, 2, (1,)), spaces.Box(-9, 9, (2, 3), np.float64), spaces.MultiBinary(3), *MIXED.values()]
BOXES = [spaces.Box(-1, 1, (1,)), spaces.Box(-1, 3, (3,))]
ACTIVATIONS = [*activations.ACTIVATIONS, partial(th.nn.ELU, 0.3, inplace=True), partial(th.nn.LeakyReLU, -1.5)]
SHARED = {
    "observation_space": st.sampled_from([MIXED, *OBSERVATIONS]),
    "net_arch": st.fixed_dictionaries({"pi": layers, "vf": layers}),
    "activation_fn": st.sampled_from(ACTIVATIONS),
    "share_features_extractor": st.booleans(),
    "optimizer_kwargs": st.sampled_from([{"eps": 1e-5}, {"eps": 1e-3, "betas": (0.5, 0.9)}]),
}
architectures = st.fixed_dictionaries(
    {**SHARED, "action_space": st.sampled_from([*BOXES, spaces.Discrete(3), spaces.MultiDiscrete([2, 3])])}
) | st.fixed_dictionaries(
    {
        **SHARED,
        **dict.fromkeys(["full_std", "use_expln", "squash_output", "learn_features"], st.booleans()),
        "action_space": st.sampled_from(BOXES),
        "use_sde": st.just(True),
    }
)
seeds = st.integers(0, 10**6)


def build(architecture, seed, rows):
    policies, space, architecture = [], architecture["observation_space"], dict(architecture)
    learn_features = architecture.pop("learn_features", False)
    for _ in range(2):
        th.manual_seed(seed)
        kind = MultiInputActorCriticPolicy if space is MIXED else ActorCriticPolicy
        policies.append(policy := kind(lr_schedule=lambda _: 0.01, ortho_init=False, **architecture).cpu())
        policy.action_dist.learn_features = learn_features
        getattr(policy, "log_std", th.zeros(1)).data.uniform_(-1, 1)
    assert FastBackend.obstacle(policies[0]) is None
    space.seed(seed)
    observations, slow = Inputs(stack([space.sample() for _ in range(rows)])), StockBackend(policies[1])
    slow.prepare(observations)
    return FastBackend(policies[0]), slow, policies, observations


def centre(array, action_space):
    """Logits matter only up to a constant, which torch subtracts and the fast path does not."""
    if isinstance(action_space, spaces.Box):
        return array
    parts = np.split(array, [2] if isinstance(action_space, spaces.MultiDiscrete) else [], axis=1)
    return np.hstack([part - part.mean(axis=1, keepdims=True) for part in parts])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


@settings(max_examples=150)
@given(architectures, seeds, st.integers(1, 9))
def test_outputs_and_jacobian_products(architecture, seed, rows):
    fast, slow, policies, observations = build(architecture, seed, rows)
    rng = np.random.default_rng(seed)
    for ours, theirs, space in (
        (fast.actor, slow.actor, architecture["action_space"]),
        (fast.critic, slow.critic, spaces.Box(0, 1)),
    ):
        # torch lists the log standard deviations first, and the fast path last.
        shift = policies[0].log_std.numel() if ours is fast.actor and isinstance(space, spaces.Box) else 0
        np.testing.assert_array_equal(np.roll(ours.get_vector(), shift), theirs.get_vector())
        actual, expected = ours.linearize(observations), theirs.linearize(observations)
        cotangent = centre(rng.normal(size=actual.outputs.shape), space)
        tangent = rng.normal(size=len(ours.get_vector())).astype(np.float32)
        close(centre(ours(observations), space), centre(expected.outputs, space))
        close(np.roll(actual.vjp(cotangent), shift), expected.vjp(cotangent))
        close(centre(actual.jvp(tangent), space), centre(expected.jvp(th.tensor(np.roll(tangent, shift))), space))


@given(architectures, seeds, st.sampled_from([0.1, np.inf]), st.lists(st.booleans(), min_size=2, max_size=5))
def test_optimiser_steps_and_state(architecture, seed, max_norm, critic_only):
    fast, slow, policies, observations = build(architecture, seed, 7)
    for step, only_critic in enumerate(critic_only):  # mixing the two leaves the parameters at unequal step counts
        assert fast.refresh(policies[0])
        for backend in (fast, slow):
            rng = np.random.default_rng([seed, step])
            run = backend.run(observations)
            parameters, values = run.actor, run.critic
            by_values = rng.normal(size=values.shape)
            if only_critic:
                assert backend.critic.step(backend.critic.linearize(observations).vjp(by_values))
            else:
                by_parameters = centre(rng.normal(size=parameters.shape), architecture["action_space"])
                assert run.step(by_parameters, by_values, max_norm)
    for ours, theirs in zip(*(policy.parameters() for policy in policies), strict=True):
        np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=2e-4)
        state, expected = policies[0].optimizer.state[ours], policies[1].optimizer.state[theirs]
        assert state.keys() == expected.keys()
        for name in state:
            np.testing.assert_allclose(state[name], expected[name], rtol=1e-2, atol=2e-4)


@settings(max_examples=60)
@given(architectures, seeds, st.integers(1, 3), st.integers(1, 3))
def test_actions(architecture, seed, rows, n_envs):
    fast, slow, _, observations = build(architecture, seed, rows)
    decisions, use_sde = [], architecture.get("use_sde", False)
    for backend in (fast, slow):
        rng = np.random.default_rng(seed)
        if use_sde:
            backend.explore(rng, n_envs)
        decisions.append(backend.act(observations, backend.family.noise(rng, rows), use_sde))
    close(decisions[0].actions, decisions[1].actions)
