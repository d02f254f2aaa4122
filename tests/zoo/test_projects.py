"""The manual's worked projects, with their own files and commands, on smaller budgets."""

import re
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from tests.zoo.helpers import ROOT


@pytest.fixture
def follow(command, capsys, monkeypatch, tmp_path):
    """Save a page's files, run its commands in order, and return what each printed."""
    monkeypatch.syspath_prepend(tmp_path)

    def run(page, smaller):
        text = (ROOT / "docs" / page).read_text("utf-8").replace("\\\n", "")
        for large, small in smaller.items():
            assert large in text
            text = text.replace(large, small)
        for name, content in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', text, re.S | re.M):
            Path(name).write_text(content, "utf-8")
        printed = []
        for program, arguments in re.findall("^(sb3-extra|python) (.*)", text, re.M):
            if program == "python":
                runpy.run_path(arguments, run_name="__main__")
            printed.append(capsys.readouterr().out if program == "python" else command(arguments))
        return printed

    yield run
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)
    gym.registry.pop("Greenhouse-v0", None)


def test_self_play(follow):
    pytest.importorskip("pettingzoo")
    (printed,) = follow("project_self_play.md", {"8, 40_000, 200": "2, 8000, 100"})
    against_random = re.findall(r"wins (\d+)% against random", printed)
    assert len(against_random) == 2
    assert int(against_random[-1]) > 60


def test_a_simulator_from_tuning_to_onnx(follow):
    pytest.importorskip("onnxscript")
    smaller = {"-n 100000": "-n 2000", "-n 50000": "-n 2000", "-n 200000": "-n 2000", "--seeds 0 1 2": "--seeds 0"}
    *_, enjoyed, _, controlled = follow("project_simulator.md", smaller | {"12 --finalists 2": "2 --finalists 1"})
    assert Path("tuning/report.md").exists()
    assert re.search("Episode Reward: .*", enjoyed)[0] == controlled.strip()


def test_a_variant_with_its_own_loss(follow):
    smaller = {"n_timesteps: 80000": "n_timesteps: 4000", "--seeds 0 1 2 3 4": "--seeds 0"}
    _, measured = follow("project_research.md", smaller)
    asymmetry = dict(re.findall(r"(\w+): asymmetry ([\d.]+)", measured))
    assert float(asymmetry["mirror_ppo"]) < float(asymmetry["ppo_extra"]) / 2
