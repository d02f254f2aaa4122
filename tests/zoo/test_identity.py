"""Which finished run a study takes for the one that it asks for, and what finding it costs."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import optuna
import pytest

from tests.zoo.helpers import algorithm, final_model, run_folder, tiny_config
from tests.zoo.test_study import scores, started, study  # noqa: F401

pytestmark = pytest.mark.usefixtures("started")
FILES = {
    "my_pay.py": "PAY = 1",
    "my_env.py": """
import gymnasium as gym, numpy as np
from my_pay import PAY

class Paying(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    def __init__(self, factor): self.factor = factor
    def reset(self, *, seed=None, options=None): return np.zeros(1, np.float32), {}
    def step(self, action): return self.reset()[0], PAY * self.factor + 0.0, False, False, {}
""",
    "my_ids.py": """
import gymnasium as gym
gym.register("Paying-v0", "my_env:Paying", max_episode_steps=3, kwargs={'factor': 1})
""",
    "my_other_ids.py": "import my_ids, my_pay\nmy_pay.PAY = 2",
    "my_wrapper.py": "import gymnasium as gym\nclass Taxed(gym.RewardWrapper):\n    def reward(self, r): return r - 0",
}


def forget_modules():
    gym.registry.pop("Paying-v0", None)
    for name in FILES:
        sys.modules.pop(Path(name).stem, None)


@pytest.fixture
def paying(command, monkeypatch):
    """Run a study of the env in ``FILES`` as a new process would, and return the number of its run."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # An edit within the same second would go unnoticed.
    for name, code in FILES.items():
        Path(name).write_text(code)

    def run(packages="my_ids"):
        forget_modules()
        command(study(f"--envs Paying-v0 --seeds 0 --gym-packages {packages}", env_wrapper="my_wrapper.Taxed"))
        return int(scores()[0]["folder"].rpartition("_")[2])

    yield run
    forget_modules()


def edit(name, old, new):
    code = Path(name).read_text()
    assert old in code
    Path(name).write_text(code.replace(old, new))


def test_a_change_to_the_envs_code_makes_a_new_run_and_a_comment_does_not(paying):
    assert (paying(), scores()[0]["score"]) == (1, "3.0")
    edit("my_env.py", "class Paying", "# A comment.\n\n\nclass Paying")
    assert paying() == 1
    edit("my_env.py", "+ 0.0", "+ 1.0")
    assert (paying(), scores()[0]["score"]) == (2, "6.0")
    edit("my_pay.py", "1", "5")  # Only the env's module imports this one.
    assert (paying(), scores()[0]["score"]) == (3, "18.0")
    edit("my_ids.py", "'factor': 1", "'factor': 2")
    assert (paying(), scores()[0]["score"]) == (4, "33.0")
    edit("my_wrapper.py", "- 0", "- 1")
    assert paying() == 5
    assert (paying("my_other_ids"), scores()[0]["score"]) == (6, "15.0")


def test_a_module_counts_that_only_a_script_or_a_python_config_imports(paying, monkeypatch):
    from sb3_extra.zoo._study.identity import run_key
    from sb3_extra.zoo._study.runs import RunSpec

    monkeypatch.syspath_prepend(Path.cwd())
    wrapper = "class Paid:\n    def reward(self, reward): return my_pay.PAY"
    Path("mine.py").write_text(f"import my_pay\n{wrapper}\nhyperparams = dict(default=dict(env_wrapper=Paid))")
    flags = RunSpec("acer", "CartPole-v1", 0, Path("study"), ("-conf", "mine.py")).train_flags()
    first = run_key(flags)
    assert run_key(flags) == first
    edit("my_pay.py", "1", "5")
    assert run_key(flags) != first


def test_what_the_default_entry_is_fitted_with_counts(monkeypatch):
    from sb3_extra.zoo._config.defaults import FOR_TABLES
    from sb3_extra.zoo._study.identity import run_key
    from sb3_extra.zoo._study.runs import RunSpec

    def key(*flags):
        return run_key(RunSpec("ppo_extra", "FrozenLake8x8-v1", 0, Path("study"), flags).train_flags())

    first = key()
    assert key() == first != key("--hyperparams", "ent_coef:0.01")  # That is the entry's value before it is fitted.
    monkeypatch.setitem(FOR_TABLES, "ppo_extra", {"ent_coef": 0.5})
    assert key() != first


def test_another_model_behind_i_makes_a_new_run(command):
    line = study("--envs CartPole-v1 --seeds 0 -i start/CartPole-v1.zip")
    for number in (1, 2):
        command(f"train {tiny_config('ppo_penalty', normalize=True)} -n 32 --seed {number}")
        shutil.copytree(run_folder("ppo_penalty", number), "start", dirs_exist_ok=True)
        study()  # Writes the study's config again.
        command(line)
        assert scores()[0]["folder"] == f"ppo_penalty/CartPole-v1_{number}"
    assert "finished earlier" in command(line)


def test_a_study_named_without_a_trial_gives_its_best_and_a_better_one_makes_a_new_run(command):
    stored = optuna.create_study(storage="sqlite:///trials.db", study_name="s", direction="maximize")
    flags, space = "--storage sqlite:///trials.db --study-name s", optuna.distributions.FloatDistribution(0, 1)

    def add_trial(value, draw):
        draws = {"params": {"one_minus_gamma": draw}, "distributions": {"one_minus_gamma": space}}
        stored.add_trial(optuna.trial.create_trial(value=value, **draws))

    add_trial(5, 0.25), add_trial(1, 0.125)
    command(f"train {tiny_config('ppo_penalty')} -n 32 {flags}")
    assert final_model("ppo_penalty").gamma == 0.75

    def gamma_in_study(more=""):
        command(study(f"--envs CartPole-v1 --seeds 0 {flags} {more}"))
        return algorithm("ppo_penalty").load(Path("a [b]", scores()[0]["folder"], "CartPole-v1.zip")).gamma

    assert gamma_in_study() == 0.75
    add_trial(9, 0.5)
    assert (gamma_in_study(), gamma_in_study("--trial-id 1")) == (0.5, 0.875)


def test_finding_finished_runs_reads_each_ones_flags_once(command, monkeypatch):
    n_runs, reads, read = 8, [], Path.read_bytes
    command(line := study(f"--envs CartPole-v1 --eval-freq -1 --seeds {' '.join(map(str, range(n_runs)))}"))
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path.name) or read(path))
    assert command(line).count("finished earlier") == n_runs
    assert (reads.count("args.yml"), reads.count("score.json")) == (n_runs, n_runs)
