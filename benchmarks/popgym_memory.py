"""Score LSTM policies on POPGym's RepeatPreviousEasy, beside RecurrentPPO and beside themselves without memory."""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks._commit import commit  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from sb3_extra import ACER, PPO, TRPO  # noqa: E402
from sb3_extra.zoo import _markdown as markdown  # noqa: E402

ENV, N_ENVS, STEPS, EPISODES = "popgym:popgym-RepeatPreviousEasy-v0", 16, 150_000, 50
RECORD, PAGE = ROOT / "benchmarks/results/popgym_memory.json", ROOT / "docs/memory.md"
#: An action's reward comes at once, so nothing is gained by looking ahead.
SHARED = {"gamma": 0.5, "device": "cpu"}
CLIPPING = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": 5e-3}
ALGORITHMS: dict[str, tuple[Any, dict[str, Any]]] = {
    "PPO": (PPO, CLIPPING),
    "TRPO": (TRPO, {"n_steps": 32, "target_kl": 0.03, "cg_max_steps": 10, "cg_damping": 0.001, "n_critic_updates": 1}),
    "ACER": (ACER, {"n_steps": 16, "learning_rate": 5e-3, "replay_ratio": 2, "buffer_size": 10_000, "ent_coef": 1e-4}),
    "sb3-contrib's RecurrentPPO": (RecurrentPPO, CLIPPING),
}


def run(name: str, has_memory: bool, seed: int) -> dict[str, Any]:
    algorithm, settings = ALGORITHMS[name]
    policy, memory = ("MlpLstmPolicy", {"lstm_hidden_size": 32}) if has_memory else ("MlpPolicy", {})
    env = make_vec_env(ENV, N_ENVS)
    model = algorithm(policy, env, policy_kwargs={"net_arch": [32], **memory}, seed=seed, **SHARED, **settings)
    env.seed(seed * N_ENVS)  # the envs take seeds in a row, and no two runs should share one
    began = time.process_time()
    model.learn(STEPS)
    seconds = round(time.process_time() - began, 1)
    score, _ = evaluate_policy(model, make_vec_env(ENV, 10, seed=10**6 + 10 * seed), EPISODES)
    return {"name": name, "memory": has_memory, "seed": seed, "score": round(float(score), 3), "cpu_seconds": seconds}


def table(runs: list[dict[str, Any]]) -> str:
    def cell(name: str, has_memory: bool, key: str) -> str:
        values = [each[key] for each in runs if (each["name"], each["memory"]) == (name, has_memory)]
        if not values:
            return ""
        return f"{fmean(values):.2f} ± {stdev(values):.2f}" if key == "score" else f"{fmean(values):.0f}"

    rows = [
        [name, cell(name, True, "score"), cell(name, True, "cpu_seconds"), cell(name, False, "score")]
        for name in ALGORITHMS
    ]
    return markdown.table(["Algorithm", "With an LSTM", "Its CPU time (s)", "Without memory"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trial", nargs=2, metavar=("NAME", "SEED"), help="make one run, and record nothing")
    args = parser.parse_args()
    th.set_num_threads(1)
    if args.trial:
        print(run(args.trial[0], True, int(args.trial[1])))
        return
    runs = json.loads(RECORD.read_bytes()) if RECORD.exists() else []
    cells = [(name, True) for name in ALGORITHMS] + [(name, False) for name in ("PPO", "TRPO", "ACER")]
    for cell in ((*each, seed) for each in cells for seed in range(3)):
        if cell not in [(each["name"], each["memory"], each["seed"]) for each in runs]:
            runs.append({**run(*cell), "commit": commit()})
            print(runs[-1], flush=True)
            RECORD.write_text("[\n" + ",\n".join(map(json.dumps, runs)) + "\n]\n", encoding="utf-8")
    write_block(PAGE, "popgym", table(runs))


if __name__ == "__main__":
    main()
