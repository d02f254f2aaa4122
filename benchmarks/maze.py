"""Run the GA on the deceptive maze by reward alone and by novelty, and draw where the populations ended up."""

import argparse
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

import sb3_extra.envs  # noqa: E402, F401
from sb3_extra import DeepGA  # noqa: E402

ENV = "DeceptiveMaze-v0"
NOVELTY_WEIGHTS = {"Reward alone": 0.0, "Novelty search": 1.0}


class FinalPositions(BaseCallback):
    """Keeps where each episode ended, generation by generation."""

    def __init__(self) -> None:
        super().__init__()
        self.generations: list[list[np.ndarray]] = []
        self._current: list[np.ndarray] = []

    def _on_step(self) -> bool:
        self._current += [info["terminal_observation"] for info in self.locals["infos"] if "episode" in info]
        return True

    def _on_rollout_end(self) -> None:
        self.generations.append(self._current)
        self._current = []


def elite_reaches_goal(model: DeepGA) -> bool:
    env = gym.make(ENV)
    observation, info = env.reset()
    while "is_success" not in info:
        observation, *_, info = env.step(model.predict(observation)[0])
    return info["is_success"]


def run(config: dict[str, Any], novelty_weight: float, seed: int) -> tuple[bool, list[list[np.ndarray]]]:
    """Return whether the final elite reaches the goal, and each generation's final positions."""
    settings = {**config, "novelty_weight": novelty_weight, "seed": seed}
    env, steps = make_vec_env(ENV, settings.pop("n_envs")), settings.pop("n_timesteps")
    positions = FinalPositions()
    model = DeepGA(env=env, device="cpu", **settings).learn(steps, positions)
    return elite_reaches_goal(model), positions.generations


def draw(results: dict[str, list[tuple[bool, list[list[np.ndarray]]]]], path: Path) -> None:
    maze = gym.make(ENV, render_mode="rgb_array")
    start, _ = maze.reset()
    figure = Figure(figsize=(8, 4.9), layout="constrained")
    for axes, (name, runs) in zip(figure.subplots(1, 2), results.items(), strict=True):
        axes.imshow(maze.render(), extent=(-1, 1, -1, 1))
        earlier = np.concatenate([each for _, generations in runs for each in generations[:-1]])
        last = np.concatenate([generations[-1] for _, generations in runs])
        axes.scatter(*earlier.T, s=2, color="0.6", alpha=0.3, linewidths=0, label="earlier generations")
        axes.scatter(*last.T, s=12, color="tab:blue", alpha=0.7, linewidths=0, label="last generation")
        axes.scatter(*start, s=50, color="tab:red", label="start")
        solved = sum(reached for reached, _ in runs)
        axes.set(title=f"{name}: goal in {solved} of {len(runs)} seeds", xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False, markerscale=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)), help="default: 0 to 9")
    parser.add_argument("--image", type=Path, default=ROOT / "docs/img/maze.png", help="default: docs/img/maze.png")
    args = parser.parse_args(argv)
    config = yaml.safe_load((ROOT / "hyperparams/deep_ga.yml").read_text(encoding="utf-8"))[ENV]
    results = {name: [run(config, weight, seed) for seed in args.seeds] for name, weight in NOVELTY_WEIGHTS.items()}
    for name, runs in results.items():
        solved = [seed for seed, (reached, _) in zip(args.seeds, runs, strict=True) if reached]
        print(f"{name}: the elite reaches the goal in {len(solved)} of {len(runs)} seeds {solved}")
    draw(results, args.image)


if __name__ == "__main__":
    main()
