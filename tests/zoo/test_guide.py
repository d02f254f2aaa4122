"""The commands of docs/runs.md, in their order, on smaller budgets."""

import csv
import itertools
import re
import signal
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from tests.zoo.helpers import ROOT, final_model
from tests.zoo.test_study import started  # noqa: F401

PAGE = (ROOT / "docs/runs.md").read_text("utf-8")
SMALLER = {"-n 60000": "-n 400", "-n 20000": "-n 200", "--trials 12": "--trials 2", "--seeds 0 1 2": "--seeds 0"}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.S | re.M)


@pytest.fixture
def dock():
    Path("dock.py").write_text(blocks("python")[0])
    gym.registry.pop("Dock-v0", None)  # The test of the manual's examples has run the same code.
    yield
    gym.registry.pop("Dock-v0", None)
    sys.modules.pop("dock", None)


@pytest.mark.usefixtures("started")
def test_from_an_env_in_a_file_to_an_exported_policy(command, dock, monkeypatch):
    script = re.sub("|".join(SMALLER), lambda found: SMALLER[found[0]], "".join(blocks("bash")).replace("\\\n", ""))
    train, resume, enjoy, tune, compare, export = (line.removeprefix("sb3-extra ") for line in script.splitlines())
    step, count = gym.wrappers.OrderEnforcing.step, itertools.count()

    def step_or_stop(env, action):
        if next(count) == 200:
            signal.raise_signal(signal.SIGTERM)
        return step(env, action)

    monkeypatch.setattr(gym.wrappers.OrderEnforcing, "step", step_or_stop)
    with pytest.raises(SystemExit, match="143"):
        command(train)
    assert final_model("acer", env="Dock-v0").num_timesteps < 400
    assert "Loading replay buffer" in command(resume)
    assert final_model("acer", env="Dock-v0").num_timesteps >= 400
    assert "Mean reward" in command(enjoy)

    quick = "--score-episodes 2 --eval-episodes 1 -params n_steps:64 n_envs:1"
    assert "Wrote tuning/best.yml" in command(f"{tune} --seeds 0 {quick}")

    command(compare := f"{compare} {quick}")
    with Path("study/scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["algo"] for row in rows] == ["ppo", "ppo_extra", "tuned"]
    assert ", ".join(f"`{name}`" for name in rows[0]) in (ROOT / "docs/studies.md").read_text("utf-8")
    assert Path("study/curves.png").exists() and "| tuned | 1 | -" in Path("study/report.md").read_text("utf-8")
    assert command(compare).count("finished earlier") == 3

    command(export)
    assert Path("policy.onnx").stat().st_size > 0
