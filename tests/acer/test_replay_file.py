import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback

from sb3_extra.acer import _replay_file
from tests.acer.counting import assert_true_to_the_env, collector, contents, counting_envs
from tests.helpers import VECTOR, toy_envs


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A model whose ring has wrapped round, and its buffer's file of several chunks."""
    monkeypatch.setattr(_replay_file, "_CHUNK_BYTES", 500)
    model = collector(counting_envs(3), buffer_size=52).learn(75)
    model.save_replay_buffer(tmp_path / "replay_buffer.pkl")
    return model, tmp_path / "replay_buffer.pkl"


@pytest.mark.parametrize(("n_envs", "n_steps", "buffer_size"), [(3, 5, 52), (2, 7, 500), (1, 3, 10)])
def test_nothing_is_lost_whatever_the_new_settings(saved, n_envs, n_steps, buffer_size):
    original, path = saved
    model = collector(counting_envs(n_envs), n_steps=n_steps, buffer_size=buffer_size)
    model.load_replay_buffer(path, truncate_last_traj=True)
    np.testing.assert_equal(tuple(contents(model)), tuple(contents(original)))
    model.learn(1)
    assert len(model.replay_buffer) == min(52 + n_envs * n_steps, max(buffer_size, 52))
    assert_true_to_the_env(model.replay_buffer.sample(200, n_steps, np.random.default_rng(0)))


def test_dict_observations_and_open_files():
    space = spaces.Dict({"a/b": VECTOR, "index": spaces.Discrete(3), "mask": spaces.MultiBinary(2)})
    original, model = (collector(toy_envs(observation_space=space, length=3), "MultiInputPolicy") for _ in "ab")
    file = io.BytesIO()
    original.learn(20).save_replay_buffer(file)
    model.load_replay_buffer(file)
    np.testing.assert_equal(tuple(contents(model)), tuple(contents(original)))
    assert not file.closed


def test_an_empty_buffer_saves_and_loads(saved):
    model, path = saved
    collector(counting_envs(1)).save_replay_buffer(path)
    model.load_replay_buffer(path)
    assert len(model.replay_buffer) == 0
    assert len(model.learn(1).replay_buffer) == 15


def test_the_file_is_plain_arrays_and_json(saved):
    with np.load(saved[1], allow_pickle=False) as file:
        header = json.loads(file["header.json"])
        assert (header["version"], header["size"]) == (3, 52)
        assert header["n_chunks"] > 1
        assert all(file[name].dtype.kind in "bif" for name in file.files if name != "header.json")


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch, failure):
    model, path = saved
    earlier = path.read_bytes()

    def fail(*args, **kwargs):
        raise failure

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(failure):
        model.save_replay_buffer(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == earlier


def test_a_damaged_or_foreign_file_is_named_and_the_buffer_is_kept(saved):
    model, path = saved
    whole, held, model_file = path.read_bytes(), model.replay_buffer, io.BytesIO()
    model.save(model_file)
    in_the_data = whole.rindex(contents(model).rewards[-1].tobytes())
    flipped = whole[:in_the_data] + b"\xff" + whole[in_the_data + 1 :]
    for content in (b"", whole[: len(whole) // 2], flipped, pickle.dumps([1]), model_file.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"replay_buffer\.pkl is truncated, damaged or not a replay buffer"):
            model.load_replay_buffer(path)
        assert model.replay_buffer is held


def test_a_later_format_is_refused(saved):
    model, path = saved
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": _replay_file.FORMAT, "version": 99}))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        model.load_replay_buffer(path)


def test_another_envs_buffer_is_refused(saved):
    with pytest.raises(ValueError, match=r"action_space Discrete\(2\), but this model has Discrete\(3\)"):
        collector(toy_envs()).load_replay_buffer(saved[1])
    with pytest.raises(ValueError, match=r"observation_space Box\(\(3,\), float32\), but this model has Discrete"):
        collector(toy_envs(observation_space=spaces.Discrete(3))).load_replay_buffer(saved[1])


def test_sb3s_checkpoints_include_the_buffer(tmp_path):
    model = collector(counting_envs(2)).learn(30, CheckpointCallback(12, tmp_path, save_replay_buffer=True))
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_24_steps")
    assert len(model.replay_buffer) == 20
