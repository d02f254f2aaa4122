"""A policy that is not a stock one acts and learns as it does in SB3, or is refused by the method's name."""

import copy

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from torch.distributions import Beta, Normal, kl_divergence

from sb3_extra import ACER, ACKTR, NPG, TRPO, PPOPenalty, VineTRPO, acer
from sb3_extra.networks import reported
from tests.common import policies
from tests.common.policies import with_distribution
from tests.helpers import History, Hook, buffer_observations, collect, toy_envs, weights

BOX = spaces.Box(-1, 1, (2,), np.float32)
NATURAL = {"cg_max_steps": 3, "n_critic_updates": 1}
SMALL = {
    PPOPenalty: {"n_epochs": 2},
    TRPO: NATURAL,
    NPG: NATURAL,
    VineTRPO: {**NATURAL, "n_branch_states": 4, "branch_length": 3},
    ACKTR: {},
    ACER: {"learning_starts": 0},
}
ON_POLICY = [PPOPenalty, TRPO, NPG, VineTRPO, ACKTR]
POLICIES = {
    "shielded": (policies.Shielded, None),
    "own critic": (policies.OwnCritic, None),
    "tempered": (policies.Tempered, None),
    "inline": (policies.Inline, None),
    "beta": (with_distribution(policies.BetaDistribution), BOX),
    "laplace": (with_distribution(policies.LaplaceDistribution), BOX),
    "sigmoid": (with_distribution(policies.SigmoidDistribution), BOX),
    "scaled": (with_distribution(policies.ScaledDistribution), BOX),
    "squashed": (with_distribution(SquashedDiagGaussianDistribution), BOX),
}


def make(algorithm, policy, action_space=None, **kwargs):
    settings = {"n_steps": 16, "seed": 0, "device": "cpu", **SMALL[algorithm], **kwargs}
    return algorithm(policy, toy_envs(action_space=action_space), **settings)


def buffer_actions(model):
    actions = th.tensor(model.rollout_buffer.actions).flatten(0, 1)
    return actions.flatten() if isinstance(model.action_space, spaces.Discrete) else actions


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_only_what_forward_chooses_reaches_the_env(algorithm):
    model = make(algorithm, policies.Shielded).learn(64)
    assert set(np.ravel(model.env.envs[0].unwrapped.actions)) == {0, 1}


def shield(_module, _inputs, outputs):
    return outputs[0] * 0, *outputs[1:]


@pytest.mark.parametrize("how", ["hook", "attribute"])
def test_a_forward_that_is_changed_on_the_object_is_followed(how):
    model = make(PPOPenalty, "MlpPolicy").learn(1)
    if how == "hook":
        model.policy.register_forward_hook(shield)
    else:
        model.policy.forward = lambda obs, forward=model.policy.forward: shield(None, None, forward(obs))
    assert not model.learn(1).rollout_buffer.actions.any()


@pytest.mark.parametrize("algorithm", [PPOPenalty, TRPO, ACKTR])
def test_values_come_from_forward_and_bootstraps_from_predict_values(algorithm):
    model = make(algorithm, policies.OwnCritic, gamma=0.5, norm_obs=False, norm_reward=False)
    collect(model)
    critic, buffer, monitor = copy.deepcopy(model.policy.critic), model.rollout_buffer, model.env.envs[0]
    with th.no_grad():
        np.testing.assert_allclose(buffer.values.ravel(), critic(buffer_observations(model)).ravel(), atol=1e-6)
        future = critic(th.tensor(monitor.unwrapped.observations[5])).item() + 1
    assert buffer.rewards[:5, 0].sum() == pytest.approx(monitor.get_episode_rewards()[0] + 0.5 * future, abs=1e-5)
    model.train()
    assert not th.equal(model.policy.critic.weight, critic.weight)


@pytest.mark.parametrize("name", POLICIES)
def test_an_update_is_that_of_sb3s_ppo(name):
    policy, space = POLICIES[name]
    shared = {"n_steps": 16, "batch_size": 32, "n_epochs": 4, "ent_coef": 0.3, "clip_range": 0.05}
    like_ppo = {"initial_beta": 0, "adaptive_beta": False, "norm_obs": False}
    ours = make(PPOPenalty, policy, space, learning_rate=0.003, **like_ppo, **shared)
    theirs = sb3.PPO(policy, toy_envs(action_space=space), 0.003, seed=0, device="cpu", **shared)
    collect(ours)
    theirs.rollout_buffer, before = copy.deepcopy(ours.rollout_buffer), weights(ours)
    History(theirs)
    ours.train(), theirs.train()
    assert np.abs(weights(ours) - before).max() > 0.005
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-4)


def true_distribution(name, policy, observations):
    if name == "inline":
        return policy.own(observations)
    outer = policy.get_distribution(observations)
    return Normal(outer.distribution.loc * outer.scale, outer.scale) if name == "scaled" else outer.distribution


@pytest.mark.parametrize("name", POLICIES)
def test_trpo_measures_the_policys_own_kl_and_fills_its_trust_region(name):
    is_estimated = name in ("inline", "laplace", "scaled")
    model = make(TRPO, *POLICIES[name], n_steps=512 if is_estimated else 16, cg_damping=0.01, target_kl=0.005)
    history = History(model)
    collect(model)
    observations = buffer_observations(model)
    with th.no_grad():
        old = true_distribution(name, model.policy, observations)
    model.train()
    kl = kl_divergence(old, true_distribution(name, model.policy, observations)).sum().item() / len(observations)
    assert history["train/kl"][0] == pytest.approx(kl, rel=0.25 if is_estimated else 1e-3)
    assert 0.002 < history["train/kl"][0] <= 0.005


@pytest.mark.parametrize("name", ["tempered", "inline", "beta", "sigmoid"])
def test_the_penalty_is_the_gradient_of_the_policys_own_kl(name):
    sgd = {"optimizer_class": th.optim.SGD}
    settings = {"batch_size": 32, "initial_beta": 3, "vf_coef": 0, "max_grad_norm": np.inf, "policy_kwargs": sgd}
    model = make(PPOPenalty, *POLICIES[name], learning_rate=0.02, normalize_advantage=False, **settings)
    collect(model)
    policy, observations, actions = copy.deepcopy(model.policy), buffer_observations(model), buffer_actions(model)
    advantages, before = (
        th.tensor(each.ravel()) for each in (model.rollout_buffer.advantages, model.rollout_buffer.log_probs)
    )
    with th.no_grad():
        old = true_distribution(name, policy, observations)
    for _ in range(2):
        ratio = (policy.evaluate_actions(observations, actions)[1] - before).exp()
        kl = (
            ratio - 1 - ratio.log()
            if name == "inline"
            else kl_divergence(old, true_distribution(name, policy, observations))
        )
        policy.optimizer.zero_grad()
        ((3 * kl.sum() - ratio @ advantages) / 32).backward()
        policy.optimizer.step()
    model.train()
    np.testing.assert_allclose(weights(model), policy.parameters_to_vector(), atol=1e-5)


def test_the_beta_geometry_is_torchs():
    old, new, tangent = np.random.default_rng(0).uniform(0.5, 4, (3, 1, 4))

    def kl(shapes, origin):
        return kl_divergence(Beta(*th.tensor(origin).chunk(2, dim=1)), Beta(*shapes.chunk(2, dim=1))).sum()

    gradient = th.autograd.functional.jacobian(lambda shapes: kl(shapes, old), th.tensor(new))
    hessian = th.autograd.functional.hessian(lambda shapes: kl(shapes, new), th.tensor(new)).reshape(4, 4)
    assert reported.Beta(new).kl_from(reported.Beta(old))[0] == pytest.approx(kl(th.tensor(new), old).item())
    np.testing.assert_allclose(reported.Beta(new).kl_gradient(reported.Beta(old)), gradient, rtol=1e-6)
    np.testing.assert_allclose(reported.Beta(new).fisher_product(tangent), tangent @ hessian.numpy(), rtol=1e-6)


@pytest.mark.parametrize("algorithm", ON_POLICY)
@pytest.mark.parametrize("use_sde", [False, True])
def test_one_seed_gives_one_result_whatever_else_draws_from_torch(algorithm, use_sde):
    settings = {"use_sde": True} if use_sde and algorithm is not ACKTR else {}
    quiet = make(algorithm, policies.Dropping, BOX, **settings)
    before = th.get_rng_state()
    quiet.learn(40)
    assert th.equal(before, th.get_rng_state())
    assert len(np.unique(quiet.rollout_buffer.actions)) == quiet.rollout_buffer.actions.size
    disturbed = make(algorithm, policies.Dropping, BOX, **settings).learn(40, Hook(lambda _: th.rand(1)))
    np.testing.assert_array_equal(weights(disturbed), weights(quiet))


@pytest.mark.parametrize("method", ["forward", "evaluate_actions", "get_distribution", "predict_values"])
def test_acer_refuses_a_method_that_it_would_bypass_before_any_step(method):
    own = type("Own", (acer.MlpPolicy,), {method: lambda self, *args: getattr(acer.MlpPolicy, method)(self, *args)})
    model = make(ACER, own)
    with pytest.raises(ValueError, match=rf"Own\.{method} cannot be honoured"):
        model.learn(1)
    assert model.num_timesteps == 0


@pytest.mark.parametrize(
    ("kind", "name"),
    [(policies.SigmoidDistribution, r"SigmoidDistribution\.sample"), (policies.BetaDistribution, "BetaDistribution")],
)
def test_acer_refuses_a_distribution_of_the_users_own(kind, name):
    model = make(ACER, "MlpPolicy", BOX)
    model.policy.action_dist = kind(2)
    with pytest.raises(ValueError, match=name):
        model.learn(1)
    assert model.num_timesteps == 0


def test_acer_follows_a_policys_own_features_and_logits():
    class Own(acer.MlpPolicy):
        def extract_features(self, obs):
            return super().extract_features(-100 * obs)

        def _get_action_dist_from_latent(self, latent):
            return self.action_dist.proba_distribution(100 * self.action_net(latent))

    model = make(ACER, Own)
    collect(model)
    with th.no_grad():
        values, log_probs, _ = model.policy.evaluate_actions(buffer_observations(model), buffer_actions(model))
    np.testing.assert_allclose(model.rollout_buffer.log_probs.ravel(), log_probs, atol=1e-5)
    np.testing.assert_allclose(model.rollout_buffer.values.ravel(), values.ravel(), atol=1e-5)
    assert not np.array_equal(weights(model), weights(model.learn(1)))
