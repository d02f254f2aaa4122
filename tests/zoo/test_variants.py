"""``compare``: named variants, and what its report says beside the scores."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces
from matplotlib.axes import Axes

import sb3_extra
from tests.zoo.helpers import algorithm, tiny_entry
from tests.zoo.test_own_things import VECTOR, showing  # noqa: F401
from tests.zoo.test_study import started  # noqa: F401

pytestmark = pytest.mark.usefixtures("started")
STUDY = "compare --envs CartPole-v1 --score-episodes 2 -n 64 --eval-freq -1"


def variant(name, algo="ppo_penalty", **changes):
    Path(f"{name}.yml").write_text(yaml.safe_dump({"default": tiny_entry(algo, **changes)}))
    return f"{name}={algo}:{name}.yml"


def report():
    return Path("study/report.md").read_text("utf-8")


def test_variants_train_with_their_own_configs_and_the_report_says_what_differs(command, monkeypatch):
    by_run = {("near", 0): 9, ("near", 1): 1, ("far", 0): 5, ("far", 1): 7}
    monkeypatch.setattr(
        "sb3_extra.zoo._study.scoring.fresh_returns", lambda spec, *_: [by_run[spec.name, spec.seed]] * 2
    )
    command(f"{STUDY} --seeds 0 1 -tb board --algos {variant('near', gamma=0.25)} {variant('far')}")
    assert "| Setting | near | far |\n| --- | --- | --- |\n| gamma | 0.25 | (0.99) |\n\n" in report()
    assert "over 2 whole episodes, with deterministic actions" in report()
    assert f"sb3_extra {sb3_extra.__version__}" in report() and f"numpy {np.__version__}" in report()
    boards = sorted(path.parent.name for path in Path("board/CartPole-v1").glob("*/events*"))
    assert boards == ["far_seed0_1", "far_seed1_1", "near_seed0_1", "near_seed1_1"]

    # The best seed of the best variant, and not the best run.
    shipped = algorithm("ppo_penalty").load(path := re.search(r"to ship\n\n +(.*)", report())[1])
    assert (shipped.gamma, shipped.seed) == (0.99, 1)
    assert f"Loading {path}" in command(f"{re.search('sb3-extra (enjoy .*)', report())[1]} --no-render -n 1")


def test_defaults_that_differ_between_algorithms_are_listed(command):
    Path("plain.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 1, n_steps: 64, n_epochs: 1}")
    Path("a2c.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 1, n_steps: 64}")
    command(f"{STUDY} --seeds 0 --algos ours=ppo_penalty:plain.yml theirs=a2c:a2c.yml")
    for row in ("| gae_lambda | (0.95) | (1.0) |", "| n_epochs | 1 | – |", "| norm_obs | (True) | (False) |"):
        assert row in report()
    assert "| algorithm | ppo_penalty | a2c |" in report() and "may come from these settings" in report()
    assert "| n_steps |" not in report() and "| rms_prop_eps |" not in report()


def test_stochastic_scores_a_finished_run_anew_with_sampled_actions(command, monkeypatch):
    asked, predict = [], algorithm("ppo_penalty").predict

    def noting(model, *args, deterministic=False, **kwargs):
        asked.append(deterministic)
        return predict(model, *args, deterministic=deterministic, **kwargs)

    monkeypatch.setattr(algorithm("ppo_penalty"), "predict", noting)
    command(line := f"{STUDY} --seeds 0 --algos {variant('one')}")
    assert set(asked) == {True}
    asked.clear()
    assert "is finished" in command(f"{line} --stochastic")
    assert set(asked) == {False} and "with sampled actions" in report()


def test_an_algorithm_keeps_its_colour_when_another_is_added(command, monkeypatch):
    colours, plot = [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda *args, color: colours.append(color) or plot(*args, color=color))
    for names in (["b"], ["a", "b"]):
        command(f"{STUDY} --seeds 0 --env-kwargs max_episode_steps:4 --algos {' '.join(map(variant, names))}")
    b_alone, a, b = colours
    assert b == b_alone != a


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_zoos_own_algorithm_is_a_baseline_on_a_dict(command, showing, algo):  # noqa: F811
    showing(spaces.Dict(place=VECTOR))
    limit = "--env-kwargs max_episode_steps:3"
    command(f"{STUDY.replace('CartPole-v1', 'Show-v0')} --seeds 0 --algos {algo} {limit} -params n_envs:1 n_steps:64")
    assert f"| {algo} | 1 | 3.00 |" in report()


@pytest.mark.parametrize("name", ["../up=acer:a.yml", "output=acer:a.yml", "acer:a.yml"])
def test_a_variants_name_must_suit_a_folder(command, capsys, name):
    with pytest.raises(SystemExit, match="2"):
        command(f"{STUDY} --algos {shlex.quote(name)}")
    assert "NAME=ALGO:FILE" in capsys.readouterr().err


def test_two_variants_cannot_share_a_name(refusal):
    assert "names two variants" in refusal(f"{STUDY} --algos acer ACER=npg:a.yml")
