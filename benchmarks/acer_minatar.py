"""Repeat the ACER paper's experiment on MinAtar: what replay and the trust region save, in steps and in CPU time."""

import argparse
import json
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium.wrappers import TimeLimit
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from stable_baselines3.common.env_util import make_vec_env

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks._commit import commit  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from sb3_extra import ACER  # noqa: E402
from sb3_extra.zoo import _markdown as markdown  # noqa: E402

GAMES, RATIOS, SEEDS = ("breakout", "space_invaders"), (0, 1, 4, 8), (0, 1, 2)
N_ENVS, STEPS, INTERVAL, LONGEST_EPISODE = 16, 2_000_000, 40_000, 5_000
SETTINGS = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64], "activation_fn": th.nn.ReLU}, "device": "cpu"}
PLOT, PAGE = ROOT / "docs/img/acer_minatar.png", ROOT / "docs/acer.md"


class Run(NamedTuple):
    game: str
    ratio: int
    trust_region: bool
    seed: int

    @property
    def name(self) -> str:
        return f"{self.game}_ratio{self.ratio}_{'region' if self.trust_region else 'free'}_seed{self.seed}.json"


def make_env(game: str) -> TimeLimit:
    from minatar.gym import BaseEnv  # GPL, so no extra installs it

    return TimeLimit(BaseEnv(game, use_minimal_action_set=True), LONGEST_EPISODE)


def train(run: Run, steps: int = STEPS) -> dict[str, Any]:
    """Return the mean of the last 100 training episodes, and the CPU time so far, at each interval."""
    env = make_vec_env(lambda: make_env(run.game), N_ENVS)
    model = ACER("MlpPolicy", env, replay_ratio=run.ratio, trust_region=run.trust_region, seed=run.seed, **SETTINGS)
    env.seed(run.seed * N_ENVS)  # the envs take seeds in a row, and no two runs should share one
    scores, seconds, began = [], [], time.process_time()
    while model.num_timesteps < steps:
        model.learn(INTERVAL, log_interval=None, reset_num_timesteps=False)
        scores.append(round(float(np.mean([episode["r"] for episode in model.ep_info_buffer])), 2))
        seconds.append(round(time.process_time() - began, 1))
    return {**run._asdict(), "commit": commit(), "scores": scores, "cpu_seconds": seconds}


def read(folder: Path, game: str, ratio: int, trust_region: bool, key: str) -> np.ndarray:
    """One row a seed."""
    runs = (Run(game, ratio, trust_region, seed) for seed in SEEDS)
    return np.array([json.loads((folder / run.name).read_bytes())[key] for run in runs])


def draw(folder: Path) -> Figure:
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    steps = np.arange(INTERVAL, STEPS + 1, INTERVAL)
    for game, (by_steps, by_time) in zip(GAMES, figure.subplots(len(GAMES), 2, sharey="row"), strict=True):
        for (index, ratio), region in product(enumerate(RATIOS), (True, False)):
            scores, seconds = (read(folder, game, ratio, region, key).mean(axis=0) for key in ("scores", "cpu_seconds"))
            label = f"replay ratio {ratio}{'' if region else ', no trust region'}"
            for axes, x in (by_steps, steps), (by_time, seconds):
                axes.plot(x, scores, "-" if region else ":", color=f"C{index}", label=label)
                axes.grid(True, alpha=0.3)
        by_steps.set(xlabel="env steps", ylabel=f"{game.replace('_', ' ').title()}: return", ylim=(0, None))
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_time.set(xlabel="CPU time (s)")
    figure.legend(*by_steps.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return figure


def table(folder: Path) -> str:
    def cell(game: str, ratio: int, region: bool) -> str:
        finals = read(folder, game, ratio, region, "scores")[:, -5:].mean(axis=1)
        return f"{finals.mean():.1f} ± {finals.std(ddof=1):.1f}"

    rows = [
        [game.replace("_", " ").title(), "trust region" if region else "none", *(cell(game, r, region) for r in RATIOS)]
        for game, region in product(GAMES, (True, False))
    ]
    return markdown.table(["Replay ratio", "", *map(str, RATIOS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=GAMES)
    parser.add_argument("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/minatar_results", help="a record a run")
    args = parser.parse_args()
    th.set_num_threads(1)
    args.results.mkdir(parents=True, exist_ok=True)
    for run in map(Run._make, product(args.games, RATIOS, (True, False), args.seeds)):
        if not (path := args.results / run.name).exists():
            path.write_text(json.dumps(record := train(run)) + "\n", encoding="utf-8")
            print(f"{run}: {record['scores'][-1]} in {record['cpu_seconds'][-1]} s", flush=True)
    if all((args.results / Run(*each).name).exists() for each in product(GAMES, RATIOS, (True, False), SEEDS)):
        draw(args.results).savefig(PLOT, dpi=100)
        write_block(PAGE, "minatar", table(args.results))


if __name__ == "__main__":
    main()
