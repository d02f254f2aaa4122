"""A file takes the env's own observations, and gives the env's own actions."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_extra import PPO, DeepGA
from tests.contract.inputs import ACTION_SPACES, OBSERVATION_SPACES
from tests.exporting.helpers import assert_same_actions, exported, onnx_session, samples, scrambled
from tests.helpers import VECTOR, MaskedEnv, MaskInInfo, MaskInObservation, ToyEnv

ODD_KEYS = spaces.Dict({"joint.angle": VECTOR, "values": spaces.Box(0, 9, (1,), np.int32)})
OBSERVATIONS = [*OBSERVATION_SPACES.values(), ("MultiInputPolicy", ODD_KEYS), ("MlpPolicy", VECTOR)]


@pytest.mark.parametrize(
    ("observation", "action"), list(zip(OBSERVATIONS, ACTION_SPACES.values(), strict=True)), ids=list(ACTION_SPACES)
)
@pytest.mark.parametrize(("algorithm", "suffix"), [(PPO, "onnx"), (DeepGA, "pt2")])
def test_every_kind_of_space(tmp_path, algorithm, suffix, observation, action):
    policy, space = observation
    model = scrambled(algorithm(policy, ToyEnv(space, action), seed=0))
    observations = samples(space)
    outputs = exported(model, tmp_path / f"policy.{suffix}")(observations)
    assert_same_actions(outputs, model.predict(observations, deterministic=True)[0], action)


@pytest.mark.parametrize("squashed", [False, True])
def test_gsde(tmp_path, squashed):
    env = ToyEnv(action_space=ACTION_SPACES["box"])
    model = scrambled(PPO("MlpPolicy", env, use_sde=True, policy_kwargs={"squash_output": squashed}, seed=0))
    outputs = exported(model, tmp_path / "policy.onnx")(samples(VECTOR))
    assert_same_actions(outputs, model.predict(samples(VECTOR), deterministic=True)[0], env.action_space)


def test_masks_in_the_observation_need_no_input(tmp_path):
    model = scrambled(PPO("MultiInputPolicy", MaskInObservation(), seed=0))
    observations = {"observation": samples(VECTOR, 3), "action_mask": np.eye(3, dtype=np.int8)}
    assert exported(model, tmp_path / "policy.onnx")(observations)["action"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("env", "masks", "wanted"),
    [
        (MaskInInfo(), np.eye(3), [0, 1, 2]),
        (MaskedEnv(action_space=spaces.MultiBinary(2)), [[1, 0, 0, 1], [0, 1, 1, 0]], [[0, 1], [1, 0]]),
    ],
)
def test_a_loaded_model_still_takes_masks(tmp_path, env, masks, wanted):
    scrambled(PPO("MlpPolicy", env, use_masking=True, seed=0)).save(tmp_path / "model")
    run = exported(PPO.load(tmp_path / "model"), tmp_path / "policy.onnx")
    assert run(samples(VECTOR, len(masks)), action_masks=np.array(masks, bool))["action"].tolist() == wanted


def test_the_names_and_shapes_of_a_deep_lstms_file(tmp_path):
    arguments = {"lstm_hidden_size": 5, "n_lstm_layers": 2, "shared_lstm": True, "enable_critic_lstm": False}
    exported(scrambled(PPO("MlpLstmPolicy", MaskedEnv(), policy_kwargs=arguments)), tmp_path / "policy.onnx")
    session = onnx_session(tmp_path / "policy.onnx")
    assert [(each.name, each.shape) for each in [*session.get_inputs(), *session.get_outputs()]] == [
        ("observation", ["batch", 3]),
        ("action_masks", ["batch", 3]),
        ("state", ["batch", 2, 2, 5]),
        ("action", ["batch"]),
        ("next_state", ["batch", 2, 2, 5]),
    ]
