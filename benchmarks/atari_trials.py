"""Try each shipped ``atari`` entry on Breakout: do its steps keep their size, and does its critic fit?"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from stable_baselines3.common.monitor import load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks._commit import commit  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from sb3_extra.zoo import _markdown as markdown  # noqa: E402

ENV, STEPS, WINDOW = "BreakoutNoFrameskip-v4", 100_000, 50
ALGOS = ("ppo_extra", "ppo_penalty", "acer", "trpo_extra", "npg", "trpo_vine", "acktr", "deep_ga")
#: One generation of the paper's size is longer than the trial.
OVERRIDES = {"deep_ga": ["population_size:30", "n_elite_episodes:1", "max_episode_steps:300"]}
SCALARS = ("kl", "target_kl", "explained_variance")
PAGE = ROOT / "docs/results.md"


def train(algo: str) -> dict[str, list[float]]:
    """Return the scores of the training games, and those of ``SCALARS`` that the algorithm logs."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"train --algo {algo} --env {ENV} --seed 0 -n {STEPS} --eval-freq -1 --num-threads 1".split()
        flags += ["--hyperparams", *OVERRIDES[algo]] if algo in OVERRIDES else []
        subprocess.run([sys.executable, "-m", "sb3_extra", *flags, "-f", folder, "-tb", folder], check=True, cwd=ROOT)
        (events,) = Path(folder).rglob("events.*")
        log = EventAccumulator(str(events)).Reload()
        logged = [name for name in SCALARS if f"train/{name}" in log.Tags()["scalars"]]
        series = {name: [round(event.value, 6) for event in log.Scalars(f"train/{name}")] for name in logged}
        return {"scores": load_results(f"{folder}/{algo}/{ENV}_1")["r"].tolist(), **series}


def row(algo: str, record: dict[str, list[float]]) -> list[str]:
    scores, kl, fit = record["scores"], "", ""
    if "target_kl" in record:
        ratios = np.divide(record["kl"], record["target_kl"])
        kl = f"{np.median(ratios):.2f}, {ratios.max():.2f}"
    if "explained_variance" in record:
        fit = f"{np.median(record['explained_variance'][-10:]):.2f}"
    return [algo, f"{np.mean(scores[:WINDOW]):.1f}", f"{np.mean(scores[-WINDOW:]):.1f}", kl, fit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", choices=ALGOS, default=ALGOS)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/atari_results", help="a record a run")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    paths = {algo: args.results / f"{algo}.json" for algo in ALGOS}
    for algo in args.algos:
        if not paths[algo].exists():
            paths[algo].write_text(json.dumps({**train(algo), "commit": commit()}) + "\n", encoding="utf-8")
    if all(path.exists() for path in paths.values()):
        header = [f"First {WINDOW} games", f"Last {WINDOW}", "KL / target: median, largest", "Explained variance"]
        rows = [row(algo, json.loads(path.read_bytes())) for algo, path in paths.items()]
        write_block(PAGE, "atari", markdown.table(["Algorithm", *header], rows))


if __name__ == "__main__":
    main()
