"""``tune``: its trials, its check on fresh seeds, and the config that it writes."""

import hashlib
import pickle
import re
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import yaml
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env

from sb3_extra.zoo._catalog import CLASS_NAMES
from sb3_extra.zoo._study.statistics import gain
from tests.zoo.helpers import algorithm, final_model, tiny_entry
from tests.zoo.test_study import started  # noqa: F401

pytestmark = [pytest.mark.usefixtures("started"), pytest.mark.filterwarnings("ignore:.*truncated mini-batch")]
FIRST_TRIAL_SEED = 1_000_000


def tune(flags="", algo="ppo_penalty", **changes):
    Path("start.yml").write_text(yaml.safe_dump({"default": tiny_entry(algo, n_timesteps=64, **changes)}))
    quick = "--score-episodes 1 --eval-episodes 1 --n-evaluations 2 --env-kwargs max_episode_steps:20"
    return f"tune --algo {algo} --env CartPole-v1 -conf start.yml -f tuning {quick} {flags}"


def trial_rows():
    """Return the report's table of trials, as a dict of cells for each trial's name."""
    lines = Path("tuning/report.md").read_text().partition("## Trials")[2].partition("\n## ")[0].splitlines()
    header, _, *rows = (line.strip("| ").split(" | ") for line in lines if line.startswith("|"))
    return {row[0]: dict(zip(header[1:], row[1:], strict=False)) for row in rows}


def best_entry():
    return yaml.safe_load(Path("tuning/best.yml").read_text())["CartPole-v1"]


@pytest.fixture
def scored(monkeypatch):
    """Set what each trial scores in the search, and then on the seeds 0, 1, ..."""

    def set_scores(**by_name):
        def returns(spec, *_):
            in_search, *on_fresh_seeds = by_name[spec.name]
            return [in_search if spec.seed >= FIRST_TRIAL_SEED else on_fresh_seeds[spec.seed]]

        monkeypatch.setattr("sb3_extra.zoo._study.scoring.fresh_returns", returns)

    return set_scores


def test_a_lucky_trial_is_found_out_and_the_default_stays(command, scored, started):  # noqa: F811
    scored(default=[-90, -84, -86], trial_1=[110, -138, -140], trial_2=[50, 999, 999])
    printed = command(tune("--trials 3 --finalists 1 --seeds 0 1"))
    assert [each.split()[0] for each in started] == ["default", "trial_1", "trial_2", *["default", "trial_1"] * 2]
    for words in (printed, Path("tuning/report.md").read_text()):
        assert "the default stays" in words and re.search("scored 110.* -139.* -85", words)
    assert {key: best_entry()[key] for key in ("n_steps", "n_epochs")} == {"n_steps": 16, "n_epochs": 2}
    assert "gamma" not in best_entry()


def test_the_winner_on_fresh_seeds_is_written_with_the_values_that_it_trained_with(command, scored):
    scored(default=[0, 0, 1], trial_1=[90, 2, 3], trial_2=[80, 70, 71])
    printed = command(tune("--trials 3 --finalists 2 --seeds 0 1 -params ent_coef:0.125"))
    assert "trial_2 is better than the default" in printed and "_pow" not in printed and "one_minus" not in printed
    shown = trial_rows()["trial_2"]
    assert shown.pop("Score") == "80" and {"gamma", "n_steps", "batch_size"} < set(shown)
    assert "ent_coef" not in shown and shown["target_kl"].startswith("lin_")  # The flag and the schedule are kept.
    assert shlex.join(f"{key}:{value}" for key, value in shown.items()) in printed

    command("train --algo ppo_penalty --conf-file tuning/best.yml")
    searched = algorithm("ppo_penalty").load("tuning/trials/ppo_penalty/CartPole-v1_3/CartPole-v1.zip")
    for model in (searched, final_model("ppo_penalty")):
        assert (model.ent_coef, model.num_timesteps) == (0.125, 64)
        for key, value in shown.items():
            used = getattr(model, key)
            assert (used(1.0) if callable(used) else used) == pytest.approx(float(value.removeprefix("lin_")), 1e-9)


@pytest.mark.parametrize(
    ("default", "finalist", "words"),
    [
        ([0, 10, 20], [1, 30, 14], "is not shown to be better"),
        ([0, 1, 2], [3, 4, 5], "is not shown to be better"),  # It would be, as the only finalist.
        ([0], [50], "one seed cannot show"),
        ([0, 1], [50, None], "the default stays"),
        ([None, None], [5, 6], "the default failed"),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(default, finalist, words):
    from sb3_extra.zoo._study.runner import RunOutcome
    from sb3_extra.zoo._study.runs import RunResult, RunSpec
    from sb3_extra.zoo._study.trials import TrialRecord
    from sb3_extra.zoo._study.verdict import judge

    def outcome(name, seed, score):
        result = None if score is None else RunResult(Path(), 1, 1, 1, [score], [], True, {})
        return RunOutcome(RunSpec("acer", "E", seed, Path(), variant=name), result)

    scores = {"default": default, "trial_1": finalist, "trial_2": [None], "trial_3": [None]}
    outcomes = [outcome(name, seed, each) for name in scores for seed, each in enumerate(scores[name])]
    assert words in judge(TrialRecord(0), [TrialRecord(number, score=99.0) for number in (1, 2, 3)], outcomes).words


def test_text_that_looks_like_a_number_stays_text_in_the_config():
    from sb3_extra.zoo._config.file import read_entry
    from sb3_extra.zoo._study.verdict import _config_text

    settings = {"env_kwargs": {"level": "08", "size": "1e3", "count": 8, "rate": 1e-5}}
    Path("best.yml").write_text(_config_text("E-v0", settings))
    assert read_entry("best.yml", ["E-v0"]).values == settings


def search_from(settings):
    from sb3_extra.zoo._study.runs import RunSpec
    from sb3_extra.zoo._study.trials import Search

    flags = RunSpec("npg", "E", 0, Path(), ("-n", "999", "--n-evaluations", "3", "--n-startup-trials", "1"))
    return Search(Path("trials.json"), flags.train_flags(), settings)


def test_a_schedule_keeps_its_last_value():
    search = search_from({"target_kl": "lin_0.02_to_0.001"})
    search.new_trial()
    trial = search.new_trial()
    assert trial.changes["target_kl"] == f"lin_{trial.draws['target_kl']:.3g}_to_0.001"


def test_a_search_that_goes_on_prunes_by_the_earlier_trials():
    search = search_from({})
    search.should_prune(first := search.new_trial(), [5, 5, 5])
    search.end(first, "scored", 5)
    search = search_from({})
    assert [search.should_prune(search.new_trial(), [score]) for score in (4, 6)] == [True, False]


def test_the_gains_interval_is_welchs_widened_for_the_number_of_finalists():
    scores, baseline = [3, 9, 4, 12], [1, 2, 0]
    expected = stats.ttest_ind(scores, baseline, equal_var=False).confidence_interval(1 - 0.05 / 3)
    assert gain(scores, baseline, 3) == (6, pytest.approx(tuple(expected)))


def test_a_stopped_search_goes_on_and_more_trials_repeat_nothing(command, refusal, scored, started, monkeypatch):  # noqa: F811
    from sb3_extra.zoo._study import runner

    scored(default=[0, 0], trial_1=[9, 9], trial_2=[1], trial_3=[2])
    start, line = runner.start_process, tune("--finalists 1 --seeds 0")

    def start_and_stop(launch):
        process = start(launch)
        if len(started) == 2:
            raise KeyboardInterrupt
        return process

    with monkeypatch.context() as stopping:
        stopping.setattr(runner, "start_process", start_and_stop)
        assert "stopped after 1/3 trials" in refusal(f"{line} --trials 3")
    command(f"{line} --trials 3")
    earlier = trial_rows()
    command(f"{line} --trials 4")
    names = ["default", "trial_1", "trial_2", "default", "trial_1", "trial_3"]
    assert [each.split()[0] for each in started] == names
    assert {name: trial_rows()[name] for name in earlier} == earlier
    assert len({row["gamma"] for name, row in trial_rows().items() if name != "default"}) == 3

    command(f"{line} --trials 1 -n 32")  # Another budget is another search.
    assert list(trial_rows()) == ["default"]


def test_trials_count_only_while_the_envs_data_is_as_they_read_it(command, scored, started, monkeypatch):  # noqa: F811
    def n_new_trials(data):
        Path("prices.csv").write_text(data)
        started.clear()
        command(tune("--trials 2 --finalists 1 --seeds 0"))
        return sum(int(each.split()[-1]) >= FIRST_TRIAL_SEED for each in started)

    scored(default=[1, 1], trial_1=[2, 2])
    digests = {"prices.csv": hashlib.sha256(b"old").hexdigest()}
    with monkeypatch.context() as patch:  # Only a run in a process of its own notes its files.
        patch.setattr("sb3_extra.zoo._study.tune.recorded_digests", lambda folder: digests)
        assert n_new_trials("old") == 2
    shutil.rmtree("tuning/trials/ppo_penalty")
    assert [n_new_trials(data) for data in ("old", "new", "old")] == [0, 2, 0]
    assert len(list(Path("tuning/trials").glob("*.json"))) == 2


def test_a_poor_trial_is_stopped_midway_and_a_failed_one_stops_nothing(command, monkeypatch):
    from sb3_extra.zoo._study import runner

    start = runner.start_process

    def start_scripted(launch):
        order = pickle.loads(launch.order)
        if order.spec.name == "trial_2":
            launch.log.write_text("the weights diverged\n")
            return Mock(poll=lambda: 1)
        if order.spec.name != "trial_3":
            return start(launch)
        np.savez(order.folder / "evaluations.npz", results=[[-7.0]])
        (order.folder / "replay_buffer.pkl").touch()
        while_running = iter([None] * 100)
        return Mock(poll=lambda: 143 if launch.stop_file.exists() else next(while_running))

    monkeypatch.setattr(runner, "start_process", start_scripted)
    command(tune("--trials 4 --n-startup-trials 2 --seeds 0"))
    scores = {name: row["Score"] for name, row in trial_rows().items()}
    assert (scores["trial_2"], scores["trial_3"]) == ("failed: the weights diverged", "pruned at -7")
    assert sorted(path.name for path in Path("tuning").glob("trial_*")) == ["trial_1"]
    assert not list(Path("tuning").rglob("replay_buffer.pkl"))


def test_a_mistake_in_the_entry_ends_the_search_at_its_first_trial(refusal, started):  # noqa: F811
    assert "did you mean gamma?" in refusal(tune("-params gama:0.5"))
    assert "no argument 'net_ark'" in refusal(tune(policy_kwargs={"net_ark": [4]}))
    assert len(started) == 1


@pytest.mark.parametrize("algo", ["ppo", "td3"])
def test_the_winner_of_zoos_own_algorithm_is_a_config_that_trains(command, scored, algo):
    from rl_zoo3.utils import ALGOS

    scored(default=[0, 0], trial_1=[1, 1])
    Path("start.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 48}")
    quick = "-n 16 --score-episodes 1 --eval-episodes 1 --n-evaluations 1 --env-kwargs max_episode_steps:5"
    quick += " -params n_steps:16" if algo == "ppo" else " -params buffer_size:100"
    command(f"tune --algo {algo} --env Pendulum-v1 -conf start.yml --trials 2 --seeds 0 {quick}")
    command(f"train --algo {algo} --env Pendulum-v1 -conf tuning/best.yml")
    checked, trained = (
        ALGOS[algo].load(f"{each}/{algo}/Pendulum-v1_1/Pendulum-v1.zip") for each in ("tuning/trial_1", "logs")
    )
    assert trained.gamma == checked.gamma == float(trial_rows()["trial_1"]["gamma"])
    assert trained.num_timesteps == checked.num_timesteps < 48
    assert trained.policy_kwargs == checked.policy_kwargs and "net_arch" in trained.policy_kwargs


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("algo", CLASS_NAMES)
def test_every_trial_from_a_shipped_entry_builds_a_model(algo):
    from sb3_extra.zoo._config.arguments import model_arguments
    from sb3_extra.zoo._config.requested import requested_entry, settings_of
    from sb3_extra.zoo._study.runs import RunSpec
    from sb3_extra.zoo._study.trials import Search

    for env_id in ("Parking-v0", "Pendulum-v1"):  # The ``default`` entry, and one of its own.
        flags = RunSpec(algo, env_id, 0, Path(), ("-n", "20000", "--n-evaluations", "5")).train_flags()
        entry = requested_entry(flags)
        search = Search(Path(f"{env_id}.json"), flags, settings_of(entry, algo))
        env = make_vec_env(env_id, entry.values.get("n_envs", 1))
        for _ in range(6):
            entry.update(changes := search.new_trial().changes, "the trial")
            arguments = model_arguments(algo, settings_of(entry, algo), env.action_space, entry.error)
            model = algorithm(algo)(env=env, **arguments)
            assert "n_steps" not in changes or model.n_steps * env.num_envs * 8 <= 20_000
