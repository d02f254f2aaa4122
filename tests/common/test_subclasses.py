"""What subclasses and callbacks that were written for SB3 do."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra import ACER, PPO, TRPO, VineTRPO
from tests.common.policies import Tempered
from tests.helpers import History, Hook, SmallExtractor, buffer_observations, collect, toy_envs, weights

SMALL = {"n_steps": 8, "batch_size": 8, "seed": 0}


class Own(ActorCriticPolicy):
    pass


@pytest.mark.parametrize("algorithm", [PPO, VineTRPO])
def test_a_loop_of_the_users_own_shows_callbacks_the_same_locals(algorithm):
    class Looping(algorithm):
        def learn(self, total_timesteps, callback):
            total_timesteps, callback = self._setup_learn(total_timesteps, callback)
            callback.on_training_start(locals(), globals())
            self.collect_rollouts(self.env, callback, self.rollout_buffer, self.n_steps)

    def seen(cls):
        rows = []

        def note(hook):
            rows.append([hook.locals[name] for name in ("obs_tensor", "values", "log_probs")])

        cls("MlpPolicy", toy_envs(), **SMALL).learn(1, [Hook(note, note)])
        return rows

    th.testing.assert_close(seen(Looping), seen(algorithm))


def test_a_callback_changes_earlier_rewards_and_ends_episodes_as_in_sb3():
    def edit(hook):
        buffer = hook.model.rollout_buffer
        if buffer.pos:
            buffer.rewards[buffer.pos - 1] += 100
        hook.locals["dones"][0] = hook.n_calls == 3

    ours, theirs = (
        algorithm("MlpPolicy", toy_envs(length=99), **SMALL).learn(1, Hook(edit)).rollout_buffer
        for algorithm in (PPO, sb3.PPO)
    )
    np.testing.assert_array_equal(ours.rewards > 99, theirs.rewards > 99)
    np.testing.assert_array_equal(ours.episode_starts, theirs.episode_starts)
    assert (ours.rewards > 99).sum() == 14 and ours.episode_starts[3, 0]


@pytest.mark.parametrize("aliases", [{"Own": Own}, {**PPO.policy_aliases, "MlpPolicy": Own}])
def test_a_subclasss_policy_aliases_are_its_own(aliases, tmp_path):
    cls, name = type("Aliased", (PPO,), {"policy_aliases": aliases}), next(iter(aliases))
    cls(name, toy_envs(), **SMALL).save(tmp_path / "model")
    assert type(cls.load(tmp_path / "model").policy) is type(sb3.PPO.load(tmp_path / "model").policy) is Own
    assert type(cls(ActorCriticPolicy, toy_envs(), **SMALL).policy) is ActorCriticPolicy


def test_batch_norm_sees_each_minibatch_once_whatever_the_distribution():
    policy_kwargs = {"features_extractor_class": SmallExtractor, "features_extractor_kwargs": {"batch_norm": True}}
    model = PPO(Tempered, toy_envs(), n_epochs=3, policy_kwargs=policy_kwargs, **SMALL).learn(1)
    assert model.policy.features_extractor.net[2].num_batches_tracked == 3 * 2


def test_acer_averages_a_head_that_a_subclass_adds(tmp_path):
    class WithHead(ACER):
        def _setup_model(self):
            super()._setup_model()
            self.policy.head = th.nn.Linear(3, 1)
            self.policy.optimizer.add_param_group({"params": self.policy.head.parameters()})

        def extra_loss(self, batch):
            return self.policy.head(batch.observations).square().mean()

    model = WithHead("MlpPolicy", toy_envs(), n_steps=8, seed=0)
    before = model.policy.head.weight.detach().clone()
    model.learn(32).save(tmp_path / "model")
    assert not th.equal(model.policy.head.weight, before)
    th.testing.assert_close(WithHead.load(tmp_path / "model").get_parameters(), model.get_parameters())


def test_a_policys_own_scaling_of_actions_is_refused():
    class Scaling(ActorCriticPolicy):
        def unscale_action(self, scaled_action):
            return scaled_action / 2

    env = toy_envs(action_space=spaces.Box(-1, 1, (2,)))
    with pytest.raises(ValueError, match=r"Scaling\.unscale_action cannot be honoured"):
        PPO(Scaling, env, use_sde=True, policy_kwargs={"squash_output": True}, **SMALL).learn(1)


class RarelySharp(ActorCriticPolicy):
    """In a few states it is much sharper than ``get_distribution`` says."""

    def distribution(self, observations):
        logits = self.get_distribution(observations).distribution.logits
        return th.distributions.Categorical(logits=logits * th.where(observations[:, :1] > 0.95, 20.0, 1.0))

    def forward(self, observations, deterministic=False):
        actions = self.distribution(observations).sample()
        return actions, *self.evaluate_actions(observations, actions)[:2]

    def evaluate_actions(self, observations, actions):
        distribution = self.distribution(observations)
        return self.predict_values(observations), distribution.log_prob(actions), distribution.entropy()


@pytest.mark.parametrize("seed", range(4))
def test_trpos_kl_is_that_of_evaluate_actions_also_in_rare_states(seed):
    model = TRPO(RarelySharp, toy_envs(seed=seed), n_steps=400, n_critic_updates=0, seed=seed)
    History(model), collect(model)
    observations, before = buffer_observations(model), weights(model)
    old = model.policy.distribution(observations)
    model.train()
    assert not np.array_equal(weights(model), before)
    assert th.distributions.kl_divergence(old, model.policy.distribution(observations)).mean() < 2 * model.target_kl
