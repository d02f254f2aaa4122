"""Run folders that releases wrote. Each one's command.txt says how."""

import csv
import json
import pickle
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.zoo.helpers import ROOT, final_model, run_folder
from tests.zoo.test_study import started  # noqa: F401

ENV = "Pendulum-v1"
RUN = run_folder("acer", env=ENV)


@pytest.fixture(autouse=True)
def released():
    shutil.copytree(ROOT / "tests/released/runs_0.1.0", "logs")


def n_observations(run):
    return round(pickle.loads((run / ENV / "vecnormalize.pkl").read_bytes()).obs_rms.count)


@pytest.mark.parametrize(
    ("choice", "statistics", "returns"),
    [
        ("", "vecnormalize", [-26.53, -89.99, -77.06]),
        ("--load-best", "best_model", [-26.42, -89.96, -77.01]),
        ("--load-checkpoint 64", "rl_model_64_steps", [-26.49, -89.96, -77.03]),
        ("--load-last-checkpoint", "rl_model_64_steps", [-26.49, -89.96, -77.03]),
    ],
)
def test_each_model_scores_what_it_scored_in_the_release(command, choice, statistics, returns):
    printed = command(f"enjoy --algo acer --env {ENV} --no-render -n 30 {choice}")
    assert f"{statistics}.pkl" in printed
    assert list(map(float, re.findall("Episode Reward: (.*)", printed))) == pytest.approx(returns, abs=0.015)


def test_training_goes_on_with_its_statistics_and_replay_buffer(command):
    small = "n_envs:2 n_steps:8 learning_starts:16 buffer_size:200"
    command(f"train --algo acer --env {ENV} -n 32 --save-replay-buffer -i {RUN}/{ENV}.zip -params {small}")
    model, further = final_model("acer", 2, ENV), run_folder("acer", 2, ENV)
    model.load_replay_buffer(further / "replay_buffer.pkl")
    assert len(model.replay_buffer) == 96 + 32
    assert n_observations(further) == n_observations(RUN) + 2 + 32


def test_it_is_finished_and_would_resume_if_it_were_not(command):
    assert "is finished" in command(f"resume {RUN}")
    for name in (f"{ENV}.zip", f"{ENV}/vecnormalize.pkl"):
        Path(RUN, name).unlink()
    assert "Resuming at timestep 64" in command(f"resume {RUN}")
    assert final_model("acer", env=ENV).num_timesteps == 96 and n_observations(RUN) == (2 + 64) + (2 + 32)
    assert np.load(RUN / "evaluations.npz")["timesteps"].tolist() == [48, 96]


@pytest.fixture
def stopped():
    """Two runs of b18eb04 that SIGTERM stopped: ACER at timestep 106, and the GA at 116, both of 192."""
    shutil.rmtree("logs")
    shutil.copytree(ROOT / "tests/released/runs_b18eb04", "logs")


@pytest.mark.usefixtures("stopped")
@pytest.mark.parametrize(
    ("algo", "choice", "returns"),
    [
        ("acer", "", [-26.79, -90.12, -77.17]),
        ("acer", "--load-best", [-26.43, -89.95, -77.02]),
        ("deep_ga", "", [-25.46, -90.49, -76.81]),
    ],
)
def test_a_stopped_runs_models_score_what_they_scored_in_the_release(command, algo, choice, returns):
    printed = command(f"enjoy --algo {algo} --env {ENV} --no-render -n 30 {choice}")
    assert list(map(float, re.findall("Episode Reward: (.*)", printed))) == pytest.approx(returns, abs=0.015)


@pytest.mark.usefixtures("stopped")
@pytest.mark.parametrize(("algo", "timestep"), [("acer", 106), ("deep_ga", 116)])
def test_a_stopped_run_goes_on_to_its_end_under_its_vec_normalize_alone(command, algo, timestep):
    run = run_folder(algo, env=ENV)
    before = n_observations(run)
    assert f"Resuming at timestep {timestep}" in command(f"resume {run}")
    model = final_model(algo, env=ENV)
    assert model.num_timesteps >= 192 and n_observations(run) > before
    assert [name for name in model.policy.state_dict() if "normalizer" in name] == []
    assert "is finished" in command(f"resume {run}")


@pytest.mark.usefixtures("started")
def test_a_half_finished_study_goes_on_to_its_end_with_its_own_settings(command):
    """Seed 0 is finished, seed 1 is stopped, and seed 2 has not begun. The shipped entry has changed since."""
    study = Path(shutil.copytree(ROOT / "tests/released/study_b18eb04", "study_b18eb04"))
    runs = [study / f"ppo_penalty/{ENV}_{number}" for number in (1, 2, 3)]
    finished, score = (runs[0] / f"{ENV}.zip").read_bytes(), json.loads((runs[0] / "score.json").read_text())
    flags = (runs[0] / ENV / "command.txt").read_text().partition("--num-threads=1")[2]
    line = f"compare --algos ppo_penalty --envs {ENV} --seeds 0 1 2 --score-episodes 2 -f {study} {flags}"
    assert command(line).count("Resuming at timestep") == 1

    rows = list(csv.DictReader((study / "scores.csv").read_text().splitlines()))
    assert [study / row["folder"] for row in rows] == runs
    assert all(4096 <= int(row["timesteps"]) < 4096 + 64 for row in rows)
    assert (runs[0] / f"{ENV}.zip").read_bytes() == finished
    assert float(rows[0]["score"]) == pytest.approx(np.mean(score["returns"]), abs=0.05)
    first, *others = (dict(yaml.unsafe_load((run / ENV / "config.yml").read_text())) for run in runs)
    assert first["normalize"] and others == [first, first]
    assert command(line).count("finished earlier") == 3


def test_a_study_keeps_its_runs_once_their_credentials_are_hidden():
    from sb3_extra.zoo._study.runs import RunIndex, RunSpec

    study = Path(shutil.copytree(ROOT / "tests/released/study_b18eb04", "study_b18eb04"))
    run = study / f"ppo_penalty/{ENV}_1"
    recorded = yaml.unsafe_load((run / ENV / "args.yml").read_text())
    recorded["env_kwargs"] = {"api_key": "hunter2"}
    (run / ENV / "args.yml").write_text(yaml.dump(recorded))
    flags = shlex.split((run / ENV / "command.txt").read_text().partition("--num-threads=1")[2])
    spec = RunSpec("ppo_penalty", ENV, 0, study, (*flags, "--env-kwargs", "api_key:'hunter2'"))
    assert [RunIndex().locate(spec).folder for _ in range(2)] == [run, run]
    assert "hunter2" not in (run / ENV / "args.yml").read_text()
