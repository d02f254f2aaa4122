"""Actions with parts, beyond what the contract holds every algorithm to."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra import ACER, PPO, TRPO, DeepGA, evaluate_policy
from sb3_extra.acer._updates import encode_actions
from sb3_extra.common import policies
from sb3_extra.data.actions import ActionLayout
from tests.helpers import PARTS, REORDERED_PARTS, History, KLMeter, MaskedEnv, ToyEnv, toy_envs, weights

STATES = np.random.default_rng(0).uniform(-1, 1, (6, 3)).astype(np.float32)


class OwnForward(policies.MlpPolicy):
    def forward(self, obs, deterministic=False):
        return super().forward(obs, deterministic)


@pytest.mark.parametrize(("policy", "fast_path"), [("MlpPolicy", True), ("MlpPolicy", False), (OwnForward, False)])
def test_trpo_bounds_the_true_joint_kl(policy, fast_path):
    model = TRPO(policy, toy_envs(action_space=PARTS), n_steps=32, target_kl=0.03, fast_path=fast_path, seed=0)
    meter, history = KLMeter(), History(model)
    model.learn(320, meter)
    assert 0.01 < min(meter.kls) <= max(meter.kls) <= 0.03 * 1.001
    np.testing.assert_allclose(history["train/kl"], meter.kls, rtol=1e-3)


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_fast_path_predicts_what_the_policy_does(deterministic):
    model, actions = PPO("MlpPolicy", toy_envs(action_space=PARTS), device="cpu"), []
    for player in (model, model.policy):
        th.manual_seed(0)
        batch = player.predict(STATES, deterministic=deterministic)[0]
        actions.append([spaces.flatten(PARTS, each) for each in batch])
    np.testing.assert_allclose(*actions, atol=1e-5)


def test_acers_critic_gets_choices_one_hot_and_its_amounts_start_in_the_middle_of_their_range():
    encoded = encode_actions(ActionLayout(PARTS), np.float32([[2, 1, 0, 1, 3, 2.25, 9, 0]]))
    np.testing.assert_allclose(encoded, [[0, 0, 1, 0, 1, 1, 0, 0, 1, 0, 0, 0, 1, -0.5, 1, 0]])
    model = ACER("MlpPolicy", toy_envs(action_space=PARTS), n_steps=4, learning_starts=0, learning_rate=0.01, seed=0)
    np.testing.assert_allclose(model.predict(np.zeros(3), deterministic=True)[0]["arm"][0], 2.5)
    np.testing.assert_allclose(model.learn(32).policy.log_std.detach().exp().cpu(), [0.15, 0.15, 0.03], rtol=1e-5)


def test_the_ga_starts_from_an_actor_with_parts():
    source = TRPO("MlpPolicy", toy_envs(action_space=PARTS), n_steps=16, seed=0).learn(64)
    model = DeepGA.from_policy(source.policy, toy_envs(action_space=PARTS))
    actions = (
        [spaces.flatten(PARTS, each) for each in it.predict(STATES, deterministic=True)[0]] for it in (model, source)
    )
    np.testing.assert_allclose(*actions, atol=1e-5)


def test_a_vector_env_is_given_a_batch_for_each_part():
    model = PPO("MlpPolicy", SyncVectorEnv([lambda: ToyEnv(action_space=PARTS)] * 2), n_steps=32, n_epochs=1)
    before = weights(model)
    assert not np.array_equal(weights(model.learn(1)), before)


def test_gsde_needs_parts_that_are_all_boxes():
    boxes = spaces.Dict(left=spaces.Box(2, 3, (2,)), right=spaces.Box(-1, 0, ()))
    settings = {"n_steps": 32, "use_sde": True, "policy_kwargs": {"squash_output": True}}
    model = PPO("MlpPolicy", toy_envs(action_space=boxes), **settings).learn(1)
    assert boxes.contains(model.predict(STATES[0])[0]) and boxes.contains(model.policy.predict(STATES[0])[0])
    with pytest.raises(ValueError, match="gSDE needs Box actions"):
        PPO("MlpPolicy", toy_envs(action_space=PARTS), **settings)


def test_a_policy_that_derives_only_from_sb3s_is_refused_by_name():
    with pytest.raises(ValueError, match="policy=Theirs is not allowed with Dict actions"):
        PPO(type("Theirs", (ActorCriticPolicy,), {}), toy_envs(action_space=PARTS))


def test_no_actor_or_mask_meets_the_same_parts_in_another_order():
    model, other = PPO("MlpPolicy", MaskedEnv(action_space=PARTS)), partial(MaskedEnv, action_space=REORDERED_PARTS)
    with pytest.raises(ValueError, match="its parts in another order"):
        evaluate_policy(model, other())
    with pytest.raises(ValueError, match="its parts in another order"):
        DeepGA.from_policy(model.policy, other())


def test_weights_for_the_same_parts_in_another_order_are_refused(tmp_path):
    PPO("MlpPolicy", toy_envs(action_space=PARTS)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="Order the action's parts alike"):
        PPO("MlpPolicy", toy_envs(action_space=REORDERED_PARTS)).set_parameters(tmp_path / "model")
