"""Train SB3's PPO and ours with RL Zoo's settings, and draw the README's picture. Run it on a quiet machine."""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks import speed_rows  # noqa: E402
from benchmarks._commit import commit  # noqa: E402
from sb3_extra.zoo import register  # noqa: E402

RECORD, IMAGE = ROOT / "benchmarks/results/time_to_policy.json", ROOT / "docs/img/time_to_policy.png"
ALGOS = {"ppo_extra": "sb3_extra.PPO", "ppo": "SB3's PPO"}
#: The mean return of the last ``WINDOW`` training episodes that counts as good.
GOOD = {"CartPole-v1": 475, "Pendulum-v1": -300}
SEEDS, WINDOW = (10, 11, 12, 13, 14), 20
FLAGS = ("--device", "cpu", "--eval-freq", "-1", "--verbose", "0")


def measure() -> list[dict[str, Any]]:
    """Make the runs one at a time, with the two algorithms in turn."""
    register()
    from stable_baselines3.common.monitor import load_results

    from sb3_extra.zoo._study.runner import Runner  # These import RL Zoo, which patches Gymnasium.
    from sb3_extra.zoo._study.runs import RunSpec

    runs = []
    with tempfile.TemporaryDirectory() as study, closing(Runner(1, tell=print)) as runner:
        specs = [RunSpec(algo, env, seed, Path(study), FLAGS, 10) for env, seed, algo in product(GOOD, SEEDS, ALGOS)]
        for spec, result, error, _ in runner.run_all(specs):
            if result is None:
                sys.exit(f"{spec.algo} on {spec.env} failed: {error}")
            episodes = load_results(str(result.folder))
            means = episodes["r"].rolling(WINDOW, min_periods=1).mean()
            rows = np.linspace(0, len(episodes) - 1, 150).astype(int)
            curve = np.column_stack([episodes["t"], means])[rows].round(2).tolist()
            runs.append({"algo": spec.algo, "env": spec.env, "seed": spec.seed, "commit": commit(), "curve": curve})
    return runs


def seconds_to_good(curve: np.ndarray, good: float) -> float:
    """Infinite for a run that never gets there."""
    return min(curve[curve[:, 1] >= good, 0], default=np.inf)


def draw(runs: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, (env, good) in zip(figure.subplots(1, len(GOOD)), GOOD.items(), strict=True):
        for number, (algo, name) in enumerate(ALGOS.items()):
            curves = [np.array(run["curve"]) for run in runs if (run["algo"], run["env"]) == (algo, env)]
            lines = [axes.plot(*curve.T, color=f"C{number}", linewidth=1, alpha=0.8)[0] for curve in curves]
            seconds = np.median([seconds_to_good(curve, good) for curve in curves])
            lines[0].set_label(f"{name}: {seconds:.1f} s")
        axes.axhline(good, color="0.4", linestyle=":", linewidth=1)
        axes.legend(title=f"Median time to {good}", loc="lower right")
        axes.set(title=env, xlabel="seconds on one core", ylabel="training return")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draw-only", action="store_true", help="draw the recorded runs")
    if not parser.parse_args().draw_only:
        speed_rows.prepare_environment()
        RECORD.write_text("[\n" + ",\n".join(map(json.dumps, measure())) + "\n]\n", encoding="utf-8")
    draw(json.loads(RECORD.read_bytes())).savefig(IMAGE, dpi=100)


if __name__ == "__main__":
    main()
