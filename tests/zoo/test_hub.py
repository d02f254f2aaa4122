"""``push_to_hub`` and ``load_from_hub``, against a folder that stands in for the Hub."""

import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest

from tests.zoo.helpers import final_model, tiny_config


@pytest.fixture
def hub(monkeypatch, tmp_path):
    import huggingface_hub

    root = tmp_path / "mock-hub"

    def download(repo_id, filename, **_):
        if not (root / repo_id / filename).exists():
            raise huggingface_hub.errors.RemoteEntryNotFoundError(filename, response=Mock(headers={}))
        return str(root / repo_id / filename)

    api = Mock(spec=huggingface_hub.HfApi)
    api.snapshot_download = lambda repo_id, local_dir: Path(local_dir).mkdir(parents=True, exist_ok=True)
    api.upload_folder = lambda repo_id, folder_path, **_: shutil.copytree(
        folder_path, root / repo_id, dirs_exist_ok=True
    )
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: api)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return root


@pytest.mark.parametrize("normalize", [False, True])
def test_the_model_cards_commands_work(command, hub, monkeypatch, normalize):
    command(f"train {tiny_config('ppo_penalty', normalize=normalize)} -n 32")
    weights = final_model("ppo_penalty").policy.parameters_to_vector()
    score = re.search("Mean reward.*", command("enjoy --algo ppo_penalty --no-render -n 300"))[0]
    command("push_to_hub --algo ppo_penalty --env CartPole-v1 -f logs -orga org -name pole -n 5")
    card = (hub / "org/pole/README.md").read_text()
    assert (hub / "org/pole/replay.mp4").stat().st_size > 0
    assert "library_name: stable-baselines3" in card and 'pip install "sb3_extra[' in card
    assert "rl_zoo3" not in card

    shutil.rmtree("logs")
    commands = {name: f"{name} {flags}" for name, flags in re.findall(r"sb3-extra (\w+) (.*)", card)}
    monkeypatch.setenv(*re.search(r"(\w+)=(\w+) sb3-extra load_from_hub", card).groups())
    command(commands["load_from_hub"])
    np.testing.assert_array_equal(final_model("ppo_penalty").policy.parameters_to_vector(), weights)
    assert score in command(f"{commands['enjoy']} --no-render -n 300")
    command(f"{commands['train']} -n 1 -params n_steps:8")
    command(f"{commands['push_to_hub']} --no-render")
    assert (hub / "org/pole/README.md").read_text() != card


def test_the_card_of_zoos_own_algorithm_is_zoos(command, hub):
    command("train --algo a2c -n 5 -params n_envs:1")
    command("push_to_hub --algo a2c --env CartPole-v1 -f logs -orga org --no-render")
    card = (hub / "org/a2c-CartPole-v1/README.md").read_text()
    assert "python -m rl_zoo3.enjoy" in card and "sb3-extra" not in card


def test_an_env_id_with_a_dot_reaches_the_hub(command, hub, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Fall-9.8-v0", gym.spec("CartPole-v1").entry_point, max_episode_steps=5)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    command(f"train {tiny_config('ppo_penalty')} --env {spec.id} -n 32")
    command(f"push_to_hub --algo ppo_penalty --env {spec.id} -f logs -orga org -name fall --no-render")
    assert (hub / "org/fall/ppo_penalty-Fall-9.8-v0.zip").is_file()


def test_a_forced_download_replaces_no_other_run(command, refusal, hub, monkeypatch):
    monkeypatch.setenv("TRUST_REMOTE_CODE", "True")
    command(f"train {tiny_config('ppo_penalty')} -n 32")
    run = "--algo ppo_penalty --env CartPole-v1 -orga org"
    command(f"push_to_hub {run} --no-render")
    assert "holds other runs" in refusal(f"load_from_hub {run} -f logs --exp-id -1 --force")
    assert final_model("ppo_penalty").num_timesteps == 32
    for _ in range(2):
        command(f"load_from_hub {run} -f flat --exp-id -1 --force")
    assert Path("flat/ppo_penalty/CartPole-v1.zip").exists()
