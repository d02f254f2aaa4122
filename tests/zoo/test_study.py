"""``compare``: its statistics, its files, and which runs it makes. tests/zoo/test_guide.py runs it as a user does."""

import csv
import pickle
import shlex
import signal
import threading
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_extra.zoo._study.statistics import Estimate, decimals, estimate, interquartile_mean
from tests.zoo.helpers import algorithm, tiny_config
from tests.zoo.test_stopping import EVENTS, Scripted, crash


@pytest.fixture
def started(monkeypatch):
    """Runs each job in this process, which saves its imports, and lists them."""
    from sb3_extra.zoo._study import runner, worker

    jobs = []

    def start(launch):
        jobs.append(str((order := pickle.loads(launch.order)).spec))
        try:
            worker.carry_out(order, worker.DataFiles(order.folder, order.spec.study))
        except Exception as error:
            launch.log.write_text(f"{error}\n")
            return Mock(poll=lambda: 1)
        return Mock(poll=lambda: 0)

    monkeypatch.setattr(runner, "start_process", start)
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0)
    return jobs


def study(flags="", **changes):
    config = shlex.split(tiny_config("ppo_penalty", normalize=True, n_timesteps=64, **changes))[3]
    return f"compare --algos ppo_penalty --score-episodes 4 -conf '{config}' -f 'a [b]' {flags}"


def scores():
    return list(csv.DictReader(Path("a [b]/scores.csv").read_text().splitlines()))


def test_failures_stop_nothing_and_only_what_is_missing_runs_again(command, refusal, started):
    line = study("--envs CartPole-v1 --seeds 0 1", callback=f"{Scripted.__module__}.Scripted")
    EVENTS[32] = crash
    assert "3 of 4 runs failed" in refusal(line.replace("CartPole-v1", "CartPole-v1 Cart|Pole-v1"))
    report = Path("a [b]/report.md").read_text()
    assert "| ppo_penalty CartPole-v1 seed 0 | the simulator went away |" in report
    assert r"Cart\|Pole-v1 not found" in report and [row["seed"] for row in scores()] == ["1"]

    printed = command(line)
    assert started == [f"ppo_penalty CartPole-v1 seed {seed}" for seed in (0, 1, 0)]
    assert "Resuming at timestep 32" in printed and "finished earlier" in printed
    assert [row["folder"] for row in scores()] == [f"ppo_penalty/CartPole-v1_{number}" for number in (1, 2)]
    mean = np.mean([float(row["score"]) for row in scores()])
    shown = Path("a [b]/report.md").read_text().partition("| ppo_penalty | 2 | ")[2].split()[0]
    assert float(shown) == pytest.approx(mean, rel=0.01) and Path("a [b]/curves.png").exists()

    command(study("--envs CartPole-v1 --seeds 0", gamma=0.5))
    assert [row["folder"] for row in scores()] == ["ppo_penalty/CartPole-v1_3"]


def test_a_run_that_cannot_begin_holds_its_number_until_its_failure_is_known(refusal, started, monkeypatch):
    """Else two later runs could get that number, and one would score or remove the other's model."""
    from sb3_extra.zoo._study import runner

    left, outcome = [], runner.ActiveRun.outcome

    def noting(run, status):
        left.append((run.folder.name, list(run.folder.iterdir())))
        return outcome(run, status)

    monkeypatch.setattr(runner.ActiveRun, "outcome", noting)
    assert "2 of 2 runs failed" in refusal(study("--envs CartPole-v1 --seeds 0 1 --jobs 2", policy_kwargs={"ark": 1}))
    assert left == [("CartPole-v1_1", []), ("CartPole-v1_2", [])]
    assert list(Path("a [b]/ppo_penalty").iterdir()) == []


def test_the_score_is_of_the_env_for_evaluation(command, started):
    command(
        study("--envs CartPole-v1 --seeds 0 --env-kwargs max_episode_steps:3 --eval-env-kwargs max_episode_steps:5")
    )
    assert scores()[0]["score"] == "5.0"


def test_a_score_counts_only_for_its_finished_model_episodes_and_budget(command, refusal, started):
    line = study("--envs CartPole-v1 --seeds 0", callback=f"{Scripted.__module__}.Scripted")
    EVENTS[32] = Mock(side_effect=KeyboardInterrupt)
    assert "1 of 1 runs failed" in refusal(line) and scores() == []
    command(line)
    command(line := f"{line} --score-episodes 2")
    assert scores()[0]["episodes"] == "2"
    command(f"{line} -n 96")
    assert (scores()[0]["timesteps"], scores()[0]["folder"]) == ("96", "ppo_penalty/CartPole-v1_2")
    first, second = (Path(f"a [b]/ppo_penalty/CartPole-v1_{number}/score.json") for number in (1, 2))
    second.replace(first)
    assert "finished earlier" not in command(line)


def test_the_report_has_the_mean_and_the_interquartile_mean():
    from sb3_extra.zoo._study.report import write_study
    from sb3_extra.zoo._study.runner import RunOutcome
    from sb3_extra.zoo._study.runs import RunResult, RunSpec

    results = [RunResult(Path("run"), 10, 1, 1, [score], [], True, {}) for score in (1, 2, 4, 101)]
    outcomes = [RunOutcome(RunSpec("a", "E", seed, Path()), result) for seed, result in enumerate(results)]
    cells = write_study(outcomes, Path(), "compare").splitlines()[-1].split(" | ")
    assert [float(cell.split()[0]) for cell in cells[2:4]] == [27, 3]


def test_the_score_is_the_final_models_with_its_statistics(command, started):
    command(study("--envs Pendulum-v1 --seeds 1"))
    folder = Path("a [b]/ppo_penalty/Pendulum-v1_1")
    model = algorithm("ppo_penalty").load(folder / "Pendulum-v1.zip")
    statistics = pickle.loads((folder / "Pendulum-v1/vecnormalize.pkl").read_bytes())
    env, returns = gym.make("Pendulum-v1"), np.zeros(4)
    for index in range(4):
        observation, _ = env.reset(seed=1_000_000_050 + index)
        for _ in range(200):
            action, _ = model.predict(statistics.normalize_obs(observation), deterministic=True)
            observation, reward, *_ = env.step(action)
            returns[index] += reward
    (row,) = scores()
    assert (float(row["score"]), float(row["std"])) == pytest.approx((returns.mean(), returns.std()), abs=0.02)


def test_zoos_algorithms_and_the_ga_are_scored_on_whole_episodes(command, started):
    Path("configs").mkdir()
    common = "n_timesteps: 64, n_envs: 1"
    for algo, entry in {
        "ppo": "policy: MlpPolicy, n_steps: 64",
        "ppo_lstm": "policy: MlpLstmPolicy, n_steps: 64, batch_size: 64, n_epochs: 1",
        "ars": "policy: LinearPolicy, n_delta: 1",
        "deep_ga": "policy: MlpPolicy, population_size: 4, max_episode_steps: 2",
    }.items():
        Path("configs", f"{algo}.yml").write_text(f"default: {{{common}, {entry}}}")
    algos = "ppo ppo_lstm ars deep_ga"
    command(f"compare --algos {algos} --envs MountainCar-v0 --seeds 0 --score-episodes 1 -conf configs -f 'a [b]'")
    assert [(row["algo"], float(row["score"])) for row in scores()] == [(algo, -200) for algo in algos.split()]


def test_the_gas_own_limit_cuts_no_score_on_an_env_without_a_time_limit(command, started, monkeypatch):
    monkeypatch.setitem(gym.registry, "Falling-v0", gym.envs.registration.EnvSpec("Falling-v0", CartPoleEnv))
    tiny_config("deep_ga", max_episode_steps=2, n_timesteps=32)
    command("compare --algos deep_ga --envs Falling-v0 --seeds 0 --score-episodes 1 -conf deep_ga.yml -f 'a [b]'")
    assert float(scores()[0]["score"]) >= 8  # No pole falls sooner.


def test_a_model_that_loads_only_with_its_env_is_scored(command, started, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Bits-v0", BitFlippingEnv, kwargs={"n_bits": 2}, max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    entry = "policy: MultiInputPolicy, n_timesteps: 8, buffer_size: 100, replay_buffer_class: HerReplayBuffer"
    Path("her.yml").write_text(f"default: {{{entry}}}")
    command("compare --algos dqn --envs Bits-v0 --seeds 0 --score-episodes 2 -conf her.yml -f 'a [b]'")
    assert -2 <= float(scores()[0]["score"]) <= 0


def test_each_game_of_a_score_starts_anew_although_lives_end_episodes(command, started, monkeypatch):
    seeds, reset = [], CartPoleEnv.reset
    monkeypatch.setattr(CartPoleEnv, "ale", Mock(lives=lambda: 0), raising=False)
    monkeypatch.setattr(
        CartPoleEnv, "reset", lambda env, seed=None, options=None: seeds.append(seed) or reset(env, seed=seed)
    )
    wrappers = [f"stable_baselines3.common.atari_wrappers.{name}" for name in ("EpisodicLifeEnv", "NoopResetEnv")]
    monkeypatch.setattr(CartPoleEnv, "get_action_meanings", lambda _: ["NOOP"], raising=False)
    command(study("--envs CartPole-v1 --seeds 0", env_wrapper=[wrappers[0], {wrappers[1]: {"noop_max": 1}}]))
    assert [seed - 10**9 for seed in seeds if seed and seed >= 10**9] == [0, 1, 2, 3]


def test_an_env_whose_registration_cannot_be_pickled_is_trained(command, started, monkeypatch):
    connection = threading.Lock()
    spec = gym.envs.registration.EnvSpec("Held-v0", lambda: connection and CartPoleEnv(), max_episode_steps=5)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    command(study("--envs Held-v0 --seeds 0"))
    assert scores()[0]["score"] == "5.0"


@pytest.mark.parametrize(
    "code",
    [
        "rate = lambda left: left * NUMBER",
        "STEPS = [NUMBER]\nrate = lambda left: STEPS[0]",
        "def steps(rates): return lambda left: rates[0]\nrate = steps([NUMBER])",
        "def rate(left, *, top=NUMBER): return top",
        "def top(): return NUMBER\ndef rate(left): return top() if left else rate(1)",
        "import functools\nrate = functools.partial(lambda top, left: top * NUMBER, 1)",
        "class Rate:\n    def __init__(self, top): self.top = top\nrate = Rate(NUMBER)",
        "class rate:\n    def reward(self, reward): return NUMBER",
        "class Tax:\n    share = NUMBER\nclass rate:\n    def reward(self, reward): return Tax.share",
        "TOP = NUMBER\nrate = lambda left: sum(TOP for _ in range(2))",
    ],
)
def test_a_run_with_another_schedule_is_another_run(code):
    from sb3_extra.zoo._study.identity import run_key
    from sb3_extra.zoo._study.runs import RunSpec

    keys = []
    for number in ("0.1", "0.1", "0.2"):
        Path("mine.py").write_text(f"{code.replace('NUMBER', number)}\nhyperparams = dict(default=dict(rate=rate))")
        keys.append(run_key(RunSpec("acer", "CartPole-v1", 0, Path("study"), ("-conf", "mine.py")).train_flags()))
    assert keys[0] == keys[1] != keys[2]


def test_every_file_of_zoos_can_name_a_run():
    from sb3_extra.zoo._catalog import zoo_config
    from sb3_extra.zoo._config.file import entry_names, read_entry

    files = list(map(str, zoo_config("ppo").parent.glob("*.yml")))
    assert len(files) > 10
    for file in files:
        assert read_entry(file, list(entry_names(file))).values


def test_a_stopped_study_stops_its_runs(refusal, monkeypatch):
    from sb3_extra.zoo._study import runner

    stopped = []

    def start(launch):
        def poll():
            if not launch.stop_file.exists():
                signal.raise_signal(signal.SIGTERM)
            stopped.append(launch)
            return 143

        return Mock(poll=poll)

    monkeypatch.setattr(runner, "start_process", start)
    assert "stopped after 0 of 3 runs" in refusal(study("--envs CartPole-v1 --jobs 2"))
    assert len(stopped) == 2


@pytest.mark.parametrize("flags", ["--seed 4", "--algo acer", "-optimize"])
def test_flags_for_one_run_are_refused(refusal, flags):
    assert "compare takes" in refusal(study(f"--envs CartPole-v1 {flags}"))


def test_names_stay_text():
    from sb3_extra.zoo._study.report import write_study
    from sb3_extra.zoo._study.runner import RunOutcome
    from sb3_extra.zoo._study.runs import RunResult, RunSpec

    folder = Path("a [b]")
    result = RunResult(folder / "run", 10, 1, 1, [-2.0], [[5, -2.0], [10, -1.0]], True, {})
    write_study([RunOutcome(RunSpec("_a_", r"=1+$\x$|", 0, folder), result)], folder, "compare 'a  b'\n# title")
    assert [(row["env"], row["score"]) for row in scores()] == [(r"'=1+$\x$|", "-2.0")]
    report = (folder / "report.md").read_text()
    assert r"## =1+\$\\x\$\|" in report and r"| \_a\_ | 1 | -2.00 | -2.00 |" in report and "\n# title" not in report
    assert "    compare 'a  b'\n" in report


def test_the_curve_averages_episodes_over_equal_spans_of_steps():
    from sb3_extra.zoo._study.scoring import training_curve

    curve = training_curve(np.full(100, 10), np.arange(100.0), steps=2000)
    assert curve == [[40 * (point + 1), 2 * point + 0.5] for point in range(50)]


@pytest.mark.parametrize(("statistic", "value"), [(np.mean, 23.0), (interquartile_mean, 14 / 3)])
def test_the_interval_is_that_of_all_possible_resamples(statistic, value):
    sample = [1, 2, 4, 8, 100]
    middle = (lambda row: np.mean(sorted(row)[1:-1])) if statistic is interquartile_mean else np.mean
    exact = [middle(row) for row in product(sample, repeat=5)]
    result = estimate(sample, statistic)
    assert result.value == pytest.approx(value)
    for end, percent in zip(result.interval, (2.5, 97.5), strict=True):
        assert np.percentile(exact, percent - 0.7) <= end <= np.percentile(exact, percent + 0.7)


@given(st.lists(st.integers(-(10**6), 10**6), min_size=2, max_size=5, unique=True), st.integers(-9, 3))
def test_different_scores_never_look_the_same(numbers, exponent):
    values = [number * 10.0**exponent for number in numbers]
    digits = decimals(Estimate(value, None) for value in values)
    assert len({float(f"{value:.{digits}f}") for value in values}) == len(values)
