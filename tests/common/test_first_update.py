"""The one update whose policy is not the function that played, because the first statistics come before it."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.nn.utils import parameters_to_vector

from sb3_extra import ACER, NPG, PPO, TRPO, PPOPenalty
from tests.contract.normalization import BOX, HIGH, LOW, measured, statistics
from tests.helpers import Hook, buffer_observations, collect, torch_distribution, torch_kl, weights

#: Without ``ortho_init`` the actor's outputs are large enough for the first statistics to change them.
TINY = {"net_arch": [4], "ortho_init": False}
BOTH_PATHS = pytest.mark.parametrize("fast_path", [True, False])
BOTH_KINDS = pytest.mark.parametrize("action_space", [BOX, spaces.Discrete(3)])


def make(algorithm, action_space=BOX, **kwargs):
    env = measured(action_space=action_space)
    return algorithm("MlpPolicy", env, n_steps=16, seed=0, device="cpu", policy_kwargs=dict(TINY), **kwargs)


def collect_and_copy_the_player(model):
    copies = []
    collect(model, Hook(lambda _: copies or copies.append(copy.deepcopy(model.policy))))
    return copies[0]


def log_probs(policy, model):
    actions = th.as_tensor(model.rollout_buffer.actions).flatten(0, 1)
    if isinstance(model.action_space, spaces.Discrete):
        actions = actions.flatten()
    return policy.get_distribution(buffer_observations(model)).log_prob(actions)


def surrogate_and_kl(policy, player, model):
    """The ratio is to the ``player``. The KL is from the model's own policy, which has the first statistics."""
    states, advantages = buffer_observations(model), th.as_tensor(model.rollout_buffer.advantages).flatten()
    with th.no_grad():
        played, start = log_probs(player, model), torch_distribution(model.policy, states)
    ratio = (log_probs(policy, model) - played).exp()
    assert (ratio - 1).abs().max() > 0.05
    return (ratio * advantages).mean(), torch_kl(start, torch_distribution(policy, states))


@BOTH_PATHS
@BOTH_KINDS
def test_the_first_natural_gradient_is_the_dense_one(action_space, fast_path):
    settings = {"step_size": 0.1, "cg_max_steps": 100, "cg_damping": 0.05, "n_critic_updates": 0}
    model = make(NPG, action_space, normalize_advantage=False, fast_path=fast_path, **settings)
    player = collect_and_copy_the_player(model)
    policy = copy.deepcopy(model.policy)

    def gradient_of(scalar):
        parts = th.autograd.grad(scalar, list(policy.parameters()), create_graph=True, materialize_grads=True)
        return parameters_to_vector(parts)

    surrogate, kl = surrogate_and_kl(policy, player, model)
    fisher = th.stack([gradient_of(each) for each in gradient_of(kl)])
    expected = 0.1 * th.linalg.solve(fisher + 0.05 * th.eye(len(fisher)), gradient_of(surrogate)).detach().numpy()
    before = weights(model)
    model.train()
    np.testing.assert_allclose(weights(model) - before, expected, atol=1e-3 * np.abs(expected).max())


@BOTH_PATHS
@BOTH_KINDS
def test_ppo_penaltys_first_update_is_autograds(action_space, fast_path):
    settings = {"learning_rate": 0.03, "batch_size": 32, "n_epochs": 4, "vf_coef": 0.0, "max_grad_norm": np.inf}
    model = make(PPOPenalty, action_space, normalize_advantage=False, fast_path=fast_path, **settings)
    player = collect_and_copy_the_player(model)
    policy = copy.deepcopy(model.policy)
    optimizer = th.optim.Adam(policy.parameters(), 0.03, eps=1e-5)
    for _ in range(4):
        surrogate, kl = surrogate_and_kl(policy, player, model)
        optimizer.zero_grad()
        (model.beta * kl - surrogate).backward()
        optimizer.step()
    model.train()
    np.testing.assert_allclose(weights(model), parameters_to_vector(policy.parameters()).detach(), atol=1e-4)


def test_on_rollout_end_still_sees_the_policy_that_played():
    model, seen = make(PPOPenalty), []
    collect(model, Hook(rollout_end=lambda _: seen.append(log_probs(model.policy, model).detach())))
    np.testing.assert_allclose(seen[0], model.rollout_buffer.log_probs.ravel(), atol=1e-5)


@pytest.mark.parametrize("algorithm", [PPOPenalty, ACER])
def test_a_stopped_first_rollout_leaves_the_exception_to_the_next_one(algorithm, tmp_path):
    make(algorithm).learn(1, Hook(lambda hook: hook.n_calls < 5)).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", measured()).learn(1, reset_num_timesteps=False)
    observations = buffer_observations(model).cpu().double().numpy()
    np.testing.assert_allclose(1 / statistics(model)["scale"], observations.std(axis=0), rtol=1e-4)


def test_a_second_learn_makes_no_exception():
    model, seen = make(PPOPenalty, n_epochs=1).learn(1), []
    model.learn(1, Hook(lambda _: seen.append(statistics(model))))
    np.testing.assert_array_equal(statistics(model)["scale"], seen[-1]["scale"])


@BOTH_PATHS
@pytest.mark.parametrize("algorithm", [PPO, PPOPenalty, TRPO, NPG])
def test_with_gsde_the_first_update_has_actions_that_the_scaled_policy_drew(algorithm, fast_path):
    model = make(algorithm, use_sde=True, norm_obs=True, batch_size=32, fast_path=fast_path)
    collect(model)
    assert model.num_timesteps == 2 * model.n_steps * model.n_envs
    np.testing.assert_allclose(1 / statistics(model)["scale"], (HIGH - LOW) / 12**0.5, rtol=0.3)
    np.testing.assert_allclose(
        log_probs(model.policy, model).detach(), model.rollout_buffer.log_probs.ravel(), atol=1e-4
    )
    collect(model)
    assert model.num_timesteps == 3 * model.n_steps * model.n_envs


@pytest.mark.parametrize("algorithm", [TRPO, NPG])
def test_with_gsde_the_first_update_takes_a_step_on_small_observations(algorithm):
    env = measured(observation_space=spaces.Box(-0.01, 0.01, (3,)), action_space=spaces.Box(-1, 1, (17,)))
    model = algorithm("MlpPolicy", env, n_steps=32, use_sde=True, seed=0, device="cpu")
    before = model.policy.action_net.weight.detach().clone()
    assert not th.equal(model.learn(1).policy.action_net.weight, before)


def test_with_gsde_a_callback_can_stop_the_second_rollout():
    model = make(PPOPenalty, use_sde=True)
    before = weights(model)
    model.learn(1, Hook(lambda hook: hook.n_calls <= model.n_steps))
    np.testing.assert_array_equal(weights(model), before)


def test_with_gsde_only_the_first_learn_plays_an_extra_rollout_and_the_statistics_count_it():
    model = make(PPOPenalty, use_sde=True, n_epochs=1).learn(1)
    size = model.n_steps * model.n_envs
    assert statistics(model)["count"] == 2 * size
    assert model.learn(1).num_timesteps == size


def test_with_gsde_the_envs_are_reset_after_an_exception_in_the_second_rollout():
    def interrupt(hook):
        if hook.n_calls > model.n_steps:
            raise KeyboardInterrupt

    model = make(PPOPenalty, use_sde=True, n_epochs=1)
    with pytest.raises(KeyboardInterrupt):
        model.learn(1, Hook(interrupt))
    seen = model.env.envs[0].unwrapped.observations
    n_seen = len(seen)
    model.learn(1, reset_num_timesteps=False)
    np.testing.assert_array_equal(model.rollout_buffer.observations[0, 0], seen[n_seen])


def test_statistics_that_a_callback_freezes_after_the_first_rollout_are_in_use():
    model = make(PPOPenalty, n_epochs=1)
    model.learn(1, Hook(rollout_end=lambda _: setattr(model, "norm_obs", False)))
    seen = model.rollout_buffer.observations.reshape(-1, len(LOW))
    np.testing.assert_allclose(statistics(model)["scale"], 1 / seen.std(axis=0, dtype=np.float64), rtol=1e-3)


def test_with_gsde_going_back_to_the_first_statistics_costs_no_further_rollout():
    def go_back(_):
        states.append(copy.deepcopy(model.policy.state_dict()))
        model.policy.load_state_dict(states[0])

    model, states = make(PPOPenalty, use_sde=True, n_epochs=1), []
    model.learn(4 * model.n_steps * model.n_envs, Hook(rollout_end=go_back))
    assert (len(states), model._n_updates) == (4, 3)
