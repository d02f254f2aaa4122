"""Plots, videos and benchmark tables."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tests.zoo.helpers import run_folder, tiny_config

pytestmark = pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")


def frames(path):
    from moviepy import VideoFileClip

    with VideoFileClip(str(path)) as clip:
        return np.array(list(clip.iter_frames()), dtype=int)


def test_plots_draw_ours_beside_zoos_algorithms(command):
    from matplotlib import pyplot as plt

    small = "-n 128 --eval-freq 64 --eval-episodes 2 --seed 0 -params n_envs:1 n_steps:64 batch_size:64"
    for flags in (tiny_config("ppo_penalty"), "--algo ppo", "--algo trpo") * 2:
        command(f"train {flags} {small}")
    command("all_plots -a ppo_penalty ppo trpo -e CartPole-v1 -f logs -o scores")
    lines = {line.get_label(): line.get_ydata() for line in plt.gca().lines}
    assert list(lines) == ["PPO_PENALTY-logs", "PPO-logs", "TRPO-logs"]
    evaluations = np.load(run_folder("ppo_penalty") / "evaluations.npz")["results"]
    np.testing.assert_allclose(lines["PPO_PENALTY-logs"], evaluations.mean(axis=1))
    assert set(lines) == set(pickle.loads(Path("scores.pkl").read_bytes())["CartPole-v1"])
    plt.close("all")

    assert "PPO_PENALTY" in command("plot_from_file -i scores -o scores.png --format png")
    assert plt.imread("scores.png").std() > 0
    plt.close("all")

    command("plot_train -a ppo_penalty -e CartPole-v1 -f logs -w 2")
    assert sorted(line.get_label() for line in plt.gca().lines) == ["CartPole-v1_1", "CartPole-v1_2"]
    plt.close("all")


def test_record_video_shows_a_moving_agent(command):
    command(f"train {tiny_config('ppo_penalty')} -n 32")
    command("record_video --algo ppo_penalty -n 6 --no-render")
    (video,) = run_folder("ppo_penalty").glob("videos/*.mp4")
    pictures = frames(video)
    assert len(pictures) >= 6 and np.abs(pictures[5] - pictures[0]).max() > 100


def test_record_training_joins_every_model_and_keeps_the_users_files(command, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Neither "python" nor "ffmpeg" is needed there.
    command(f"train {tiny_config('ppo_penalty', normalize=True)} -n 64 --save-freq 64 --eval-freq -1")
    folder = Path("my videos; $(touch x)")
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    printed = command(f"record_training --algo ppo_penalty -n 4 --gif -o '{folder}'")
    parts = list(folder.glob("*-ppo_penalty-*.mp4"))
    assert len(parts) == 2
    assert len(frames(folder / "training.mp4")) == pytest.approx(sum(len(frames(part)) for part in parts), abs=1)
    assert (folder / "training.gif").exists() and f"Saved {folder / 'training.mp4'}" in printed
    assert (folder / "notes.txt").read_text() == "mine" and not Path("x").exists()


def test_benchmark_scores_every_run_without_the_hub(command, monkeypatch):
    spec = gym.envs.registration.EnvSpec("tests/Short-v0", gym.spec("CartPole-v1").entry_point, max_episode_steps=5)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    command(f"train {tiny_config('ppo_penalty')} --env {spec.id} -n 32")
    command(f"train {tiny_config('ppo_penalty')} --env Acrobot-v1 -n 32")
    (run_folder("ppo_penalty", env="Acrobot-v1") / "Acrobot-v1.zip").unlink()
    printed = command("benchmark --log-dir logs --no-hub -n 50")
    rows = [line.replace(" ", "") for line in Path("benchmark.md").read_text().splitlines() if "ppo_penalty" in line]
    assert rows == ["|ppo_penalty|tests-Short-v0|5|0|0k|50|10|"]
    assert "Error during evaluation, skipping" in printed


def test_benchmark_shows_the_latest_models_score(command):
    for length in (3, 5):
        command(f"train {tiny_config('ppo_penalty', env_kwargs={'max_episode_steps': length})} -n 32 -f 'a [b]'")
        Path(f"a [b]/ppo_penalty/CartPole-v1_{length}0").mkdir()  # A later run that left no model.
        command("benchmark --log-dir 'a [b]' -n 30")
        assert f"|ppo_penalty|CartPole-v1|{length}|0|" in Path("benchmark.md").read_text().replace(" ", "")


def test_benchmark_does_not_ask_the_hub_for_a_missing_model(command, monkeypatch):
    monkeypatch.setattr("sb3_extra.zoo._commands.enjoy.download", lambda *_: pytest.fail("asked the Hub"))
    records = Path("rl-trained-agents/ppo/CartPole-v1_1/CartPole-v1")
    records.mkdir(parents=True)
    (records / "args.yml").write_text("env: CartPole-v1")
    assert "no model was found" in command("benchmark")
