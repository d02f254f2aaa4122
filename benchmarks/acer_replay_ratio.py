"""Measure how many env steps replay saves ACER on CartPole, and draw the plot of docs/acer.md."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from sb3_extra import ACER  # noqa: E402

ENV, N_ENVS = "CartPole-v1", 8
RATIOS, SEEDS = (0, 1, 4, 8), range(5)
#: The score is the mean return of this many latest training episodes, read at this interval.
WINDOW, INTERVAL = 20, 800
#: A run lasts for the plotted steps, and beyond them until it reaches the threshold or the limit.
THRESHOLD, PLOTTED_STEPS, LIMIT = 300, 32_000, 200_000


def run(ratio: int, seed: int) -> dict[str, Any]:
    env = VecNormalize(make_vec_env(ENV, N_ENVS))
    model = ACER("MlpPolicy", env, replay_ratio=ratio, stats_window_size=WINDOW, seed=seed, device="cpu")
    env.seed(seed * N_ENVS)  # the envs take seeds in a row, and no two runs should share one
    scores, reached = [], None
    while model.num_timesteps < (PLOTTED_STEPS if reached else LIMIT):
        model.learn(INTERVAL, log_interval=None, reset_num_timesteps=False)
        scores.append(round(float(np.mean([episode["r"] for episode in model.ep_info_buffer])), 1))
        if reached is None and scores[-1] >= THRESHOLD:
            reached = model.num_timesteps
    print(f"ratio {ratio}, seed {seed}: reached {THRESHOLD} at step {reached}", flush=True)
    return {"ratio": ratio, "seed": seed, "reached": reached, "scores": scores[: PLOTTED_STEPS // INTERVAL]}


def draw(runs: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    curves, dots = figure.subplots(1, 2, width_ratios=(3, 2))
    steps = np.arange(INTERVAL, PLOTTED_STEPS + 1, INTERVAL)
    for index, ratio in enumerate(RATIOS):
        own, color = [each for each in runs if each["ratio"] == ratio], f"C{index}"
        scores = np.array([each["scores"] for each in own])
        curves.plot(steps, scores.mean(axis=0), color=color, label=f"replay ratio {ratio}")
        curves.fill_between(steps, scores.min(axis=0), scores.max(axis=0), color=color, alpha=0.15, linewidth=0)
        for offset, each in zip(np.linspace(-0.2, 0.2, len(own)), own, strict=True):
            dots.plot(index + offset, each["reached"] or LIMIT, "o" if each["reached"] else "^", color=color)
    curves.set(title=f"{ENV}: mean and range of {len(SEEDS)} seeds", xlabel="env steps")
    curves.set(ylabel=f"mean return of the last {WINDOW} episodes", xlim=(0, PLOTTED_STEPS), ylim=(0, 510))
    curves.legend(loc="upper left", frameon=False)
    curves.xaxis.set_major_formatter(EngFormatter(sep=""))
    dots.set(title=f"Env steps to reach {THRESHOLD}, per seed", xlabel="replay ratio", ylim=(0, None))
    dots.set_xticks(range(len(RATIOS)), map(str, RATIOS))
    dots.yaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in (curves, dots):
        axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, default=ROOT / "benchmarks" / "results" / "acer_replay_ratio.json")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "img" / "acer_replay_ratio.png")
    parser.add_argument("--redraw", action="store_true", help="draw from the record, without training")
    args = parser.parse_args()
    if not args.redraw:
        th.set_num_threads(1)
        lines = [json.dumps(run(ratio, seed)) for ratio in RATIOS for seed in SEEDS]
        args.record.parent.mkdir(parents=True, exist_ok=True)
        args.record.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
    draw(json.loads(args.record.read_bytes()), args.plot)


if __name__ == "__main__":
    main()
