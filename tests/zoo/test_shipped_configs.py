"""The files in hyperparams/."""

import argparse

import pytest
import yaml

from sb3_extra.zoo._catalog import CLASS_NAMES
from tests.zoo.helpers import ROOT, algorithm

FILES = {path.stem: yaml.safe_load(path.read_bytes()) for path in sorted((ROOT / "hyperparams").glob("*.yml"))}
# Envs with no entry of their own.
STAND_INS = {"default": "LunarLanderNoVel-v3", "atari": "BowlingNoFrameskip-v4"}


def test_every_algorithm_has_a_file_and_only_one_borrows_its_fallbacks():
    assert set(FILES) == set(CLASS_NAMES)
    assert [algo for algo, entries in FILES.items() if not set(STAND_INS) <= set(entries)] == ["ppo_extra"]


@pytest.mark.filterwarnings("ignore:.*is out of date")
@pytest.mark.parametrize(("algo", "name"), [(algo, name) for algo, entries in FILES.items() for name in entries])
def test_every_entry_builds_its_model(algo, name):
    from rl_zoo3.exp_manager import ExperimentManager

    manager = ExperimentManager(argparse.Namespace(), algo, STAND_INS.get(name, name), "logs", eval_freq=-1, verbose=0)
    model, saved = manager.setup_experiment()
    model.env.close()
    assert type(model) is algorithm(algo) and model.n_envs == FILES[algo][name].get("n_envs", 1)
    assert set(saved) <= set(FILES[algo][name]) and saved["n_timesteps"] == float(FILES[algo][name]["n_timesteps"])
