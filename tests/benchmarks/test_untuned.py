"""benchmarks/untuned.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from benchmarks import untuned as command
from benchmarks._learning import records, untuned
from benchmarks._learning.untuned import CONTENDERS, DM_CONTROL, HELD_OUT_TASKS, TUNING_TASKS

RESULTS = Path("results")
RESULTS_PAGE = command.ROOT / "docs/results.md"


def add_record(name, env, seed, mean, **changes):
    run = CONTENDERS[name].run(env, seed)
    records.write({**vars(run), "config": run.config(), "mean": mean, "cpu_seconds": 7} | changes, RESULTS)


def test_a_contender_has_the_default_entry_even_where_a_tuned_one_exists():
    entries = yaml.safe_load((command.ROOT / "hyperparams/trpo_extra.yml").read_bytes())
    assert CONTENDERS["trpo_extra"].run("Ant-v5", 10).entry() == entries["default"] != entries["Ant-v5"]
    bare = {"n_timesteps": 1_000_000, "policy": "MlpPolicy"}
    assert CONTENDERS["sb3"].run("Hopper-v5", 10).config() == bare
    assert CONTENDERS["sb3-normalized"].run("LunarLander-v3", 10).config() == {**bare, "normalize": True}


def test_a_contender_is_fitted_to_the_tasks_spaces():
    trpo, acer = CONTENDERS["trpo_extra"], CONTENDERS["acer"]
    assert [trpo.run(env, 10).config()["ent_coef"] for env in ("Taxi-v4", "LunarLander-v3")] == [0.25, 0.015]
    assert [acer.run(env, 11).config().get("gamma") for env in ("Taxi-v4", "LunarLander-v3")] == [None, 0.995]
    assert CONTENDERS["sb3"].run("Taxi-v4", 10).overrides == {}
    assert CONTENDERS["sb3-normalized"].run("Taxi-v4", 10).overrides == {"normalize": "dict(norm_obs=False)"}
    for config in (trpo.run(env, 10).config() for env in DM_CONTROL):
        assert (config["batched"], config["policy"]) == ("envpool", "MultiInputPolicy")


def test_a_seed_that_a_retuning_has_seen_is_not_reported():
    runs = untuned.runs(["acer"], ["LunarLander-v3", "Taxi-v4"], [10, 11])
    assert [run.seed for run in runs] == [13, 10, 11, 11]
    assert len(untuned.runs(["acer"], ["LunarLander-v3"], [10, 13])) == 1
    assert [run.seed for run in untuned.runs(["ppo_penalty"], ["Taxi-v4"], range(10, 15))] == [15, 16, 17, 18, 19]


def test_a_record_of_a_replaced_seed_is_left_out():
    add_record("acer", "LunarLander-v3", 11, 81)
    (record,) = records.read_all(RESULTS)
    (cell,) = untuned.current_cells([record, record | {"seed": 10}])
    assert cell.records == [record]


def test_a_cell_with_only_outdated_records_is_not_measured():
    add_record("acer", "Hopper-v5", 10, 3000, config={"n_timesteps": 5})
    add_record("acer", "Walker2d-v5", 10, 4000)
    lines = untuned.by_task(untuned.current_cells(records.read_all(RESULTS)), untuned.GYMNASIUM).splitlines()
    assert "| Hopper-v5 | not measured | 2383 |" in lines and "| Walker2d-v5 | 4000 | 2288 |" in lines


def test_a_folder_without_records_does_not_empty_the_tables():
    page = Path(shutil.copy(RESULTS_PAGE, "page.md"))
    with pytest.raises(SystemExit, match="misspelt has no current records"):
        command.main(["report", "--page", str(page), "--results", "misspelt"])
    assert page.read_bytes() == RESULTS_PAGE.read_bytes()


def test_the_results_page_has_the_recorded_figures():
    page = Path(shutil.copy(RESULTS_PAGE, "page.md"))
    command.main(["report", "--page", str(page)])
    assert page.read_text("utf-8") == RESULTS_PAGE.read_text("utf-8"), "run benchmarks/untuned.py report"


def test_the_interval_holds_95_percent():
    # One resample in 27 has only the highest score, which is more than 2.5% and less than 5%.
    assert untuned.across_tasks([[0, 3, 6]], np.mean) == (3, (0, 6))


def test_the_interval_resamples_seeds_within_each_task_and_not_the_tasks():
    assert untuned.across_tasks([[0, 0, 0], [900, 900, 900]], np.mean) == (450, (450, 450))
    # Of the 16 equally likely resamples, one has only zeros and one has none.
    assert untuned.across_tasks([[0, 4], [0, 8]], np.mean) == (3, (0, 6))
    assert untuned.across_tasks([[1], [3]], np.mean) == (2, None)


def test_the_summary_counts_only_seeds_that_have_run_on_every_task():
    for seed in (10, 11):
        for env in DM_CONTROL:
            add_record("acer", env, seed, 900 if env == "WalkerRun-v1" else 0 if env in HELD_OUT_TASKS else 200)
    add_record("acer", "CheetahRun-v1", 12, 800, cpu_seconds=500)
    add_record("sb3", "Taxi-v4", 10, 7.94)
    page = Path("page.md")
    blocks = ("untuned", "untuned-dm-control", "untuned-gymnasium")
    page.write_text("".join(f"<!-- {name} --><!-- /{name} -->" for name in blocks))
    command.main(["report", "--page", str(page), "--results", str(RESULTS)])
    lines = page.read_text().splitlines()
    assert "| `acer` | 150 [150, 150] | 122 [122, 122] | 100 [100, 100] | 0 [0, 0] | 2 | 7 s |" in lines
    assert "| *CleanRL's PPO* | 397 |  | 362 |  |  |  |" in lines
    assert "| CheetahRun-v1 | 400 (200 to 800) | 433 |" in lines
    assert "| Taxi-v4 | 7.9 |  |" in lines and "| Hopper-v5 | not measured | 2383 |" in lines


def test_a_reported_run_is_scored_on_32_episodes(monkeypatch):
    asked = []
    monkeypatch.setattr(command, "run_all", lambda *arguments: asked.append(arguments))
    command.main(["run", "--contenders", "acer", "--envs", "Taxi-v4"])
    ((runs, folder, _, n_episodes),) = asked
    assert ([run.seed for run in runs], folder, n_episodes) == ([10, 11, 12], command.RECORDS, 32)


def test_a_trial_sees_neither_a_held_out_task_nor_a_reported_seed(monkeypatch):
    asked = []
    monkeypatch.setattr(command, "run_all", lambda runs, *_: asked.extend(runs) or 1)
    with pytest.raises(SystemExit, match="1 of 9 runs failed"):
        command.main(["try", "--algo", "acer"])
    assert {run.env for run in asked} == set(TUNING_TASKS) and set(TUNING_TASKS).isdisjoint(HELD_OUT_TASKS)
    with pytest.raises(SystemExit, match="seeds below 100 are for reported runs"):
        command.main(["try", "--algo", "acer", "--seed", "10"])
    with pytest.raises(SystemExit, match="higher ones are for tuning"):
        command.main(["run", "--seeds", "100"])


def test_a_run_with_earlier_settings_for_its_spaces_is_left_out(monkeypatch):
    add_record("acer", "LunarLander-v3", 11, 100)
    monkeypatch.setitem(untuned.FOR_CHOICES, "acer", {"gamma": 0.9})
    add_record("acer", "LunarLander-v3", 12, 280)
    (cell,) = untuned.current_cells(records.read_all(RESULTS))
    assert [record["mean"] for record in cell.records] == [280]


def test_a_trials_own_change_wins_over_the_settings_for_the_spaces():
    trial = untuned.Contender("acer", records.UNTUNED, {"policy": "MultiInputLstmPolicy"})
    assert trial.run("CheetahRun-v1", 100).config()["policy"] == "MultiInputLstmPolicy"
