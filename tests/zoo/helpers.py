from pathlib import Path

import yaml

import sb3_extra
from sb3_extra.zoo._catalog import CLASS_NAMES

ROOT = Path(__file__).resolve().parents[2]
# Settings with which each algorithm makes several updates within 256 steps of two envs.
TINY = {
    "acer": {"n_steps": 16, "learning_starts": 32, "buffer_size": 2000, "replay_ratio": 1, "ent_coef": "lin_0.01"},
    "acktr": {"n_steps": 16, "kfac_clip": "lin_0.001"},
    "deep_ga": {
        **{"population_size": 4, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1},
        **{"max_episode_steps": 8, "mutation_std": "lin_0.1"},
    },
    "npg": {"n_steps": 16, "n_critic_updates": 1, "step_size": "lin_0.01"},
    "trpo_extra": {"n_steps": 16, "n_critic_updates": 1, "critic_update": "trust_region", "target_kl": "lin_0.01"},
    "trpo_vine": {"n_steps": 16, "n_critic_updates": 1, "n_branch_states": 2, "branch_length": 4},
    "ppo_extra": {"n_steps": 16, "batch_size": 16, "n_epochs": 2, "clip_range": "lin_0.2"},
    "ppo_penalty": {"n_steps": 16, "batch_size": 16, "n_epochs": 2, "target_kl": "lin_1e-6"},
}


def algorithm(algo):
    return getattr(sb3_extra, CLASS_NAMES[algo])


def tiny_entry(algo, **changes):
    return {"policy": "MlpPolicy", "n_envs": 2, "n_timesteps": 256, **TINY[algo], **changes}


def tiny_config(algo, **changes):
    """Write a config whose ``default`` entry trains in a moment, and return the flags that select it."""
    path = Path(f"{algo}.yml").resolve()
    path.write_text(yaml.safe_dump({"default": tiny_entry(algo, **changes)}))
    return f"--algo {algo} --conf-file '{path}' --seed 0 --verbose 0"


def run_folder(algo, number=1, env="CartPole-v1"):
    return Path("logs", algo, f"{env}_{number}")


def final_model(algo, number=1, env="CartPole-v1"):
    return algorithm(algo).load(run_folder(algo, number, env) / f"{env}.zip")


def saved_config(algo, number=1, env="CartPole-v1"):
    return dict(yaml.unsafe_load((run_folder(algo, number, env) / env / "config.yml").read_text()))
