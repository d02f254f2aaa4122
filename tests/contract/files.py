"""Saving, loading, going on, and seeds."""

import base64
import io
import json
import random
import zipfile

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.utils import set_random_seed

from tests.contract.base import PLAIN_AND_COMBINED, ContractBase
from tests.helpers import VECTOR, Hook, SmallExtractor, toy_envs, weights

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (20, *VECTOR.shape)).astype(np.float32)
BOX = spaces.Box(-1, 1, (2,), np.float32)


def global_random_state():
    return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], th.get_rng_state().tolist()


def with_stamp(path, **changes):
    """Return a copy of a saved model whose format stamp has been changed."""
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "data":
                data = json.loads(content)
                data["_sb3_extra_format"].update(changes)
                content = json.dumps(data)
            target.writestr(name, content)
    return copy


class FileContract(ContractBase):
    @pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
    def test_a_failed_save_leaves_the_earlier_file(self, tmp_path, monkeypatch, failure):
        model = self.make()
        model.save(tmp_path / "model")
        earlier = (tmp_path / "model.zip").read_bytes()

        def fail(*args, **kwargs):
            raise failure

        monkeypatch.setattr(th, "save", fail)
        with pytest.raises(failure):
            model.save(tmp_path / "model")
        assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]
        assert (tmp_path / "model.zip").read_bytes() == earlier

    def test_file_like_targets(self):
        model, file = self.trained(), io.BytesIO()
        model.save(file)
        np.testing.assert_array_equal(weights(self.algorithm.load(file)), weights(model))
        assert not file.closed

    def test_damaged_and_foreign_files_get_one_clear_error(self, tmp_path):
        path = tmp_path / "model.zip"
        self.make().save(path)
        whole = path.read_bytes()
        with pytest.raises(ValueError, match=f"saved by Other, not {self.algorithm.__name__}"):
            self.algorithm.load(with_stamp(path, algorithm="Other"))
        with pytest.raises(ValueError, match="format version 99"):
            self.algorithm.load(with_stamp(path, version=99))
        middle = len(whole) // 2
        for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 9 + whole[middle + 9 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.zip is truncated, damaged"):
                self.algorithm.load(path)
        A2C("MlpPolicy", toy_envs()).save(path)
        with pytest.raises(ValueError, match=f"not saved by {self.algorithm.__name__}"):
            self.algorithm.load(path)

    def test_no_class_of_ours_is_pickled(self, tmp_path):
        self.trained().save(tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model.zip") as archive:
            data = json.loads(archive.read("data"))
        pickles = {key: value[":serialized:"] for key, value in data.items() if ":serialized:" in str(value)}
        assert pickles
        assert [key for key, text in pickles.items() if b"sb3_extra" in base64.b64decode(text)] == []

    @pytest.mark.parametrize("fast_path", [True, False])
    @pytest.mark.parametrize("action_space", [spaces.Discrete(3), BOX], ids=["discrete", "box"])
    @PLAIN_AND_COMBINED
    def test_a_loaded_model_goes_on_exactly_as_the_original_does(self, tmp_path, action_space, fast_path):
        set_random_seed(0)
        model = self.trained(toy_envs(action_space=action_space), seed=None, fast_path=fast_path)
        loaded = self.reloaded(model, tmp_path, toy_envs(seed=7, action_space=action_space))
        masks = self.masks(model)
        predictions = [each.predict(OBSERVATIONS, None, None, True, masks)[0] for each in (model, loaded)]
        np.testing.assert_array_equal(*predictions)

        model.set_env(toy_envs(seed=7, action_space=action_space))
        for each in (model, loaded):
            each.learn(self.steps, reset_num_timesteps=False)
        assert loaded.num_timesteps == model.num_timesteps
        np.testing.assert_array_equal(weights(loaded), weights(model))

    @pytest.mark.parametrize("force_reset", [True, False])
    @PLAIN_AND_COMBINED
    def test_goes_on_with_another_number_of_envs(self, tmp_path, force_reset):
        model = self.trained()
        loaded = self.reloaded(model, tmp_path, toy_envs(3), force_reset=force_reset)
        loaded.learn(4 * self.steps, reset_num_timesteps=False)
        assert loaded.num_timesteps > model.num_timesteps
        assert not np.array_equal(weights(loaded), weights(model))

    def test_random_streams_do_not_replay_after_loading(self, tmp_path):
        def history(model):
            model.learn(self.steps)
            env = model.env.envs[0].unwrapped
            return np.array(env.observations[:8]), np.array(env.actions[:8]), weights(model)

        model = self.make(toy_envs(action_space=BOX))
        first = history(model)
        second, again = (history(self.reloaded(model, tmp_path, toy_envs(action_space=BOX), seed=0)) for _ in "ab")
        assert not np.allclose(first[0], second[0], atol=0.2)
        assert not np.allclose(first[1], second[1])
        np.testing.assert_array_equal(second[2], again[2])

    @pytest.mark.parametrize("fast_path", [True, False])
    @PLAIN_AND_COMBINED
    def test_the_seed_alone_decides_the_weights(self, fast_path):
        def disturb(_):
            np.random.random(), th.rand(1), random.random()

        quiet = weights(self.trained(fast_path=fast_path))
        np.testing.assert_array_equal(quiet, weights(self.make(fast_path=fast_path).learn(self.steps, Hook(disturb))))
        assert not np.array_equal(quiet, weights(self.trained(seed=1, fast_path=fast_path)))

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_learning_and_loading_leave_the_global_generators_alone(self, tmp_path, fast_path):
        model = self.make(toy_envs(action_space=BOX), fast_path=fast_path)
        env = toy_envs(action_space=BOX)
        set_random_seed(123)
        before = global_random_state()
        self.reloaded(model.learn(self.steps), tmp_path, env).learn(self.steps)
        assert global_random_state() == before

    def test_set_parameters_then_learn(self):
        source, model = self.trained(seed=1), self.trained()
        expected = weights(source)
        model.set_parameters(source.get_parameters())
        np.testing.assert_array_equal(weights(model), expected)
        model.learn(self.steps)
        untouched = self.trained().learn(self.steps)
        assert np.linalg.norm(weights(model) - expected) < np.linalg.norm(weights(untouched) - expected)
        np.testing.assert_array_equal(weights(source), expected)

    @PLAIN_AND_COMBINED
    def test_the_policy_saves_and_loads_by_itself(self, tmp_path):
        policy_kwargs = {"features_extractor_class": SmallExtractor}
        if hasattr(self.make().policy, "share_features_extractor"):
            policy_kwargs["share_features_extractor"] = False
        policy = self.trained(toy_envs(action_space=BOX), policy_kwargs=policy_kwargs).policy
        policy.save(tmp_path / "policy.pth")
        loaded = type(policy).load(tmp_path / "policy.pth", policy.device)
        np.testing.assert_array_equal(*(each.predict(OBSERVATIONS, deterministic=True)[0] for each in (policy, loaded)))
        np.testing.assert_array_equal(policy.parameters_to_vector(), loaded.parameters_to_vector())
