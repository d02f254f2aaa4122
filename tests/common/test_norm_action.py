"""``norm_action``: the policy learns for a range of -1 to 1, and the env gets its own units."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from gymnasium.wrappers import RescaleAction
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_extra import ACER, ACKTR, NPG, PPO, TRPO, DeepGA, PPOPenalty, VineTRPO
from tests import released
from tests.helpers import PARTS, ToyEnv, weights

LOW, HIGH = np.float32([0, -0.02]), np.float32([50, 0.01])
WIDE = spaces.Box(LOW, HIGH)
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 3)).astype(np.float32)
PENALIZED = {"n_steps": 16, "bound_coef": 1.0}
SETTINGS = {
    PPO: {**PENALIZED, "batch_size": 16},
    PPOPenalty: {**PENALIZED, "batch_size": 16},
    TRPO: {**PENALIZED, "batch_size": 16, "cg_max_steps": 2},
    NPG: {**PENALIZED, "batch_size": 16, "cg_max_steps": 2},
    VineTRPO: {**PENALIZED, "batch_size": 16, "cg_max_steps": 2, "n_branch_states": 4, "branch_length": 2},
    ACKTR: {"n_steps": 16},
    ACER: {**PENALIZED, "policy_kwargs": {"log_std_init": 0}},
}


class UnitEnv(ToyEnv):
    """``ToyEnv`` with ``WIDE`` actions, behind Gymnasium's ``RescaleAction``."""

    def __init__(self):
        super().__init__(action_space=spaces.Box(-1, 1, (2,)))
        self._rescaled = RescaleAction(ToyEnv(action_space=WIDE), np.float32(-1), np.float32(1)).action

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - action.sum() + self._rescaled(action).sum(), *rest


class Own(ActorCriticPolicy):
    """Derives from SB3's policy alone."""


def make(algorithm=PPO, space=WIDE, policy="MlpPolicy", **settings):
    settings = {"norm_action": True, **SETTINGS[algorithm], **settings}
    return algorithm(policy, ToyEnv(action_space=space), seed=0, device="cpu", **settings)


def far_from_the_centre(model):
    """Some means then lie beyond a bound, and some within."""
    weight = model.policy.action_net.weight.data
    weight *= 3 / weight.norm(dim=1, keepdim=True)
    return model


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("algorithm", SETTINGS)
def test_it_learns_as_in_an_env_whose_actions_are_rescaled(algorithm, fast_path):
    model = make(algorithm, fast_path=fast_path).learn(16)
    wrapped = algorithm("MlpPolicy", UnitEnv(), seed=0, device="cpu", fast_path=fast_path, **SETTINGS[algorithm])
    assert weights(model) == pytest.approx(weights(wrapped.learn(16)), abs=1e-4)

    unit_actions = far_from_the_centre(wrapped).predict(STATES, deterministic=True)[0]
    model.policy.load_state_dict(wrapped.policy.state_dict())
    assert (abs(unit_actions) == 1).any() and (abs(unit_actions) < 1).any()
    for predictor in (model, model.policy):
        actions = predictor.predict(STATES, deterministic=True)[0]
        assert (actions - LOW) / (HIGH - LOW) == pytest.approx((unit_actions + 1) / 2, abs=1e-5)


def test_acer_starts_at_the_centre_with_its_usual_share_of_the_range():
    model = make(ACER, policy_kwargs={})
    assert model.predict(STATES[0], deterministic=True)[0] == pytest.approx((LOW + HIGH) / 2, rel=0.1)
    assert model.policy.log_std.exp().tolist() == pytest.approx([0.3, 0.3])


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("space", [WIDE, PARTS])
def test_every_copy_of_the_policy_gives_the_envs_own_actions(space, policy, tmp_path):
    def flat_actions(predictor):
        actions = predictor.predict(STATES, deterministic=True)[0]
        assert all(map(space.contains, actions))
        return np.array([spaces.flatten(space, action) for action in actions])

    model = far_from_the_centre(make(space=space, policy=policy).learn(16))
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    evolving = DeepGA.from_policy(model.policy, ToyEnv(action_space=space))
    for copied in (model.policy, PPO.load(tmp_path / "model"), model.policy.load(tmp_path / "policy"), evolving):
        assert flat_actions(copied) == pytest.approx(flat_actions(model), abs=1e-4)


def test_an_export_gives_the_envs_own_actions(tmp_path):
    model = far_from_the_centre(make())
    model.export(tmp_path / "policy.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": STATES})
    assert actions.max() > 25 and actions == pytest.approx(model.predict(STATES, deterministic=True)[0], abs=1e-4)


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (spaces.Discrete(3), {"policy": Own}),
        (spaces.Box(-1, 1, (2,)), {"policy": Own}),
        (WIDE, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
    ],
)
def test_it_changes_nothing_where_there_is_nothing_more_to_scale(space, settings):
    plain, normalized = (make(space=space, norm_action=flag, **settings).learn(16) for flag in (False, True))
    assert np.array_equal(weights(plain), weights(normalized))


def test_a_squashed_policy_keeps_its_tanh_in_every_copy(tmp_path):
    settings = {"use_sde": True, "policy_kwargs": {"squash_output": True}}
    model, plain = far_from_the_centre(make(**settings)), make(norm_action=False, **settings)
    model.save(tmp_path / "model")
    plain.set_parameters(tmp_path / "model")
    expected = model.predict(STATES, deterministic=True)[0]
    for copied in (plain, DeepGA.from_policy(model.policy, ToyEnv(action_space=WIDE))):
        assert copied.predict(STATES, deterministic=True)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("saved_with", [False, True])
def test_weights_and_experience_in_the_other_units_are_refused(saved_with, tmp_path):
    saver, other = make(ACER, norm_action=saved_with).learn(16), make(ACER, norm_action=not saved_with)
    saver.save(tmp_path / "model")
    saver.save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match=f"trained with norm_action={saved_with}"):
        ACER.load(tmp_path / "model", norm_action=not saved_with)
    with pytest.raises(ValueError, match=f"trained with norm_action={saved_with}"):
        other.set_parameters(tmp_path / "model")
    with pytest.raises(ValueError, match=f"saved with norm_action {saved_with}"):
        other.load_replay_buffer(tmp_path / "buffer")


def test_what_only_sb3_knows_is_refused(tmp_path):
    with pytest.raises(ValueError, match="norm_action=True is not allowed with policy=Own"):
        make(policy=Own)
    sb3.PPO("MlpPolicy", ToyEnv(action_space=WIDE)).save(tmp_path / "theirs")
    with pytest.raises(ValueError, match="trained with norm_action=False"):
        make().set_parameters(tmp_path / "theirs")
    make().save(tmp_path / "ours")
    with pytest.raises(Exception, match="needs_sb3_extra"):
        sb3.PPO.load(tmp_path / "ours")


@pytest.mark.parametrize("algorithm", [PPO, ACER])
@pytest.mark.parametrize("saved_with", [False, True])
def test_a_dict_of_weights_in_the_other_units_is_refused(algorithm, saved_with):
    saver, other = make(algorithm, norm_action=saved_with), make(algorithm, norm_action=not saved_with).learn(16)
    before = weights(other)
    with pytest.raises(ValueError, match=f"trained with norm_action={saved_with}"):
        other.set_parameters(saver.get_parameters())
    with pytest.raises(ValueError, match=f"trained with norm_action={saved_with}"):
        other.policy.load_state_dict(saver.policy.state_dict())
    assert np.array_equal(weights(other), before)

    hidden = saver.policy.state_dict()
    del hidden["action_net.weight"]
    assert "action_net.weight" in other.policy.load_state_dict(hidden, strict=False).missing_keys


def test_weights_for_a_range_of_one_fit_either_way(tmp_path):
    unit, wide = make(space=spaces.Box(-1, 1, (2,))).learn(16), make()
    unit.save(tmp_path / "unit")
    for model in (wide, make(norm_action=False)):
        model.set_parameters(tmp_path / "unit")
        assert np.array_equal(weights(model), weights(unit))
    unit.set_parameters(wide.learn(16).get_parameters())
    assert np.array_equal(weights(unit), weights(wide))


def test_another_algorithms_file_in_the_other_units_is_refused(tmp_path):
    make(ACER).save(tmp_path / "acer")
    with pytest.raises(ValueError, match="trained with norm_action=True"):
        make(norm_action=False, policy_kwargs={"activation_fn": nn.ReLU}).set_parameters(tmp_path / "acer")


def test_a_released_model_keeps_the_units_of_its_actions():
    for folder in ("format_1_ppo", "format_3"):
        with pytest.raises(ValueError, match="trained with norm_action=False"):
            PPO.load(Path(released.__file__).with_name(folder) / "PPO.zip", norm_action=True)


@pytest.mark.parametrize("algorithm", SETTINGS)
@pytest.mark.parametrize("bound", [1e9, np.finfo(np.float32).max])
def test_a_bound_that_stands_for_none_is_refused(algorithm, bound):
    with pytest.raises(ValueError, match="no range to scale to"):
        make(algorithm, space=spaces.Box(np.float32([0, -bound]), np.float32([1, 0])))


def test_the_ga_takes_over_a_policy_with_a_very_wide_range():
    wide = spaces.Box(-1e7, 1e7, (2,))
    model = make(space=wide)
    model.policy.action_net.weight.data *= 1e-4  # So the actions are small beside the range.
    evolving = DeepGA.from_policy(model.policy, ToyEnv(action_space=wide))
    expected = model.predict(STATES, deterministic=True)[0]
    assert evolving.predict(STATES, deterministic=True)[0] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("algorithm", [PPO, PPOPenalty, TRPO, NPG, ACKTR])  # The others refuse any such collection.
def test_a_collection_of_ones_own_that_might_not_scale_is_refused(algorithm):
    model = make(algorithm, norm_obs=False, norm_reward=False)
    model.collect_rollouts = lambda *args, **kwargs: sb3.PPO.collect_rollouts(model, *args, **kwargs)
    with pytest.raises(ValueError, match="norm_action=True cannot be honoured"):
        model.learn(1)
