"""The files in hyperparams/."""

import argparse
import inspect
import json
import re

import pytest
import yaml

from benchmarks._learning import records
from sb3_extra.zoo._catalog import CLASS_NAMES
from tests.zoo.helpers import ROOT, algorithm

FILES = {path.stem: yaml.safe_load(path.read_bytes()) for path in sorted((ROOT / "hyperparams").glob("*.yml"))}
# Envs with no entry of their own.
STAND_INS = {"default": "LunarLanderContinuousNoVel-v3", "atari": "BowlingNoFrameskip-v4"}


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
    untuned = [records.read(path)["config"] for path in (ROOT / "benchmarks/untuned_results" / algo).glob("*.json")]
    trained += [{key: each[key] for key in each.keys() - {"batched"}} | {"policy": "MlpPolicy"} for each in untuned]
    untrained = [name for name, entry in FILES[algo].items() if records.plain(entry) not in trained]
    assert set(untrained) <= {"atari"}  # benchmarks/atari_trials.py runs those, for fewer steps


@pytest.fixture(scope="module")
def documented_models():
    (code,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/defaults.md").read_text("utf-8"), re.S | re.M)
    exec(code, names := {})
    return names


@pytest.mark.parametrize("algo", ["ppo_extra", "ppo_penalty", "trpo_extra", "acer"])
def test_the_manuals_python_call_is_the_default_entry(algo, documented_models):
    from rl_zoo3.exp_manager import ExperimentManager

    def settings(model):
        names = {"n_envs", "policy_class", *inspect.signature(type(model)).parameters} - {"policy", "env", "device"}
        values = {name: getattr(model, name) for name in names - {"seed", "tensorboard_log"} if hasattr(model, name)}
        is_schedule = {name for name, value in values.items() if callable(value) and not isinstance(value, type)}
        return values | {name: [values[name](left) for left in (1, 0.3, 0)] for name in is_schedule}

    manager = ExperimentManager(argparse.Namespace(), algo, STAND_INS["default"], "logs", eval_freq=-1, verbose=0)
    shipped, _ = manager.setup_experiment()
    shipped.env.close()
    assert settings(documented_models[algo]) == settings(shipped)
