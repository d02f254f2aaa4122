"""Fisher products, conjugate gradient, and the steps of TRPO and NPG, against dense linear algebra and sb3-contrib."""

import copy

import numpy as np
import pytest
import sb3_contrib
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import NPG, TRPO
from sb3_extra.trpo._solvers import backtrack, conjugate_gradient
from tests.helpers import (
    IMAGE,
    History,
    Hook,
    KLMeter,
    SmallExtractor,
    buffer_observations,
    collect,
    collect_twice,
    torch_distribution,
    torch_kl,
    toy_envs,
    weights,
)

BOX = spaces.Box(-1, 1, (3,), np.float32)
TINY = {"net_arch": [4], "ortho_init": False}


def make(algorithm=TRPO, action_space=BOX, **kwargs):
    settings = {"n_steps": 32, "seed": 0, "n_critic_updates": 0, "policy_kwargs": dict(TINY), **kwargs}
    return algorithm("MlpPolicy", toy_envs(action_space=action_space), **settings)


def dense_gradient_and_fisher(model):
    """By autograd, with the Fisher matrix as the Hessian of the KL. The critic's entries are zero."""
    policy, data = model.policy, next(copy.deepcopy(model.rollout_buffer).get())
    if model.use_sde:
        policy.action_dist.learn_features = True

    def gradient_of(scalar):
        parts = th.autograd.grad(scalar, list(policy.parameters()), create_graph=True, materialize_grads=True)
        return th.cat([part.flatten() for part in parts])

    actions = data.actions.flatten() if isinstance(model.action_space, spaces.Discrete) else data.actions
    _, log_probs, entropy = policy.evaluate_actions(data.observations, actions)
    advantages = (data.advantages - data.advantages.mean()) / data.advantages.std()
    gradient = gradient_of((log_probs * advantages).mean() + model.ent_coef * entropy.mean())
    with th.no_grad():
        old = torch_distribution(policy, data.observations)
    slope = gradient_of(torch_kl(old, torch_distribution(policy, data.observations)))
    fisher = th.stack([gradient_of(each) for each in slope])
    if model.use_sde:
        policy.action_dist.learn_features = False
    return gradient.detach().double().cpu().numpy(), fisher.detach().double().cpu().numpy()


def step_of(model):
    before = weights(model)
    model.train()
    return weights(model) - before


@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(1, 8))
def test_conjugate_gradient_solves_and_reports_its_curvature(seed, size, steps):
    rng = np.random.default_rng(seed)
    root, target = rng.normal(size=(size, size)), rng.normal(size=size)
    matrix = root @ root.T + np.eye(size)
    np.testing.assert_allclose(
        conjugate_gradient(matrix.dot, target, size)[0], np.linalg.solve(matrix, target), atol=1e-5
    )
    solution, curvature = conjugate_gradient(matrix.dot, target, steps)
    assert curvature == pytest.approx(solution @ matrix @ solution)


@pytest.mark.parametrize("factor", [0.0, -1.0, np.nan])
def test_conjugate_gradient_does_not_follow_bad_curvature(factor):
    solution, curvature = conjugate_gradient(lambda vector: factor * vector, np.ones(3), 5)
    assert (solution.tolist(), curvature) == ([0, 0, 0], 0)


def test_backtracking_takes_the_first_acceptable_fraction():
    assert backtrack(lambda fraction: fraction < 0.3, 0.5, 3) == 0.25
    assert backtrack(lambda fraction: fraction < 0.3, 0.5, 2) == 0


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(
    ("action_space", "use_sde"),
    [
        (BOX, False),
        (BOX, True),
        (spaces.Discrete(3), False),
        (spaces.MultiDiscrete([2, 3]), False),
        (spaces.MultiBinary(2), False),
    ],
)
def test_a_fixed_npg_step_is_a_direct_solve_with_the_dense_fisher(action_space, use_sde, fast_path):
    settings = {"step_size": 0.1, "cg_max_steps": 100, "cg_damping": 0.05, "ent_coef": 0.3, "n_steps": 300}
    model = make(NPG, action_space, use_sde=use_sde, fast_path=fast_path, **settings)  # 600 rows: two unequal chunks
    collect_twice(model)
    gradient, fisher = dense_gradient_and_fisher(model)
    expected = 0.1 * np.linalg.solve(fisher + 0.05 * np.eye(len(fisher)), gradient)
    np.testing.assert_allclose(step_of(model), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("algorithm", [NPG, TRPO])
def test_the_full_step_has_the_target_as_its_estimated_kl(algorithm):
    model = make(algorithm, target_kl=lambda progress: 0.003 * progress)
    model._current_progress_remaining = 0.5
    collect(model)
    _, fisher = dense_gradient_and_fisher(model)
    step = step_of(model)
    assert 0.5 * (step @ fisher @ step + 0.1 * step @ step) == pytest.approx(0.0015, rel=1e-3)


def test_subsampling_touches_the_fisher_matrix_only():
    def step(**kwargs):
        model = make(NPG, step_size=1.0, **kwargs)
        collect(model)
        return step_of(model)

    assert not np.allclose(step(sub_sampling_factor=8), step(), rtol=0.1)
    # One iteration of conjugate gradient points along the gradient, whatever the Fisher matrix is.
    some, whole = step(sub_sampling_factor=8, cg_max_steps=1), step(cg_max_steps=1)
    np.testing.assert_allclose(some / np.linalg.norm(some), whole / np.linalg.norm(whole), atol=1e-5)


@pytest.mark.parametrize(("action_space", "dimensions"), [(BOX, 3), (spaces.Discrete(3), 1)])
def test_with_converted_settings_the_step_is_sb3_contribs(action_space, dimensions):
    shared = {"action_space": action_space, "cg_max_steps": 200, "policy_kwargs": {}, "n_steps": 64}
    theirs = make(
        sb3_contrib.TRPO, target_kl=0.01, cg_damping=0.1, **{**shared, "n_critic_updates": 1}, learning_rate=0
    )
    ours = make(target_kl=0.01 * dimensions, cg_damping=0.1 * dimensions, **shared)
    collect(theirs)
    ours.rollout_buffer = copy.deepcopy(theirs.rollout_buffer)
    History(ours)
    a, b = step_of(ours), step_of(theirs)
    assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 0.9999
    assert np.linalg.norm(a) == pytest.approx(np.linalg.norm(b), rel=0.01)


@pytest.mark.parametrize(
    ("policy", "env", "kwargs"),
    [
        ("MlpPolicy", lambda: VecNormalize(make_vec_env("Humanoid-v5", 2)), {}),
        ("MlpPolicy", lambda: make_vec_env("Humanoid-v5", 2), {"sub_sampling_factor": 4}),
        ("CnnPolicy", lambda: toy_envs(observation_space=IMAGE, action_space=BOX), {"cg_max_steps": 5, "n_steps": 16}),
        ("MlpPolicy", lambda: toy_envs(action_space=BOX), {"use_sde": True, "cg_damping": 1e-3}),
    ],
    ids=["humanoid", "humanoid-subsampled", "cnn", "gsde"],
)
def test_no_step_exceeds_the_target_kl(policy, env, kwargs):
    model, meter = TRPO(policy, env(), **{"n_steps": 64, "seed": 0, "n_critic_updates": 2, **kwargs}), KLMeter()
    history = History(model)
    model.learn(5 * 2 * model.n_steps, meter)
    assert 0.004 < max(meter.kls) <= 0.01
    no_update = [0.0] if model.use_sde else []  # the rollout that only gathers statistics
    np.testing.assert_allclose([*no_update, *history["train/kl"]], meter.kls, atol=1e-5)


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(
    ("kwargs", "advantage", "logged"),
    [
        ({"target_kl": 1e5, "line_search_max_iter": 1}, None, {"is_line_search_success": 0, "bad_curvature": 0}),
        ({}, 0.0, {"zero_gradient": 1, "bad_curvature": 0}),
        ({"normalize_advantage": False}, 1e30, {"zero_gradient": 0, "bad_curvature": 1}),
        ({"algorithm": NPG, "step_size": 1e30}, None, {}),
    ],
    ids=["line-search", "zero-gradient", "curvature", "npg-overflow"],
)
def test_a_failed_step_leaves_the_actor_exactly_and_is_logged(kwargs, advantage, logged, fast_path):
    model = make(fast_path=fast_path, **kwargs)
    history = History(model)
    collect(model)
    if advantage is not None:
        model.rollout_buffer.advantages[:] = advantage
    assert not step_of(model).any()
    for name, value in {**logged, "step_fraction": 0, "kl": 0}.items():
        assert history[f"train/{name}"] == [value]


@pytest.mark.parametrize("critic_update", ["adam", "trust_region"])
def test_fitting_the_critic_never_moves_a_policy_that_shares_its_layers(critic_update):
    policy_kwargs = {
        "features_extractor_class": SmallExtractor,
        "features_extractor_kwargs": {"batch_norm": True},
        "optimizer_kwargs": {"weight_decay": 0.1},
    }
    model = make(n_critic_updates=3, critic_update=critic_update, policy_kwargs=policy_kwargs)
    before = copy.deepcopy(model.policy.state_dict())
    model.learn(128, Hook(rollout_end=lambda hook: hook.model.rollout_buffer.advantages.fill(0)))
    changed = {name for name, value in model.policy.state_dict().items() if not th.equal(value, before[name])}
    assert changed == {name for name in before if "value_net" in name}


def test_the_actor_is_found_from_the_graph_and_not_by_name():
    class Misnamed(SmallExtractor):
        def __init__(self, space):
            super().__init__(space)
            self.value_scale = th.nn.Parameter(th.ones(6))

        def forward(self, observations):
            return self.value_scale * super().forward(observations)

    model = make(policy_kwargs={"features_extractor_class": Misnamed}).learn(64)
    assert (model.policy.features_extractor.value_scale != 1).all()


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("epsilon", [0.01, 100.0])
def test_the_trust_region_critic_steps_towards_least_squares(epsilon, fast_path):
    settings = {"critic_update": "trust_region", "critic_epsilon": epsilon, "n_critic_updates": 1, "cg_damping": 1e-4}
    model = make(policy_kwargs={"net_arch": []}, fast_path=fast_path, **settings)
    collect_twice(model)
    buffer, observations = model.rollout_buffer, buffer_observations(model)
    error = (buffer.returns - buffer.values).ravel()
    design = np.c_[observations.cpu(), np.ones(64)]
    best = design @ np.linalg.lstsq(design, error)[0]
    expected = best * min(1, np.sqrt(2 * epsilon * np.mean(error**2) / np.mean(best**2)))
    model.train()
    change = model.policy.predict_values(observations).detach().cpu().numpy().ravel() - buffer.values.ravel()
    np.testing.assert_allclose(change, expected, rtol=2e-3, atol=1e-3)
