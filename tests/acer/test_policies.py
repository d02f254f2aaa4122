import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra import ACER
from sb3_extra.acer import MlpPolicy
from tests.helpers import IMAGE, VECTOR, SmallExtractor, toy_envs, weights

BOX = spaces.Box(-1, 1, (2,), np.float32)
SMALL = {"n_steps": 4, "learning_starts": 0, "buffer_size": 50, "n_replay_segments": 2, "seed": 0, "device": "cpu"}


def test_sb3s_methods_give_the_expected_q_as_the_value():
    policy = ACER("MlpPolicy", toy_envs(), **SMALL).policy
    with th.no_grad():
        policy.action_net.weight.zero_(), policy.action_net.bias.copy_(th.tensor([0.7, 0.2, 0.1]).log())
        policy.value_net.weight.zero_(), policy.value_net.bias.copy_(th.tensor([1, -1, 0.5]))
        states = th.rand(4, 3)
        for values in (
            policy.predict_values(states),
            policy(states)[1],
            policy.evaluate_actions(states, th.zeros(4))[0],
        ):
            np.testing.assert_allclose(values, np.full((4, 1), 0.55), rtol=1e-6)


@pytest.mark.parametrize(
    ("policy", "space", "policy_kwargs"),
    [
        ("CnnPolicy", IMAGE, {"share_features_extractor": False}),
        ("MultiInputPolicy", spaces.Dict(image=IMAGE, vector=VECTOR), {"advantage_arch": [5]}),
    ],
)
def test_every_layer_of_the_dueling_network_learns_and_saves(policy, space, policy_kwargs, tmp_path):
    env = toy_envs(observation_space=space, action_space=BOX)
    model = ACER(policy, env, learn_std=True, replay_ratio=1, policy_kwargs=policy_kwargs, **SMALL)
    before = {name: each.clone() for name, each in model.policy.named_parameters()}
    model.learn(16)
    # A constant added to A cancels in Q.
    constant = f"advantage_net.{len(model.policy.advantage_net) - 1}.bias"
    assert {name for name, each in model.policy.named_parameters() if th.equal(each, before[name])} <= {constant}
    model.policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(type(model.policy).load(tmp_path / "policy").parameters_to_vector(), weights(model))


def test_the_first_actions_fit_their_range():
    env = toy_envs(action_space=spaces.Box(np.float32([-1, 100, 3]), np.float32([1, 140, 3])))
    normal = ACER("MlpPolicy", env, **SMALL).policy.get_distribution(th.zeros(1, 3)).distribution
    np.testing.assert_allclose(normal.loc.detach(), [[0, 120, 3]])
    np.testing.assert_allclose(normal.scale.detach(), [[0.3, 6, 0.3]], rtol=1e-6)
    assert not ACER("MlpPolicy", env, policy_kwargs={"log_std_init": 0.0}, **SMALL).policy.log_std.any()


def test_a_subclass_runs_on_torch_and_may_mask_actions(capsys):
    class Masked(MlpPolicy):
        def _get_action_dist_from_latent(self, latent_pi):
            return self.action_dist.proba_distribution(self.action_net(latent_pi) + th.tensor([0, 0, -th.inf]))

    model = ACER(Masked, toy_envs(), verbose=1, **SMALL).learn(32)
    assert "Using torch: the policy has its own Masked._get_action_dist_from_latent" in capsys.readouterr().out
    assert model.logger.name_to_value["train/skipped_fraction"] == 0
    assert {int(action) for action in model.env.envs[0].unwrapped.actions} == {0, 1}


def test_the_average_policy_gets_batch_norms_statistics():
    policy_kwargs = {"features_extractor_class": SmallExtractor, "features_extractor_kwargs": {"batch_norm": True}}
    model = ACER("MlpPolicy", toy_envs(), policy_kwargs=policy_kwargs, **SMALL).learn(16)
    own, average = (each.features_extractor.net[2].running_mean for each in (model.policy, model.average_policy))
    assert own.any()
    assert th.equal(own, average)


def test_the_trust_region_is_centred_on_weights_that_the_user_puts_in():
    source = ACER("MlpPolicy", toy_envs(), **{**SMALL, "seed": 1})
    new, used = (ACER("MlpPolicy", toy_envs(), learning_rate=0.0, **SMALL) for _ in "ab")
    new.policy.load_state_dict(source.policy.state_dict())
    used.learn(8).set_parameters({"policy": source.policy.state_dict()}, exact_match=False)
    for model in (new, used):
        np.testing.assert_array_equal(model.learn(8).average_policy.parameters_to_vector(), weights(source))


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"ActorCriticPolicy.*critic for Q"):
        ACER(ActorCriticPolicy, toy_envs())
    with pytest.raises(ValueError, match=r"advantage_arch=\[\]"):
        ACER("MlpPolicy", toy_envs(action_space=BOX), policy_kwargs={"advantage_arch": []})
    ACER("MlpPolicy", toy_envs(action_space=BOX)).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"use_sde=True .* fresh noise"):
        ACER.load(tmp_path / "model", use_sde=True)
