"""What the core hands to a user's policy, loss and env."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor

from sb3_extra import ACER, PPO, PPOPenalty, VineTRPO
from tests.common import policies
from tests.helpers import History, Hook, KLMeter, SmallExtractor, collect, toy_envs, weights

ONE_STEP = {PPO: {"n_epochs": 1, "batch_size": 16}, ACER: {"replay_ratio": 0}}


def with_extra_loss(algorithm, extra_loss, env):
    own = type("Own", (algorithm,), {"extra_loss": lambda self, batch: extra_loss(batch)})
    return own("MlpPolicy", env, n_steps=8, seed=0, device="cpu", **ONE_STEP[algorithm])


def make(policy, env=None, algorithm=PPO, **kwargs):
    settings = {"n_steps": 8, "batch_size": 16, "n_epochs": 3, "seed": 0, "device": "cpu", **kwargs}
    return algorithm(policy, env or toy_envs(), **settings)


def test_ppos_extra_loss_is_given_the_buffers_rows():
    batches = []
    buffer = with_extra_loss(PPO, batches.append, toy_envs()).learn(1).rollout_buffer
    given = vars(batches[0])
    rows, order = buffer.values.ravel().argsort(), given["old_values"].argsort()
    for name, tensor in given.items():
        stored = getattr(buffer, {"old_values": "values", "old_log_prob": "log_probs"}.get(name, name))
        np.testing.assert_array_equal(tensor[order].reshape(16, -1), stored.reshape(16, -1)[rows], err_msg=name)


@pytest.mark.parametrize("terminates", [True, False])
def test_acers_extra_loss_is_given_the_envs_rewards_and_terminations(terminates):
    batches, rewards = [], []
    model = with_extra_loss(ACER, batches.append, toy_envs(terminates=terminates))
    model.norm_reward = False
    model.learn(1, Hook(lambda hook: rewards.append(hook.locals["rewards"].copy())))
    np.testing.assert_array_equal(batches[0].rewards, np.transpose(rewards).ravel())
    assert batches[0].dones.nonzero().ravel().tolist() == ([4, 12] if terminates else [])


@pytest.mark.parametrize("algorithm", ONE_STEP)
def test_an_extra_loss_may_write_into_its_batch(algorithm):
    def scribble(batch):
        for tensor in vars(batch).values():
            tensor.zero_()

    quiet, scribbling = (with_extra_loss(algorithm, each, toy_envs()).learn(32) for each in (lambda _: None, scribble))
    np.testing.assert_array_equal(weights(scribbling), weights(quiet))


@pytest.mark.parametrize("policy", ["MlpPolicy", policies.Shielded])
@pytest.mark.parametrize("algorithm", [PPO, PPOPenalty])
def test_batch_norm_learns_from_each_minibatch_and_from_nothing_else(algorithm, policy):
    policy_kwargs = {"features_extractor_class": SmallExtractor, "features_extractor_kwargs": {"batch_norm": True}}
    model = make(policy, algorithm=algorithm, policy_kwargs=policy_kwargs).learn(32)
    assert model.policy.features_extractor.net[2].num_batches_tracked == 2 * 3


def test_each_update_has_dropout_masks_of_its_own():
    draws = []

    class Drawing(ActorCriticPolicy):
        def evaluate_actions(self, obs, actions):
            if self.training:
                draws.append(th.rand(1).item())
            return super().evaluate_actions(obs, actions)

    make(Drawing).learn(32)
    assert len(set(draws)) == len(draws) == 2 * 3


def test_a_policy_of_the_users_own_gets_new_gsde_noise_for_each_env_at_each_draw():
    matrices = []
    model = make(policies.OwnCritic, toy_envs(action_space=spaces.Box(-1, 1, (2,))), use_sde=True, sde_sample_freq=4)
    model.learn(1, Hook(lambda _: matrices.append(model.policy.action_dist.exploration_matrices.detach().clone())))
    assert len(matrices[0]) == model.n_envs
    assert [th.equal(each, matrices[0]) for each in matrices] == [True] * 4 + [False] * 4


def test_the_forward_of_a_users_mlp_extractor_chooses_the_actions():
    class Body(MlpExtractor):
        def forward(self, features):
            return super().forward(-100 * features)

    model = make("MlpPolicy")
    model.policy.mlp_extractor.__class__ = Body
    collect(model)
    buffer = model.rollout_buffer
    with th.no_grad():
        observations, actions = th.tensor(buffer.observations).flatten(0, 1), th.tensor(buffer.actions).ravel()
        values, log_probs, _ = model.policy.evaluate_actions(observations, actions)
    np.testing.assert_allclose(buffer.values.ravel(), values.ravel(), atol=1e-5)
    np.testing.assert_allclose(buffer.log_probs.ravel(), log_probs, atol=1e-5)


def test_the_locals_values_are_those_of_a_users_forward():
    values = []
    model = make(policies.OwnCritic).learn(1, Hook(lambda hook: values.append(hook.locals["values"].ravel())))
    np.testing.assert_array_equal(th.stack(values), model.rollout_buffer.values)


def test_a_bootstrap_is_given_the_envs_own_observations():
    seen = []

    class Watching(ActorCriticPolicy):
        def predict_values(self, obs):
            seen.append(obs.numpy().copy())
            return super().predict_values(obs)

    model = make(Watching, toy_envs(1), batch_size=8)
    collect(model)
    observations = model.env.envs[0].unwrapped.observations
    np.testing.assert_array_equal(np.concatenate(seen), [observations[5], observations[-1]])


@pytest.mark.parametrize("policy", ["MlpPolicy", policies.OwnCritic])
def test_squashed_actions_reach_the_env_scaled_to_its_bounds(policy):
    env = toy_envs(action_space=spaces.Box(2, 10, (2,)))
    model = make(policy, env, use_sde=True, policy_kwargs={"squash_output": True, "log_std_init": -2}).learn(1)
    np.testing.assert_allclose(env.envs[0].unwrapped.actions, 6 + 4 * model.rollout_buffer.actions[:, 0], atol=1e-5)


def test_vine_bounds_the_kl_on_the_rollouts_states_alone():
    settings = {"n_steps": 16, "n_branch_states": 2, "n_branches": 40, "branch_length": 1, "n_critic_updates": 0}
    model = VineTRPO("MlpPolicy", toy_envs(action_space=spaces.Box(-1, 1, (2,))), seed=0, device="cpu", **settings)
    history, meter = History(model), KLMeter()
    model.learn(1, meter)
    assert meter.kls[0] > 1e-3
    assert history["train/kl"] == pytest.approx(meter.kls, rel=1e-3)


def test_after_a_callbacks_stop_learning_goes_on_from_the_envs_present_state():
    model = make("MlpPolicy").learn(16, Hook(lambda hook: hook.n_calls < 5))
    present = [env.unwrapped.observations[-1] for env in model.env.envs]
    buffer = model.learn(1, reset_num_timesteps=False).rollout_buffer
    np.testing.assert_array_equal(buffer.observations[0], present)
    assert buffer.episode_starts[0].all()
