"""A study trains anew when a file that the env has read holds something else."""

import os
import shutil
from pathlib import Path

import gymnasium as gym
import pytest

from tests.zoo.test_study import scores, study

ENV = """
import gymnasium as gym, numpy as np

class Reading(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    def __init__(self, model_file):
        self.pay = float(np.loadtxt("pay.csv"))
        with open("visits.txt") as log, open("visits.txt", "a") as same_log:
            same_log.write(log.read(1))
    def reset(self, *, seed=None, options=None): return np.zeros(1, np.float32), {}
    def step(self, action): return self.reset()[0], self.pay, False, False, {}

gym.register("Reading-v0", "reading_env:Reading", max_episode_steps=3, kwargs={"model_file": "robot.xml"})
"""


def test_a_run_is_reused_only_while_the_files_that_it_read_are_unchanged(command, monkeypatch):
    from sb3_extra.zoo._study.data_files import changed_data

    monkeypatch.setitem(gym.registry, "Reading-v0", None)  # So that the id is gone after the test.
    del gym.registry["Reading-v0"]
    for name, text in {"reading_env.py": ENV, "pay.csv": "1", "robot.xml": "<a/>", "visits.txt": "x"}.items():
        Path(name).write_text(text)

    def run():
        command(study("--envs Reading-v0 --seeds 0 --gym-packages reading_env"))
        return Path(scores()[0]["folder"]).name, scores()[0]["score"]

    assert run() == ("Reading-v0_1", "3.0")
    Path("visits.txt").write_text("a log is no data")
    assert run() == ("Reading-v0_1", "3.0")
    Path("pay.csv").write_text("2")
    assert run() == ("Reading-v0_2", "6.0")

    folder = Path("a [b]/ppo_penalty/Reading-v0_2")
    Path("robot.xml").write_text("<b/>")  # Only named, as a file that a simulator reads by itself.
    assert changed_data(folder) == [str(Path("robot.xml").absolute())]
    Path("robot.xml").unlink()
    assert changed_data(folder) == []


@pytest.fixture
def data_files(monkeypatch):
    """The module, in a project that has two data files and a run's folder."""
    from sb3_extra.zoo._study import data_files

    Path("project/study/run/Env-v0").mkdir(parents=True)
    monkeypatch.chdir("project")
    for name in ("a.csv", "b.csv", "study/run/Env-v0/config.yml"):
        Path(name).write_text("1")
    return data_files


def record(data_files, *opened):
    """Act as a run's process that opens these files, each with its flags."""
    data = data_files.DataFiles(Path("study/run"), Path("study"))
    for name, flags in opened:
        data._on_event("open", (name, None, flags))
    data.save()


def changed_after_editing(data_files):
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("2")
    return [os.path.relpath(path) for path in data_files.changed_data(Path("study/run"))]


def test_a_file_that_is_opened_for_updating_is_no_data(data_files):
    record(data_files, ("a.csv", os.O_RDWR), ("b.csv", os.O_RDONLY))
    assert changed_after_editing(data_files) == ["b.csv"]


def test_a_resumed_run_keeps_the_files_that_it_read_before(data_files):
    record(data_files, ("a.csv", os.O_RDONLY))
    record(data_files, ("b.csv", os.O_RDONLY))
    assert changed_after_editing(data_files) == ["a.csv", "b.csv"]


def test_a_copy_of_the_project_is_judged_by_its_own_data(data_files, monkeypatch):
    record(data_files, ("a.csv", os.O_RDONLY))
    monkeypatch.chdir(shutil.copytree(".", "../copy"))
    assert data_files.changed_data(Path("study/run")) == []
    assert changed_after_editing(data_files) == ["a.csv"]
