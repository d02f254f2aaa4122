"""Whole updates, against the paper's formulas written with torch's autograd."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.distributions import Categorical, Normal, kl_divergence

from sb3_extra import ACER
from sb3_extra.acer._updates import encode_actions
from sb3_extra.data.actions import ActionLayout
from sb3_extra.networks.fast.backend import FastBackend
from sb3_extra.networks.stock import StockBackend
from tests.helpers import History, MaskedEnv, SmallExtractor, ToyEnv, collect, toy_envs, weights

BOX = spaces.Box(np.float32([-1, 0]), np.float32([1, 4]))
SPACES = {
    "discrete": spaces.Discrete(3),
    "box": BOX,
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(2),
}
GAMMA, C, DELTA, Q_COEF, ENT_COEF = 0.9, 1.2, 0.03, 0.7, 0.05


def make(action_space, env_class=ToyEnv, **settings):
    settings = {"n_steps": 7, "learning_starts": 0, "buffer_size": 200, "seed": 0, **settings}
    return ACER("MlpPolicy", toy_envs(3, env_class, action_space=action_space), **settings)


def off_policy_model(action_space, **settings):
    """A model whose policy, average policy and behaviour all differ, and whose step is minus its gradient."""
    model = make(
        action_space,
        learning_rate=1.0,
        norm_reward=False,
        gamma=GAMMA,
        correction_term=C,
        delta=DELTA,
        q_coef=Q_COEF,
        ent_coef=ENT_COEF,
        max_grad_norm=np.inf,
        policy_kwargs={"optimizer_class": th.optim.SGD, "net_arch": [8], "features_extractor_class": SmallExtractor},
        **settings,
    )
    collect(model)
    model._n_updates = 1
    with th.no_grad():
        for parameter in (*model.policy.parameters(), *model.average_policy.parameters()):
            parameter += 0.15 * th.randn_like(parameter)
    batch = model._rollout.extra
    # A termination too, among the time limits.
    batch.terminated[2] = True
    batch.rewards[:] -= batch.rewards.mean()  # advantages of both signs
    return model, batch


def backward_recursion(batch, q, values, traces):
    size, finals = len(q), values[len(q) :].tolist()
    targets = th.zeros(size)
    for t in reversed(range(size)):
        if batch.terminated[t]:
            following = 0
        elif batch.cut[t]:
            following = finals.pop()
        else:
            following = values[t + 1] + traces[t + 1] * (targets[t + 1] - q[t + 1])
        targets[t] = float(batch.rewards[t]) + GAMMA * following
    return targets.detach()


def projected_loss(objective, kl, statistics, trust_region):
    g, k = (th.autograd.grad(each.sum(), statistics, retain_graph=True)[0] for each in (objective, kl))
    scale = (((k * g).sum(1) - DELTA) / (k * k).sum(1)).clamp(min=0) * trust_region
    assert not trust_region or 0 < (scale > 0).float().mean() < 1
    return -((g - scale[:, None] * k) * statistics).sum(1).mean()


def assert_steps_down(model, batch, loss):
    gradients = th.autograd.grad(loss, list(model.policy.parameters()), materialize_grads=True)
    before = weights(model)
    statistics = model._make_update(model._choose_backend())(batch)
    np.testing.assert_allclose(
        before - weights(model), th.cat([each.detach().ravel() for each in gradients]), atol=2e-5
    )
    return statistics


@pytest.mark.parametrize("trust_region", [True, False])
def test_the_discrete_update_and_its_statistics_are_the_papers(trust_region):
    model, batch = off_policy_model(spaces.Discrete(3), trust_region=trust_region)
    policy, size, states = model.policy, len(batch.rewards), th.as_tensor(batch.states().observations)
    taken = th.arange(size), th.as_tensor(batch.inputs.actions[:, 0])
    all_probs = policy.get_distribution(states).distribution.probs
    all_q = policy.value_net(policy.mlp_extractor.forward_critic(policy.extract_features(states)))
    all_values = (all_probs * all_q).sum(1).detach()
    probs, q, values = all_probs[:size], all_q[:size], all_values[:size]
    average = model.average_policy.get_distribution(states[:size]).distribution
    rho = probs.detach() / th.as_tensor(batch.behaviour).softmax(1)
    q_ret = backward_recursion(batch, q[taken], all_values, rho[taken].clamp(max=1))

    correction = (probs * (1 - C / rho).clamp(min=0) * (q - values[:, None])).detach()
    entropy = -(probs * probs.log()).sum(1)
    objective = rho[taken].clamp(max=C) * (q_ret - values) * probs[taken].log() + (correction * probs.log()).sum(1)
    kl = (average.probs * (average.logits - probs.log())).sum(1)
    critic_loss = 0.5 * ((q_ret - q[taken]) ** 2).mean()
    loss = projected_loss(objective + ENT_COEF * entropy, kl, probs, trust_region) + Q_COEF * critic_loss

    statistics = assert_steps_down(model, batch, loss)
    expected = {
        "importance_weight": rho[taken].mean(),
        "trace": rho[taken].clamp(max=1).mean(),
        "truncated_fraction": (rho[taken] > C).float().mean(),
        "kl_to_average": kl_divergence(average, Categorical(probs)).mean(),
        "entropy": entropy.mean(),
        "value_loss": critic_loss,
    }
    for name, value in expected.items():
        assert getattr(statistics, name) == pytest.approx(value.item(), rel=1e-3), name
    assert statistics.truncated_fraction > 0
    assert (statistics.projected_fraction > 0) == trust_region


@pytest.mark.parametrize(
    ("use_q_opc", "learn_std", "trust_region", "bound_coef"),
    [(True, False, True, 0), (False, True, True, 0), (True, True, False, 0), (False, False, False, 2)],
)
def test_the_continuous_update_is_the_papers(use_q_opc, learn_std, trust_region, bound_coef):
    settings = {"use_q_opc": use_q_opc, "learn_std": learn_std, "trust_region": trust_region, "n_sdn_samples": 3}
    model, batch = off_policy_model(BOX, bound_coef=bound_coef, **settings)
    if bound_coef:
        model.policy.action_net.bias.data[0] += 1.5  # so that fresh actions overshoot
    policy, size, states = model.policy, len(batch.rewards), th.as_tensor(batch.states().observations)
    mean = policy.get_distribution(states[:size]).distribution.loc
    statistics = th.cat((mean, policy.log_std.expand(size, 2)), 1) if learn_std else mean
    pi = Normal(statistics[:, :2], (statistics[:, 2:] if learn_std else policy.log_std.detach()).exp())
    mu = Normal(th.as_tensor(batch.behaviour[:, :2]), th.as_tensor(batch.behaviour[:, 2:]).exp())
    noise = copy.deepcopy(model._rng).standard_normal((4, size, 2), dtype=np.float32)
    *samples, fresh = (pi.loc + pi.scale * th.as_tensor(noise)).detach()
    taken, low, high = th.as_tensor(batch.inputs.actions), th.as_tensor(BOX.low), th.as_tensor(BOX.high)
    all_values = policy.predict_values(states)[:, 0]
    values = all_values[:size]

    def advantage(actions):
        scaled = 2 * (actions.clamp(low, high) - low) / (high - low) - 1
        return policy.advantage_net(th.cat((policy.extract_features(states[:size]), scaled), 1))[:, 0]

    def log_pi(actions):
        return pi.log_prob(actions).sum(1)

    q, fresh_q = (values + advantage(each) - sum(map(advantage, samples)) / 3 for each in (taken, fresh))
    rho, fresh_rho = ((log_pi(each) - mu.log_prob(each).sum(1)).exp().detach() for each in (taken, fresh))
    q_ret = backward_recursion(batch, q, all_values, rho.sqrt().clamp(max=1))
    returns = backward_recursion(batch, q, all_values, th.ones(size)) if use_q_opc else q_ret
    beyond = ((2 * (th.stack((taken, fresh)) - low) / (high - low) - 1).abs() - 1.5).clamp(min=0)
    excess = (1 + beyond**2).log().sum(2)
    penalty, fresh_penalty = bound_coef * (returns - values).std(correction=0) * (excess - excess.mean())
    objective = (
        rho.clamp(max=C) * (returns - values - penalty).detach() * log_pi(taken)
        + (1 - C / fresh_rho).clamp(min=0) * (fresh_q - values - fresh_penalty).detach() * log_pi(fresh)
        + ENT_COEF * pi.entropy().sum(1)
    )
    kl = kl_divergence(model.average_policy.get_distribution(states[:size]).distribution, pi).sum(1)
    value_target = (values + rho.clamp(max=1) * (q_ret - q)).detach()
    critic_loss = 0.5 * ((q_ret - q) ** 2 + (value_target - values) ** 2).mean()
    assert (fresh_rho > C).any()
    assert_steps_down(model, batch, projected_loss(objective, kl, statistics, trust_region) + Q_COEF * critic_loss)


def test_the_update_with_masked_parts_counts_every_dimension_and_moves_every_mean():
    space = spaces.Tuple([spaces.Discrete(3), BOX])
    model, batch = off_policy_model(space, env_class=MaskedEnv)
    states, masks, taken = (
        th.as_tensor(each) for each in (batch.inputs.observations, batch.inputs.masks, batch.inputs.actions)
    )
    pi, average = (each.get_distribution(states, masks).distribution for each in (model.policy, model.average_policy))
    logits, means, log_std = th.as_tensor(batch.behaviour).split([3, 2, 2], dim=1)
    mu = Categorical(logits=logits), Normal(means, log_std.exp())
    log_pi, log_mu = (
        choice.log_prob(taken[:, 0]) + amounts.log_prob(taken[:, 1:]).sum(1) for choice, amounts in (pi, mu)
    )
    kl = kl_divergence(average[0], pi[0]) + kl_divergence(average[1], pi[1]).sum(1)
    before = model.policy.action_net.bias.detach().clone()

    statistics = model._make_update(model._choose_backend())(batch)
    assert statistics.trace == pytest.approx(((log_pi - log_mu) / 3).exp().clamp(max=1).mean().item(), rel=1e-3)
    assert statistics.kl_to_average == pytest.approx(kl.mean().item(), rel=1e-3)
    assert not masks.all() and (model.policy.action_net.bias != before).all()


@pytest.mark.parametrize(("name", "learn_std"), [*((name, False) for name in SPACES), ("box", True)])
def test_the_fast_path_learns_what_torch_does(name, learn_std):
    fast, slow = (
        make(SPACES[name], learn_std=learn_std, delta=0.1, fast_path=flag).learn(63) for flag in (True, False)
    )
    assert (type(fast._backend), type(slow._backend)) == (FastBackend, StockBackend)
    np.testing.assert_allclose(weights(fast), weights(slow), atol=1e-4)
    np.testing.assert_allclose(*(each.average_policy.parameters_to_vector() for each in (fast, slow)), atol=1e-5)
    np.testing.assert_allclose(fast.rollout_buffer.values, slow.rollout_buffer.values, atol=1e-3)


@pytest.mark.parametrize("name", SPACES)
def test_ent_coef_raises_the_entropy_with_the_trust_region_on(name):
    def entropy(ent_coef):
        model = make(SPACES[name], ent_coef=ent_coef, learn_std=True, trust_region=True, learning_rate=0.003)
        history = History(model)
        model.learn(210)
        return history["train/entropy"][-1]

    assert entropy(20.0) > entropy(0.0) + 0.02


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_average_follows_each_step(fast_path):
    model = make(BOX, replay_ratio=0, alpha=0.75, learning_rate=0.01, fast_path=fast_path)
    expected = weights(model)
    for _ in range(3):
        expected = 0.75 * expected + 0.25 * weights(model.learn(1))
    np.testing.assert_allclose(model.average_policy.parameters_to_vector(), expected, atol=1e-6)


@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.AdamW])
@pytest.mark.parametrize("learn_std", [True, False])
def test_sigma_moves_only_if_it_is_learned(learn_std, optimizer):
    model = make(BOX, learn_std=learn_std, policy_kwargs={"optimizer_class": optimizer, "log_std_init": -1.0})
    assert (model.learn(42).policy.log_std == -1).tolist() == [not learn_std] * 2


def test_actions_are_encoded_as_the_env_gets_them():
    box = ActionLayout(spaces.Box(np.float32([0, 5]), np.float32([4, 5])))
    assert encode_actions(box, np.float32([[-9, 1], [3, 5], [9, 9]])).tolist() == [[-1, 0], [0.5, 0], [1, 0]]
    choices = ActionLayout(spaces.MultiDiscrete([2, 3]))
    assert encode_actions(choices, np.array([[[1, 2]]])).tolist() == [[[0, 1, 0, 0, 1]]]
