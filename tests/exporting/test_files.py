"""What a file holds, and that a wrong one never appears."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.nn.utils import parametrizations, prune

import sb3_extra
from sb3_extra import PPO, TRPO, DeepGA
from sb3_extra.common.policies import MlpPolicy
from sb3_extra.exporting import _formats, _graph
from sb3_extra.networks.normalizer import ObservationNormalizer
from tests.exporting.helpers import assert_same_actions, exported, onnx_session, samples, scrambled
from tests.helpers import VECTOR, Hook, MaskedEnv, SmallExtractor, ToyEnv, toy_envs, weights

BOX = spaces.Box(-2, 2, (2,))
PRESSURE = spaces.Box(9e4, 11e4, (2,))


def small(policy="MlpPolicy", env=None, algorithm=PPO, **arguments):
    env = env or ToyEnv(action_space=BOX)
    return scrambled(algorithm(policy, env, n_steps=16, batch_size=16, seed=0, **arguments))


def assert_exports(model, path):
    wanted = model.predict(samples(VECTOR), deterministic=True)[0]
    assert_same_actions(exported(model, path)(samples(VECTOR)), wanted, BOX)


def test_the_metadata_names_the_spaces_the_algorithm_and_the_version(tmp_path):
    model, extra = small(algorithm=TRPO), {"metadata.json": ""}
    for suffix in ("onnx", "pt2"):
        exported(model, tmp_path / f"policy.{suffix}")
    th.export.load(tmp_path / "policy.pt2", extra_files=extra)
    wanted = {
        "algorithm": "TRPO",
        "sb3_extra_version": sb3_extra.__version__,
        "observation_space": "Box(-1.0, 1.0, (3,), float32)",
        "action_space": "Box(-2.0, 2.0, (2,), float32)",
        "wrappers_left_out": "[]",
    }
    assert onnx_session(tmp_path / "policy.onnx").get_modelmeta().custom_metadata_map == wanted
    assert json.loads(extra["metadata.json"]) == wanted
    assert sorted(each.name for each in tmp_path.iterdir()) == ["policy.onnx", "policy.pt2"]
    for file in tmp_path.iterdir():
        assert b"_graph.py" not in file.read_bytes()  # nor any other path of the machine that wrote it


def test_a_torch_program_runs_without_this_package_or_sb3(tmp_path):
    model = small(policy_kwargs={"features_extractor_class": SmallExtractor})
    model.export(tmp_path / "policy.pt2")
    script = """
import sys; sys.modules.update(dict.fromkeys(["sb3_extra", "stable_baselines3", "sb3_contrib", "gymnasium", "tests"]))
import torch
print(torch.export.load("policy.pt2").module()(observation=torch.ones(1, 3))["action"].tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout
    np.testing.assert_allclose(json.loads(printed), model.predict(np.ones((1, 3)), deterministic=True)[0], atol=1e-5)


class Halving(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return super()._predict(observation.abs(), deterministic) / 2


def test_a_policy_and_an_extractor_of_ones_own_are_exported(tmp_path):
    arguments = {"features_extractor_class": SmallExtractor, "features_extractor_kwargs": {"batch_norm": True}}
    model = small(Halving, policy_kwargs=arguments).learn(32)
    model.policy.set_training_mode(True)  # as it is in the middle of an update
    run = exported(model, tmp_path / "policy.onnx")
    assert_same_actions(run(samples(VECTOR)), model.predict(samples(VECTOR), deterministic=True)[0], BOX)


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_pruned_and_reparametrised_layers_are_exported(tmp_path, suffix):
    model = small()
    prune.l1_unstructured(model.policy.mlp_extractor.policy_net[0], "weight", 0.5)
    parametrizations.weight_norm(model.policy.action_net)
    with th.inference_mode():
        assert_exports(model, tmp_path / f"policy.{suffix}")


def test_the_rounding_of_a_wide_relu_network_on_large_inputs_is_not_taken_for_a_fault(tmp_path):
    space, actions = spaces.Box(-1e3, 1e3, (30,)), spaces.Box(-100, 100, (12,))
    model = small(env=ToyEnv(space, actions), policy_kwargs={"activation_fn": th.nn.ReLU, "net_arch": [400, 300]})
    found = exported(model, tmp_path / "policy.onnx")(samples(space))["action"]
    np.testing.assert_allclose(found, model.predict(samples(space), deterministic=True)[0], atol=0.01)


class InNumPy(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, observations):
        return th.as_tensor(np.sin(observations.cpu().numpy())).to(observations)


class Logarithm(InNumPy):
    def forward(self, observations):
        return observations.log()


@pytest.mark.parametrize("algorithm", [PPO, DeepGA])
def test_an_extractor_need_not_have_a_value_outside_the_observation_space(tmp_path, algorithm):
    space = spaces.Box(np.float32([0, 0, 5]), np.float32([1, np.inf, 9]))
    arguments = {"features_extractor_class": Logarithm}
    model = scrambled(algorithm("MlpPolicy", ToyEnv(space, BOX), policy_kwargs=arguments, seed=0))
    outputs = exported(model, tmp_path / "policy.pt2")(samples(space))
    assert_same_actions(outputs, model.predict(samples(space), deterministic=True)[0], BOX)


class Noisy(InNumPy):
    def forward(self, observations):
        return observations + th.randn_like(observations)


class ByBatch(InNumPy):
    def forward(self, observations):
        return observations * len(observations)


class OddForOneRow(InNumPy):
    def forward(self, observations):
        return -observations if observations.shape[0] == 1 else observations


class Shielded(PPO):
    def predict(self, observation, *args, **kwargs):
        action, state = super().predict(observation, *args, **kwargs)
        return action * (np.max(observation) != 0.123), state


class ShieldedPolicy(MlpPolicy):
    def predict(self, observation, *args, **kwargs):
        action, state = super().predict(observation, *args, **kwargs)
        return action * (np.max(observation) != 0.123), state


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy_kwargs": {"features_extractor_class": InNumPy}}, "with InNumPy, cannot .* does not translate"),
        ({"policy_kwargs": {"features_extractor_class": Noisy}}, "with Noisy, cannot .* action differs"),
        ({"policy_kwargs": {"features_extractor_class": ByBatch}}, "with ByBatch, cannot"),
        ({"policy_kwargs": {"features_extractor_class": OddForOneRow}}, "with OddForOneRow, cannot"),
        ({"algorithm": Shielded}, "cannot hold Shielded.predict"),
        ({"policy": ShieldedPolicy}, "cannot hold ShieldedPolicy.predict"),
    ],
)
def test_what_would_act_otherwise_is_refused_by_name_and_an_earlier_file_stays(tmp_path, arguments, message):
    (tmp_path / "policy.pt2").write_text("earlier")
    with pytest.raises(ValueError, match=message):
        small(**arguments).export(tmp_path / "policy.pt2")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_the_check_reaches_the_clipping_of_observations(tmp_path, monkeypatch):
    model = scrambled(small(env=ToyEnv(PRESSURE, BOX), norm_obs=True).learn(32))
    monkeypatch.setattr(ObservationNormalizer, "forward", lambda self, values: (values - self.center) * self.scale)
    with pytest.raises(ValueError, match="action differs"):  # from that of the fast path, which still clips
        model.export(tmp_path / "policy.pt2")


def test_the_check_notices_a_small_difference(tmp_path, monkeypatch):
    monkeypatch.setattr(_graph._Mode, "mode", lambda self, mode=_graph._Mode.mode: mode(self) + 5e-4)
    with pytest.raises(ValueError, match=r"by up to 0\.0005"):
        small().export(tmp_path / "policy.pt2")


def test_the_check_notices_lost_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(_graph, "masking", lambda policy, _, masking=_graph.masking: masking(policy, None))
    with pytest.raises(ValueError, match="action differs"):
        small(env=MaskedEnv()).export(tmp_path / "policy.pt2")


def test_the_check_notices_a_wrong_state(tmp_path, monkeypatch):
    monkeypatch.setattr(_graph, "lstm_step", lambda *args, step=_graph.lstm_step: (step(*args)[0], args[2]))
    with pytest.raises(ValueError, match="next_state differs"):
        small("MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4}).export(tmp_path / "policy.pt2")


@pytest.mark.parametrize("name", ["policy", "policy.pt", "folder.onnx"])
def test_the_suffix_must_name_a_format(tmp_path, name):
    (tmp_path / "folder.onnx").mkdir()
    with pytest.raises(ValueError, match=r"ends in \.onnx, or in \.pt2"):
        small().export(tmp_path / name)


def test_missing_packages_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(_formats, "find_spec", lambda name: None if name == "onnxscript" else name)
    with pytest.raises(ModuleNotFoundError, match=r"needs onnxscript\. Install sb3_extra's onnx extra"):
        small().export(tmp_path / "policy.onnx")


def test_an_export_in_a_callback_changes_neither_the_run_nor_the_global_generators(tmp_path):
    def export(hook):
        if hook.n_calls == 20:
            hook.model.export(tmp_path / "policy.pt2")

    results = []
    for callback in (None, Hook(export)):
        model = small(env=toy_envs(action_space=BOX), norm_obs=True).learn(96, callback)
        results.append([*weights(model), th.rand(1).item(), np.random.random(), random.random()])
    assert results[0] == results[1]
    assert (tmp_path / "policy.pt2").exists()
