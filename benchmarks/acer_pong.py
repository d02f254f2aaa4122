"""Record a run folder of ACER on Pong, and draw its curve and GIF. docs/acer.md has the command of the run."""

import argparse
import json
import sys
from pathlib import Path

import ale_py  # noqa: F401  (registers the games)
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecFrameStack

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from sb3_extra import ACER  # noqa: E402

ENV, FRAME_SKIP, WINDOW, GIF_STEPS = "PongNoFrameskip-v4", 4, 20, 240
RECORD, IMAGES = ROOT / "benchmarks/results/acer_pong.json", ROOT / "docs/img"


def record(folder: Path) -> dict[str, list[int]]:
    """The finished training games in order. The monitors count frames, and the agent's steps are a fourth of those."""
    games = load_results(str(folder))
    columns = {"steps": games["l"].cumsum() // FRAME_SKIP, "scores": games["r"]}
    return {name: [int(each) for each in column] for name, column in columns.items()}


def draw(steps: list[int], scores: list[int]) -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, scores, ".", alpha=0.3, markersize=3, label="one game")
    means = np.convolve(scores, np.full(WINDOW, 1 / WINDOW), "valid")
    axes.plot(steps[WINDOW - 1 :], means, color="C0", label=f"mean of the last {WINDOW}")
    axes.set(title="ACER on Pong, one seed", xlabel="steps of the finished games", ylabel="score", ylim=(-22, 22))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="upper left", frameon=False)
    axes.grid(alpha=0.3)
    return figure


def play(model_file: Path) -> list[Image.Image]:
    """The start of one game, with actions sampled as in training."""
    env = VecFrameStack(make_atari_env(ENV, seed=0), 4)
    model, observations, frames = ACER.load(model_file, device="cpu", seed=0), env.reset(), []
    for _ in range(GIF_STEPS):
        observations = env.step(model.predict(observations)[0])[0]
        frames.append(Image.fromarray(env.get_images()[0]))
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as logs/acer/PongNoFrameskip-v4_1")
    folder = parser.parse_args().folder
    games = record(folder)
    RECORD.write_text(json.dumps(games) + "\n", encoding="utf-8")
    draw(games["steps"], games["scores"]).savefig(IMAGES / "acer_pong.png", dpi=100)
    first, *rest = play(max(folder.glob("*.zip"), key=lambda path: path.stat().st_mtime))
    first.save(IMAGES / "acer_pong.gif", save_all=True, append_images=rest, duration=60, loop=0)
    print(f"{np.mean(games['scores'][-WINDOW:]):.2f} over the last {WINDOW} games, after {games['steps'][-1]} steps")


if __name__ == "__main__":
    main()
