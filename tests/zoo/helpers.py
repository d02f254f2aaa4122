from pathlib import Path

import yaml

import sb3_extra
from sb3_extra.zoo._catalog import CLASS_NAMES

ROOT = Path(__file__).resolve().parents[2]
# Settings with which each algorithm makes several updates within 256 steps of two envs.
TINY = {
    "ppo_penalty": {"n_steps": 16, "batch_size": 16, "n_epochs": 2, "target_kl": "lin_1e-6"},
}


def algorithm(algo):
    return getattr(sb3_extra, CLASS_NAMES[algo])


def tiny_config(algo, folder=".", **changes):
    """Write a config whose ``default`` entry trains in a moment, and return the flags that select it."""
    entry = {"policy": "MlpPolicy", "n_envs": 2, "n_timesteps": 256, **TINY[algo], **changes}
    path = Path(folder, f"{algo}.yml").resolve()
    path.write_text(yaml.safe_dump({"default": entry}))
    return f"--algo {algo} --conf-file '{path}' --seed 0 --verbose 0"


def run_folder(algo, number=1, env="CartPole-v1"):
    return Path("logs", algo, f"{env}_{number}")


def final_model(algo, number=1, env="CartPole-v1"):
    return algorithm(algo).load(run_folder(algo, number, env) / f"{env}.zip")


def saved_config(algo, number=1, env="CartPole-v1"):
    return dict(yaml.unsafe_load((run_folder(algo, number, env) / env / "config.yml").read_text()))
