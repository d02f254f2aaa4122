"""``ppo_extra`` takes Zoo's settings for ``ppo``."""

import gymnasium as gym
import pytest
import yaml

import sb3_extra
from sb3_extra.zoo._catalog import shipped_config, zoo_config
from tests.zoo.helpers import final_model, run_folder, saved_config


def test_it_trains_with_the_settings_that_ppo_trains_with(command):
    for algo in ("ppo", "ppo_extra"):
        command(f"train --algo {algo} -n 256 -params n_epochs:1")
    assert saved_config("ppo_extra") == {**saved_config("ppo"), "n_timesteps": 256}
    model = final_model("ppo_extra")
    assert (model.n_envs, model.n_steps, model.clip_range(0.5)) == (8, 32, pytest.approx(0.1))


def test_every_entry_of_zoos_is_accepted_and_only_two_are_replaced():
    from sb3_extra.zoo._config.file import read_entry
    from sb3_extra.zoo._config.settings import checked_settings

    zoos, ours = (yaml.safe_load(path.read_bytes()) for path in (zoo_config("ppo"), shipped_config("ppo_extra")))
    for name, entry in zoos.items():
        checked = checked_settings(read_entry(str(zoo_config("ppo")), [name]), sb3_extra.PPO)
        assert set(checked) == set(entry)
    assert set(ours) & set(zoos) == {"default", "MountainCarContinuous-v0"}


def test_every_mujoco_task_gets_an_entry_that_normalises():
    from sb3_extra.zoo._config.lookup import find_entry

    mujoco = {name for name, spec in gym.registry.items() if "mujoco" in str(spec.entry_point) and spec.version == 5}
    entries = [find_entry("ppo_extra", name).values for name in mujoco]
    assert entries and all(entry["norm_obs"] and entry["norm_reward"] for entry in entries)


def test_every_mlp_entry_of_zoos_takes_the_fast_path(command, tmp_path):
    """On an installed env of the entry's kind: all of these have flat observations."""
    entries = yaml.safe_load(zoo_config("ppo").read_bytes())
    plain = {name: entry for name, entry in entries.items() if entry["policy"] == "MlpPolicy"}
    assert len(plain) > 30
    for name, entry in plain.items():
        small = {"n_envs": 1, "n_steps": 8, "batch_size": 8, "n_epochs": 1, "n_timesteps": 8, "env_wrapper": None}
        (tmp_path / "one.yml").write_text(yaml.safe_dump({"default": entry | small}))
        env = "CartPole-v1" if name.startswith("MiniGrid") else "Pendulum-v1"
        printed = command(f"train --algo ppo_extra --env {env} -conf one.yml --eval-freq -1")
        assert "Using the fast path" in printed and "Using torch" not in printed, name


def test_the_default_entry_is_fitted_and_a_users_file_borrows_nothing(command, refusal, tmp_path):
    command("train --algo ppo_extra --env Blackjack-v1 -n 8 -params n_steps:8 batch_size:8")
    assert final_model("ppo_extra", env="Blackjack-v1").observation_space.shape == (32 + 11 + 2,)
    (tmp_path / "mine.yml").write_text("Acrobot-v1: {policy: MlpPolicy, n_timesteps: 8}")
    assert "no entry named CartPole-v1" in refusal("train --algo ppo_extra -conf mine.yml")


def test_the_default_entry_normalises_observations(command):
    command("train --algo ppo_extra --env Parking-v0 -n 128 --eval-freq -1 -params n_steps:8")
    assert final_model("ppo_extra", env="Parking-v0").policy.obs_normalizer.count == 128


def test_each_ppo_goes_on_from_the_others_run(command):
    small = "-n 32 -params n_envs:1 n_epochs:1 batch_size:32 normalize:True"
    command(f"train --algo ppo {small}")
    for algo, other in (("ppo_extra", "ppo"), ("ppo", "ppo_extra")):
        printed = command(f"train --algo {algo} -i {run_folder(other)}/CartPole-v1.zip {small}")
        assert f"{run_folder(other)}/CartPole-v1/vecnormalize.pkl" in printed
    assert sb3_extra.PPO.load(run_folder("ppo", 2) / "CartPole-v1.zip")._n_updates == 3
