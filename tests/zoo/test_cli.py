"""The command itself, and what ``register`` does and does not change."""

import argparse
import ast
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

import sb3_extra
from sb3_extra.zoo import cli, register
from sb3_extra.zoo._errors import UsageError
from tests.zoo.helpers import ROOT, final_model, run_folder, tiny_config


@pytest.mark.parametrize("name", cli._COMMANDS)
def test_every_command_has_help(command, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        command("--help")
    assert f"\n  {name} " in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        command(f"{name} --help")
    assert "-h, --help" in capsys.readouterr().out


def test_version_needs_neither_torch_nor_zoo():
    command = [sys.executable, "-X", "importtime", "-m", "sb3_extra", "--version"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout == f"sb3-extra {sb3_extra.__version__}\n"
    assert "torch" not in result.stderr and "rl_zoo3" not in result.stderr


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("train", "rl_zoo3", "zoo"),
        ("all_plots", "seaborn", "plots"),
        ("record_video", "moviepy", "video"),
        ("tune", "matplotlib", "plots"),
    ],
)
def test_a_missing_extra_gives_its_pip_command(refusal, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert refusal(name).endswith(f'needs {module}. Install with: pip install "sb3_extra[{extra}]"')


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train --algo ppo_penalty --env CartPol-v1", "CartPole-v1?"),
        ("train --algo ppo_penalty -i absent.zip", "valid path"),
        ("train --algo ppo_penalty --trial-id 0", "needs --storage"),
        ("train --algo ppo_penalty --study-name s", "needs --storage"),
        ("train --algo ppo_penalti", "did you mean ppo_penalty"),
        ("enjoy --algo ppo_penalty", "folder was not found"),
        ("enjoy --algo ppo_penalty -f rl-trained-agents", "folder was not found"),  # Zoo would ask the Hub.
        ("record_training --algo ppo_penalty", "folder was not found"),
        ("benchmark --log-dir .", "no trained models"),
    ],
)
def test_a_wrong_command_line_gets_one_message(refusal, line, words):
    assert words in refusal(line)


class Crashing(gym.Wrapper):
    def step(self, action):
        raise ValueError("a fault in the user's env")


def test_a_crash_keeps_its_traceback_and_a_refusal_can_show_one(command):
    with pytest.raises(ValueError, match="user's env"):
        command(f"train {tiny_config('ppo_penalty', env_wrapper=f'{__name__}.Crashing')}")
    with pytest.raises(UsageError, match="CartPole-v1"):
        command("--traceback train --env CartPol-v1")


def test_zoos_own_algorithm_trains_as_in_stock_zoo(command):
    flags = "--algo ppo --seed 1 -n 64 --eval-freq -1 -params n_envs:1 batch_size:16 n_epochs:1"
    command(f"train {flags}")
    subprocess.run([sys.executable, "-m", "rl_zoo3.train", *flags.split()], check=True, capture_output=True)
    ours, stock = (run_folder("ppo", number) for number in (1, 2))
    np.testing.assert_array_equal(
        *(PPO.load(run / "CartPole-v1.zip").policy.parameters_to_vector() for run in (ours, stock))
    )
    assert (ours / "CartPole-v1/config.yml").read_text() == (stock / "CartPole-v1/config.yml").read_text()
    assert "Mean reward" in command("enjoy --algo ppo -f logs --no-render -n 500")


def test_register_serves_zoos_own_entry_points(monkeypatch):
    from rl_zoo3.train import train
    from rl_zoo3.utils import ALGOS

    register()
    assert "DeceptiveMaze-v0" in gym.registry
    assert ALGOS["trpo"].__module__.startswith("sb3_contrib")
    monkeypatch.setattr(
        sys, "argv", ["train.py", "--algo", "ppo_penalty", "-n", "1", "-params", "n_steps:8", "target_kl:lin_0.1"]
    )
    train()
    assert final_model("ppo_penalty").target_kl(0.5) == pytest.approx(0.05)


def test_a_users_subclass_of_the_manager_keeps_its_changes():
    from rl_zoo3.exp_manager import ExperimentManager

    class Mine(ExperimentManager):
        def read_hyperparameters(self):
            hyperparams, saved = super().read_hyperparameters()
            return {**hyperparams, "gamma": 0.5}, saved

    manager = Mine(argparse.Namespace(), algo="ppo_penalty", env_id="CartPole-v1", log_folder="logs")
    assert manager.setup_experiment()[0].gamma == 0.5
    assert Path(manager.config) == ROOT / "hyperparams" / "ppo_penalty.yml"


@pytest.mark.parametrize(
    "name", ["train", "enjoy", "record_video", "record_training", "benchmark", "push_to_hub", "load_from_hub"]
)
def test_a_command_has_all_of_zoos_flags(command, capsys, name):
    import rl_zoo3

    calls = ast.walk(ast.parse(Path(rl_zoo3.__file__).with_name(f"{name}.py").read_text()))
    adding = [each for each in calls if isinstance(each, ast.Call) and getattr(each.func, "attr", "") == "add_argument"]
    zoos = {flag.value for call in adding for flag in call.args}
    with pytest.raises(SystemExit, match="0"):
        command(f"{name} --help")
    assert len(zoos) > 5 and zoos - set(re.findall(r"-[\w-]+", capsys.readouterr().out)) == set()


def test_the_command_replaces_nothing_in_zoo():
    program = """
import importlib, sys
modules = [importlib.import_module(f"rl_zoo3.{name}") for name in ("train", "enjoy", "utils", "exp_manager")]
holders = [*modules, modules[-1].ExperimentManager]
before = [dict(vars(holder)) for holder in holders]
from sb3_extra.zoo.cli import main
main("train --algo ppo_penalty -n 8 -params n_steps:8".split())
main("enjoy --algo ppo_penalty --no-render -n 1".split())
for holder, earlier in zip(holders, before):
    assert [name for name, value in vars(holder).items() if earlier.get(name, holder) is not value] == []
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("algo", ["acer", "a2c"])
def test_zoos_own_enjoy_plays_a_checkpoint_with_its_own_statistics(command, zoos_enjoy, algo):
    command(f"train --algo {algo} -n 32 --save-freq 16 -params n_envs:1 n_steps:8 normalize:true")
    (run_folder(algo) / "CartPole-v1/vecnormalize.pkl").unlink()  # As in a run that was killed.
    flags = f"--algo {algo} --no-render -n 600 --load-checkpoint 16"
    assert re.search("Mean reward.*", command(f"enjoy -f logs {flags}"))[0] in zoos_enjoy(flags)


def test_an_episode_that_may_never_end_is_reported(command, capsys, monkeypatch):
    monkeypatch.setattr("sb3_extra.zoo._playing.episodes.SUSPECT_LENGTH", 20)
    command(f"train --env Pendulum-v1 {tiny_config('npg')} --eval-freq -1")
    for n_steps, n_warnings in ((19, 0), (60, 1)):
        cli.main(["enjoy", "--algo", "npg", "--env", "Pendulum-v1", "--no-render", "-n", str(n_steps)])
        assert capsys.readouterr().err.count("has not ended after 20 steps") == n_warnings
