"""
Train the ``default`` entries on Parking-v0, with its Dict actions and with a Box in their place.

    python benchmarks/parking.py

It makes each run that benchmarks/parking_results.json lacks, and then rewrites the table in docs/actions.md.
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from benchmarks._box_actions import BoxWithArgmax  # noqa: E402
from benchmarks._commit import commit  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402

RECORDS = ROOT / "benchmarks/parking_results.json"
ALGORITHMS = {"ppo_extra": "PPO", "trpo_extra": "TRPO", "acer": "ACER"}
ACTIONS = {"Dict": None, "Box with an argmax": BoxWithArgmax}
SEEDS, STEPS, EPISODES = (10, 11, 12), 100_000, 200


def train_and_score(algo: str, wrapper: type | None, seed: int) -> dict[str, float]:
    from stable_baselines3.common.env_util import make_vec_env

    import sb3_extra
    from sb3_extra.envs import Parking

    successes = []

    def note_success(step: dict, _: dict) -> None:
        if step["done"]:
            successes.append(step["info"]["is_success"])

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sb3_extra", "train", "--algo", algo, "--env", "Parking-v0", "-f", folder]
        command += ["--seed", str(seed), "-n", str(STEPS), "--eval-freq", "-1", "--verbose", "0", "--device", "cpu"]
        if wrapper is not None:
            command += ["--hyperparams", f"env_wrapper:{wrapper.__module__}.{wrapper.__name__}"]
        variables = {**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        subprocess.run(command, check=True, cwd=ROOT, env=variables, stdout=subprocess.DEVNULL)
        model = getattr(sb3_extra, ALGORITHMS[algo]).load(
            Path(folder, algo, "Parking-v0_1/Parking-v0.zip"), device="cpu"
        )
    env = make_vec_env(Parking, 8, seed=1000 + seed, wrapper_class=wrapper)
    _, lengths = sb3_extra.evaluate_policy(model, env, EPISODES, callback=note_success, return_episode_rewards=True)
    return {"success_rate": sum(successes) / EPISODES, "episode_length": round(float(sum(lengths)) / EPISODES, 1)}


def table(records: dict[str, dict[str, float]]) -> str:
    lines = ["| Algorithm | Actions | Success, by seed | Steps an episode, by seed |", "|---|---|---|---|"]
    for algo, actions in product(ALGORITHMS, ACTIONS):
        runs = [records[f"{algo}, {actions}, seed {seed}"] for seed in SEEDS]
        rates = ", ".join(f"{run['success_rate']:.1%}" for run in runs)
        lines.append(f"| `{algo}` | {actions} | {rates} | {', '.join(str(run['episode_length']) for run in runs)} |")
    return "\n".join(lines)


def main() -> None:
    records = json.loads(RECORDS.read_text()) if RECORDS.exists() else {}
    for (actions, wrapper), algo, seed in product(ACTIONS.items(), ALGORITHMS, SEEDS):
        if (name := f"{algo}, {actions}, seed {seed}") not in records:
            records[name] = {**train_and_score(algo, wrapper, seed), "commit": commit()}
            print(name, records[name], flush=True)
            RECORDS.write_text(json.dumps(records, indent=1) + "\n")
    write_block(ROOT / "docs/actions.md", "parking", table(records))


if __name__ == "__main__":
    main()
