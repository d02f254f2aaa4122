"""``--vec-env parallel``."""

import multiprocessing

import loky
import numpy as np

from sb3_extra.vec_env._parallel import vec_env
from tests.zoo.helpers import final_model, run_folder, tiny_config


def test_a_run_gives_the_weights_and_episodes_of_a_dummy_vec_env(command, monkeypatch):
    made = []
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    # A forked worker has no torch to import.
    monkeypatch.setattr(vec_env, "_context", lambda _: made.append(1) or multiprocessing.get_context("fork"))
    before = set(multiprocessing.active_children())
    for kind in ("parallel", "dummy"):
        command(f"train {tiny_config('ppo_penalty', normalize=True)} --vec-env {kind} --eval-freq 128")
    assert made and set(multiprocessing.active_children()) <= before
    np.testing.assert_array_equal(*(final_model("ppo_penalty", run).policy.parameters_to_vector() for run in (1, 2)))
    files = [run_folder("ppo_penalty", run) / "1.monitor.csv" for run in (1, 2)]
    np.testing.assert_array_equal(*(np.loadtxt(file, delimiter=",", skiprows=2)[:, :2] for file in files))
