"""Dots in paths, the leftovers of killed saves, and damaged files."""

import io
import multiprocessing
import os
import signal
import time
import zipfile

import numpy as np
import pytest

from sb3_extra import ACER
from sb3_extra.saving.files import safe_writer
from sb3_extra.saving.model_file import ModelFile


@pytest.fixture(scope="module")
def model():
    return ACER("MlpPolicy", "Pendulum-v1", n_steps=4, policy_kwargs={"net_arch": [2]}, seed=0).learn(8)


def test_a_dotted_name_is_saved_beside_a_folder_of_that_name(model, tmp_path):
    path = tmp_path / "Gravity-9.8-v0"
    path.mkdir()
    model.save(path)
    model.save_replay_buffer(path)
    assert sorted(each.name for each in tmp_path.iterdir()) == [path.name, f"{path.name}.pkl", f"{path.name}.zip"]
    loaded = ACER.load(path)
    loaded.load_replay_buffer(path)
    assert len(loaded.replay_buffer) == 8


def test_any_other_dotted_name_is_kept_as_in_sb3(model, tmp_path):
    model.save(tmp_path / "v1.0" / "rate_0.001")
    assert os.listdir(tmp_path / "v1.0") == ["rate_0.001"]


def _die_while_saving(path):
    with safe_writer(path, "zip"):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_save_removes_what_a_killed_one_left_but_not_what_a_live_one_writes(model, tmp_path):
    with safe_writer(tmp_path / "live", "zip"):
        killed = multiprocessing.get_context("fork").Process(target=_die_while_saving, args=[tmp_path / "killed"])
        killed.start()
        killed.join()
        assert len(os.listdir(tmp_path)) == 2
        model.save(tmp_path / "later")
    assert sorted(os.listdir(tmp_path)) == ["later.zip", "live.zip"]


def test_another_machines_leftover_goes_only_once_it_is_old(model, tmp_path):
    fresh, old = (tmp_path / f".00000000-99999999-{digit * 32}.partial" for digit in "ab")
    users = tmp_path / ".notes.partial"
    for path in (fresh, old, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (time.time() - 7200,) * 2)
    model.save(tmp_path / "later")
    assert (fresh.exists(), old.exists(), users.exists()) == (True, False, True)


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("kind", ["model", "replay"])
def test_damage_is_named_unless_it_changes_no_member(model, kind):
    saved = io.BytesIO()
    (model.save if kind == "model" else model.save_replay_buffer)(saved)
    whole = saved.getvalue()
    read = model.load_replay_buffer if kind == "replay" else ModelFile.read
    # All of the first header and of the directory, which no checksum covers, and a sample of the rest.
    anywhere = np.random.default_rng(0).integers(len(whole), size=100)
    places = [*range(200), *range(zipfile.ZipFile(saved).start_dir, len(whole)), *anywhere]
    flipped = [whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :] for at in places for bits in (1, 8, 255)]
    for content in [*flipped, *(whole[:at] for at in places)]:
        file = io.BytesIO(content)
        file.name = "hurt.bin"
        try:
            read(file)
        except ValueError as error:
            assert "hurt.bin is truncated, damaged" in str(error)
        else:
            assert members(content) == members(whole)
