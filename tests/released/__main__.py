import json
import sys
from pathlib import Path

import torch as th

import sb3_extra
from sb3_extra import acer, deep_ga, trpo
from sb3_extra.common.torch_layers import BFloat16CNN
from tests.released import describe, describe_replay, make_env
from tests.released.user_code import OwnDefaults, OwnForward

SETTINGS = {
    "ACER": {"n_steps": 4, "buffer_size": 24, "learning_starts": 8},
    "ACKTR": {"n_steps": 8},
    "DeepGA": {"population_size": 4, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1}
    | {"max_episode_steps": 3, "novelty_weight": 0.5, "archive_probability": 1.0},
    "NPG": {"n_steps": 8},
    "PPO": {"n_steps": 8, "batch_size": 8},
    "PPOPenalty": {"n_steps": 8, "batch_size": 8},
    "TRPO": {"n_steps": 8},
    "VineTRPO": {"n_steps": 8, "n_branch_states": 2, "branch_length": 2},
}
#: Like a class in a user's script, these are pickled by value, with the path of our base class.
SUBCLASSES = {
    f"{name}_{mixin.__name__}": type("UserPolicy", (mixin, package.MlpPolicy), {"__module__": "__main__"})
    for name, package in {"ACER": acer, "DeepGA": deep_ga, "TRPO": trpo}.items()
    for mixin in (OwnDefaults, OwnForward)
}

#: With masks, and with memory where the class can have it.
MASKED = [f"{name}_Masked" if name in ("ACKTR", "VineTRPO") else f"{name}_MaskedLstm" for name in SETTINGS]

folder = Path(sys.argv[1])
folder.mkdir()
expected = {}
for name in sys.argv[2:] or [*SETTINGS, *SUBCLASSES, *MASKED]:
    algorithm, policy = name.partition("_")[0], "MlpLstmPolicy" if "Lstm" in name else SUBCLASSES.get(name, "MlpPolicy")
    settings = {"policy_kwargs": {"net_arch": [4]}, "use_masking": "Masked" in name, "seed": 0, **SETTINGS[algorithm]}
    if "BFloat16" in name:
        extractor = {"features_extractor_class": BFloat16CNN, "features_extractor_kwargs": {"features_dim": 4}}
        policy = "CnnPolicy"
        settings["policy_kwargs"] |= {**extractor, "optimizer_class": th.optim.SGD}  # which keeps the file small
    if "Lstm" in name:
        settings["policy_kwargs"]["lstm_hidden_size"] = 2
        settings |= {} if algorithm == "DeepGA" else {"sequence_length": 3}
    model = getattr(sb3_extra, algorithm)(policy, make_env(name), **settings).learn(64)
    model.save(folder / name)
    expected[name] = describe(model)
    if algorithm == "ACER" and name not in SUBCLASSES:
        model.save_replay_buffer(folder / f"{name}_replay.pkl")
        expected[f"{name}_replay"] = describe_replay(model)
lines = [f" {json.dumps(name)}: {json.dumps(values)}" for name, values in expected.items()]
(folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
