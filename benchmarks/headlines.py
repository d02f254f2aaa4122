"""Write the README's figures from the records of speed.py and untuned.py."""

import argparse
import json
import sys
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from benchmarks import speed  # noqa: E402
from benchmarks._learning import untuned  # noqa: E402
from benchmarks._learning.records import read_all  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from sb3_extra.zoo._markdown import table  # noqa: E402

#: A row of speed.py, what it runs, and the peer to name.
SPEEDS = [
    ("policy-cartpole", "CartPole", "SB3 PPO"),
    ("policy-cheetah", "HalfCheetah", "SB3 PPO"),
    ("policy-masks", "Action masks", "sb3-contrib MaskablePPO"),
    ("policy-lstm", "An LSTM", "sb3-contrib RecurrentPPO"),
    ("rltools-same-env", "Pendulum", "RLtools PPO"),
    ("ppo-cheetah-8", "HalfCheetah", "SBX PPO"),
    ("trpo-cheetah-8", "HalfCheetah", "sb3-contrib TRPO"),
]


def speeds() -> str:
    rows = []
    for row, task, peer in SPEEDS:
        results = json.loads((speed.RECORDS / f"{row}.json").read_bytes())["results"]
        ours = next(iter(results))
        rows.append([f"`{ours.split()[0]}`", task, peer, f"{median(speed.ratios(results[ours], results[peer])):.1f}"])
    return table(["Ours", "On", "Peer", "Times as fast"], rows)


def scores() -> str:
    return untuned.summary(untuned.current_cells(read_all(ROOT / "benchmarks/untuned_results")))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    write_block(ROOT / "README.md", "speeds", speeds())
    write_block(ROOT / "README.md", "scores", scores())


if __name__ == "__main__":
    main()
