import json
import sys
from pathlib import Path

from stable_baselines3.common.env_util import make_vec_env

import sb3_extra
from tests.released import describe, describe_replay

SETTINGS = {
    "ACER": {"n_steps": 4, "buffer_size": 24, "learning_starts": 8},
    "ACKTR": {"n_steps": 8},
    "DeepGA": {"population_size": 4, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1}
    | {"max_episode_steps": 3, "novelty_weight": 0.5, "archive_probability": 1.0},
    "NPG": {"n_steps": 8},
    "PPOPenalty": {"n_steps": 8, "batch_size": 8},
    "TRPO": {"n_steps": 8},
    "VineTRPO": {"n_steps": 8, "n_branch_states": 2, "branch_length": 2},
}

folder = Path(sys.argv[1])
folder.mkdir()
expected = {}
for name, settings in SETTINGS.items():
    env = make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 7})
    model = getattr(sb3_extra, name)("MlpPolicy", env, policy_kwargs={"net_arch": [4]}, seed=0, **settings).learn(64)
    model.save(folder / name)
    expected[name] = describe(model)
    if name == "ACER":
        model.save_replay_buffer(folder / "ACER_replay.pkl")
        expected["ACER_replay"] = describe_replay(model)
lines = [f" {json.dumps(name)}: {json.dumps(values)}" for name, values in expected.items()]
(folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
