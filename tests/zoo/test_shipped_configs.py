"""The files in hyperparams/."""

import argparse
import json

import pytest
import yaml

from benchmarks._learning import records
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


@pytest.mark.parametrize("algo", FILES)
def test_every_entry_has_been_trained_or_is_an_alias_of_one_that_has(algo):
    runs, searches = (ROOT / "benchmarks" / folder / algo for folder in ("results", "searches"))
    trained = [records.read(path)["config"] for path in runs.glob("*.json")]
    trials = [json.loads(line) for path in searches.glob("*.jsonl") for line in path.read_bytes().splitlines()]
    scored = [trial for trial in trials if trial["score"] is not None]  # the others diverged
    trained += [
        records.plain({key: trial[key] for key in trial.keys() - {"score", "seed", "commit"}}) for trial in scored
    ]
    untrained = [
        name
        for name, entry in FILES[algo].items()
        if not any(records.stands_for(each, records.plain(entry)) for each in trained)
    ]
    assert set(untrained) <= {"atari"}  # benchmarks/atari_trials.py runs those, for fewer steps
