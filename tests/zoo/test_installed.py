"""The whole workflow from an installed copy, outside the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from sb3_extra.zoo._catalog import CLASS_NAMES
from tests.zoo.helpers import ROOT, final_model, run_folder, tiny_entry

# Runs the installed entry point once per line of input, because each start of Python costs seconds of imports.
SERVER = """
import contextlib, io, json, os, sys, traceback
from importlib.metadata import distribution

(entry_point,) = distribution("sb3_extra").entry_points
main = entry_point.load()
for line in sys.stdin:
    folder, arguments = json.loads(line)
    os.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main(arguments)
            failure = None
        except BaseException:
            failure = traceback.format_exc()
    print(json.dumps([failure, printed.getvalue()]), flush=True)
"""


def check(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def install(source, target):
    """Install with no index, and return the variables under which that copy is the one imported."""
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--disable-pip-version-check"]
    check(sys.executable, "-m", "pip", "install", *offline, "--no-cache-dir", "--target", target, source)
    return {**os.environ, "PYTHONPATH": str(target), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def installed(tmp_path_factory, site):
    """Run a command line through the wheel's ``sb3-extra`` in the current folder, and return what it printed."""
    dist = tmp_path_factory.mktemp("dist")
    check(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", dist, cwd=ROOT)
    environment = install(next(dist.glob("*.whl")), site)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=dist, env=environment, **pipes) as server:

        def run(line):
            print(json.dumps([os.getcwd(), shlex.split(line)]), file=server.stdin, flush=True)
            failure, printed = json.loads(server.stdout.readline())
            assert failure is None, failure
            return printed

        yield run


@pytest.mark.parametrize("algo", CLASS_NAMES)
def test_trains_evaluates_checkpoints_resumes_and_plays(installed, site, algo):
    # The shipped config, made small by flags.
    small = " ".join(f"{key}:{value}" for key, value in tiny_entry(algo, normalize=True).items())
    train = f"train --algo {algo} --env CartPole-v1 --seed 0 --save-replay-buffer -params {small}"
    printed = installed(f"{train} --save-freq 128 --eval-freq 128 --eval-episodes 2")
    source = "rl_zoo3/hyperparams/ppo.yml" if algo == "ppo_extra" else site / f"sb3_extra/hyperparams/{algo}.yml"
    assert str(source) in printed
    run = run_folder(algo)
    assert list(np.load(run / "evaluations.npz")["timesteps"][:2]) == [128, 256]

    printed = installed(f"{train} -i {run}/rl_model_256_steps.zip")
    assert "rl_model_256_steps.pkl" in printed
    assert ("Loading replay buffer" in printed) == (algo == "acer")
    counter = "generation" if algo == "deep_ga" else "_n_updates"
    assert getattr(final_model(algo, 2), counter) > getattr(final_model(algo, 1), counter) > 0

    for choice in ("", "--exp-id 1 --load-best", "--exp-id 1 --load-checkpoint 128"):
        assert "Mean reward: " in installed(f"enjoy --algo {algo} --env CartPole-v1 --no-render -n 500 {choice}")


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_the_command_works_when_installed_from_a_git_url(tmp_path):
    source, target = tmp_path / "source", tmp_path / "site"
    for name in ("sb3_extra", "hyperparams"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        check("git", *arguments, cwd=source, env=environment)
    environment = install(f"git+{source.as_uri()}", target)
    train = ["train", "--algo", "ppo_penalty", "-n", "1", "-params", "n_steps:8"]
    printed = check(target / "bin" / "sb3-extra", *train, env=environment)
    assert str(target / "sb3_extra" / "hyperparams" / "ppo_penalty.yml") in printed
    assert final_model("ppo_penalty").num_timesteps > 0
