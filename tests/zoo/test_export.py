"""The ``export`` command."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tests.exporting.helpers import onnx_session
from tests.zoo.helpers import ROOT, run_folder, tiny_config

pytest.importorskip("onnxscript")
PAGE = (ROOT / "docs/export.md").read_text("utf-8")


def returns_in(printed):
    return list(map(float, re.findall("Episode Reward: (.*)", printed)))


def test_the_manuals_script_earns_what_enjoy_reports_without_torch_or_sb3(command):
    train, enjoy, export = re.findall("^sb3-extra (.*)", PAGE, re.M)
    command(f"{train.replace('200000', '40000')} --seed 0 --eval-freq -1 -params n_steps:64")
    reported = returns_in(command(enjoy))
    assert "Wrote policy.onnx" in command(export)

    script = re.search(r'```python title="play.py"\n(.*?)```', PAGE, re.S)[1]
    block = "import sys; sys.modules.update(dict.fromkeys(['torch', 'sb3_extra', 'stable_baselines3', 'onnx']))\n"
    printed = subprocess.run([sys.executable, "-c", block + script], capture_output=True, text=True, check=True).stdout
    assert returns_in(printed) == reported[:2]
    assert max(reported) > -500  # which a policy that does nothing earns


def test_a_released_run_is_exported_with_the_statistics_of_the_chosen_model(command):
    shutil.copytree(ROOT / "tests/released/runs_0.1.0", "logs")
    flags = "--algo acer --env Pendulum-v1 --load-best"
    wanted = returns_in(command(f"enjoy {flags} --no-render -n 10"))
    command(f"export {flags}")
    session = onnx_session(run_folder("acer", env="Pendulum-v1") / "best_model.onnx")
    env, total = gym.make("Pendulum-v1"), 0.0
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        observation, reward, *_ = env.step(session.run(None, {"observation": observation[None]})[0][0])
        total += reward
    assert [total] == pytest.approx(wanted, abs=0.006)


def test_wrappers_that_the_file_cannot_hold_are_named(command):
    wrapper = "gymnasium.wrappers.TimeAwareObservation"
    command(f"train --env CartPole-v1 {tiny_config('trpo_extra', frame_stack=2, env_wrapper=wrapper)}")
    printed = command("export --algo trpo_extra --env CartPole-v1 -o ship/policy.pt2")
    assert "TimeAwareObservation, VecFrameStack(n_stack=2)" in printed
    assert Path("ship/policy.pt2").is_file()


def test_zoos_own_ppo_is_exported_and_its_other_algorithms_are_refused(command, refusal):
    for algo in ("ppo", "a2c"):
        command(f"train --algo {algo} --env CartPole-v1 -n 32 --eval-freq -1 -params n_envs:1 n_steps:32")
    assert "Note" not in command("export --algo ppo --env CartPole-v1 -f logs -o policy.onnx")
    assert onnx_session("policy.onnx").run(None, {"observation": np.zeros((3, 4), np.float32)})[0].shape == (3,)
    assert "a2c cannot be exported" in refusal("export --algo a2c --env CartPole-v1 -f logs")
    assert "ends in .onnx" in refusal("export --algo ppo --env CartPole-v1 -f logs -o policy.pt")
