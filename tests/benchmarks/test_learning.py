"""benchmarks/learning.py."""

import json
from pathlib import Path

import pytest

from benchmarks import headlines, learning
from benchmarks._learning import evolution, objectives, records, runner, tables
from benchmarks._learning.records import Run
from benchmarks._learning.report import BEGIN, END
from benchmarks._learning.untuned import CONTENDERS
from sb3_extra import PPOPenalty
from sb3_extra.zoo._config.defaults import FOR_TABLES

RESULTS = Path("results")


def bench(line):
    learning.main([*line.split(), "--results", str(RESULTS)])


def add_record(run, mean, folder=RESULTS, **changes):
    record = {**vars(run), "config": run.config(), "mean": mean, "std": 0, "eval_episodes": 50, "steps": 100_000}
    record |= {"wall_seconds": 10 + run.seed, "cpu_seconds": 9, "curve": [[10, 0], [100_000, mean]]}
    records.write(record | changes, folder)


@pytest.fixture
def shipped(monkeypatch):
    """A shipped config that a test may edit."""
    path = Path("shipped.yml")
    path.write_text("default: {policy: MlpPolicy, n_timesteps: 100000}\n")
    monkeypatch.setattr(records, "config_files", lambda algo: [path])
    return path


def test_a_run_leaves_a_record_and_a_failure_does_not_stop_the_others(capsys, monkeypatch, tmp_path):
    variant = "--seeds 3 --label tiny --n-timesteps 128 --hyperparams n_envs:1 n_steps:64 --eval-episodes 4"
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        bench(f"run --algos ppo_penalty --envs Nope-v0 CartPole-v1 --jobs 2 {variant}")
    printed = capsys.readouterr()
    assert "Nope-v0 not found" in printed.err
    (path,) = RESULTS.glob("*/*")
    record = json.loads(path.read_text())
    assert (record["steps"], record["config"]["n_steps"], record["eval_episodes"]) == (128, 64, 4)
    assert record["wall_seconds"] > 0 and record["cpu_seconds"] > 0 and record["curve"][-1][0] == 128
    assert f"seed 3: {record['mean']:.1f}" in printed.out
    assert "/" not in path.read_text()

    monkeypatch.setattr(runner, "register", lambda: pytest.fail("repeated a finished run"))
    bench(f"run --algos ppo_penalty --envs CartPole-v1 {variant}")
    assert "already recorded" in capsys.readouterr().out


def test_a_search_trains_with_what_it_draws_and_records_every_trial(shipped, monkeypatch):
    seen, learn = [], PPOPenalty.learn

    def note_and_learn(model, *args, **kwargs):
        assert (args[0], model.batch_size) == (32, 16)
        seen.append((model.n_steps, model.target_kl(0.5), model.policy.activation_fn.__name__))
        return learn(model, *args, **kwargs)

    monkeypatch.setattr(PPOPenalty, "learn", note_and_learn)
    space = "{n_steps: [16, 32], target_kl: [lin_0.04], policy_kwargs: ['dict(activation_fn=nn.ELU)']}"
    line = "tune --algo ppo_penalty --env CartPole-v1 --n-trials 3 --hyperparams n_timesteps:32 batch_size:16"
    arguments = [*line.split(), "--space", space, "--results", str(RESULTS)]
    learning.main(arguments)
    trials = recorded_trials()
    assert sorted(seen) == sorted((trial["n_steps"], 0.02, "ELU") for trial in trials) and len(seen) == 3
    scores = [trial["score"] for trial in trials]
    assert scores == sorted(scores, reverse=True) and scores[-1] >= 8
    assert {(trial["seed"], trial["n_timesteps"], trial["target_kl"]) for trial in trials} == {(100, 32, "lin_0.04")}
    with pytest.raises(SystemExit, match="for reported runs"):
        learning.main([*arguments, "--seed", "4"])
    learning.main([*arguments, "--seed", "101", "--n-trials", "1"])
    *earlier, latest = recorded_trials()
    assert earlier == trials and latest["seed"] == 101


def test_a_search_trains_the_entry_that_it_records_on_an_env_that_the_command_would_fit_it_to(monkeypatch):
    seen = []

    def note(model, steps, callback):
        seen.append(model.ent_coef)
        callback[-1].last_mean_reward = 0.0

    monkeypatch.setattr(PPOPenalty, "learn", note)
    bench('tune --algo ppo_penalty --env FrozenLake-v1 --n-trials 1 --space {"gamma":[0.9]}')
    trial = json.loads((RESULTS / "ppo_penalty/FrozenLake-v1.jsonl").read_bytes())
    assert seen == [trial["ent_coef"]] != [FOR_TABLES["ppo_penalty"]["ent_coef"]]


def recorded_trials():
    return [json.loads(line) for line in (RESULTS / "ppo_penalty/CartPole-v1.jsonl").read_bytes().splitlines()]


def search(space, n_trials):
    line = f"tune --algo ppo_penalty --env CartPole-v1 --n-trials {n_trials} --hyperparams n_timesteps:32 n_steps:8"
    learning.main([*line.split(), "batch_size:16", "--space", space, "--results", str(RESULTS)])


def test_a_stopped_search_keeps_its_finished_trials_each_with_its_own_score(shipped, monkeypatch):
    started = []

    def score_by_gamma(model, steps, callback):
        if len(started) == 5:
            raise KeyboardInterrupt
        started.append(model.gamma)
        callback[-1].last_mean_reward = 10 * model.gamma

    monkeypatch.setattr(PPOPenalty, "learn", score_by_gamma)
    with pytest.raises(SystemExit, match="5 of its 7 trials"):
        search("{gamma: [1e-1, 2e-1, 3e-1, 4e-1, 5e-1, 6e-1]}", 7)
    trials = [(trial["score"], trial["gamma"]) for trial in recorded_trials()]
    assert len(set(started)) > 1
    assert trials == [(round(10 * gamma), gamma) for gamma in sorted(started, reverse=True)]


def test_a_trial_has_the_searchs_seed_and_episodes_and_one_that_diverged_is_kept_last(shipped, monkeypatch):
    seen = []

    def diverge_first(model, steps, callback):
        seen.append((model.env._seeds[0], callback[-1].n_eval_episodes))
        if len(seen) == 1:
            raise ValueError("not finite")
        callback[-1].last_mean_reward = -5.0

    monkeypatch.setattr(PPOPenalty, "learn", diverge_first)
    search("{n_steps: [32]}", 2)
    assert seen == [(100, 30)] * 2
    assert [(trial["score"], trial["n_steps"]) for trial in recorded_trials()] == [(-5.0, 32), (None, 32)]


@pytest.mark.parametrize("space", ["{gamma: [0.9, 1.5]}", "{n_envs: [2]}", "{policy_kwargs: [{net_arch: []}]}"])
def test_a_bad_value_is_refused_before_the_first_trial(shipped, monkeypatch, space):
    monkeypatch.setattr(PPOPenalty, "learn", lambda *_, **__: pytest.fail("a trial began"))
    with pytest.raises(SystemExit, match=f"--space: {space[1:].partition(':')[0]}"):
        search(space, 3)


def test_only_a_real_change_of_the_config_outdates_a_record(shipped):
    run = Run("acer", "CartPole-v1", 0)
    add_record(run, 1.0)
    shipped.write_text("default: {n_timesteps: 1e5, policy: MlpPolicy}\nAcrobot-v1: {}\n")
    assert runner._finished(run, RESULTS, 50) and not runner._finished(run, RESULTS, 100)
    shipped.write_text("default: {n_timesteps: 1e5, policy: MlpPolicy, gamma: 0.9}\n")
    assert not runner._finished(run, RESULTS, 50)


@pytest.mark.parametrize(("now", "is_current"), [("lin_0.001", True), ("lin_1e-3", True), ("1e-3", False)])
def test_a_schedule_is_compared_by_its_value(shipped, now, is_current):
    add_record(run := Run("acer", "CartPole-v1", 0), 1.0, config={"learning_rate": "lin_1e-3"})
    shipped.write_text(f"default: {{learning_rate: {now}}}\n")
    assert bool(runner._finished(run, RESULTS, 50)) == is_current


def test_ppo_extra_is_recorded_with_the_entry_that_the_command_takes():
    from sb3_extra.zoo._config.lookup import find_entry

    for env in ("CartPole-v1", "Hopper-v5", "FrozenLake-v1", "PongNoFrameskip-v4"):
        assert Run("ppo_extra", env, 0).config() == records.plain(find_entry("ppo_extra", env).values)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --algos ppo --envs CartPole-v1 --n-timesteps 10", "--label"),
        ("run --algos ppo pop --envs CartPole-v1", "'pop'"),
        ("run --algos ppo --envs CartPole-v1 --seeds -1", "negative"),
        ("run --algos acer --envs CartPole-v1 FrozenLake-v1", "no tuned entry for FrozenLake-v1"),
        ("objectives --seeds -1", "negative"),
        ("report", "no current records"),
    ],
)
def test_a_wrong_command_line_is_refused_before_any_run(line, words):
    with pytest.raises(SystemExit, match=words):
        bench(line)
    assert not RESULTS.exists()


def test_the_report_gives_each_score_once_and_keeps_the_rest_of_the_page(shipped):
    for seed, mean in enumerate([490, 495, 500]):
        add_record(Run("acer", "CartPole-v1", seed), mean)
        add_record(Run("npg", "CartPole-v1", seed), mean - 1)
    add_record(Run("acktr", "CartPole-v1", 0), 500)
    add_record(Run("deep_ga", "CartPole-v1", 0), 500, config={"n_timesteps": 5})
    add_record(Run("acer", "CartPole-v1", 0, "ratio-16", {"note": "a|<b>"}), 16)
    add_record(Run("acer", "CartPole-v1", 0, "ratio-4", {"replay_ratio": "4"}), 4)
    page = Path("docs/results.md")
    page.parent.mkdir()
    page.write_text(f"before\n{BEGIN}\nold numbers\n{END}\nafter\n")
    bench("report --docs docs")
    text = page.read_text()
    assert text.startswith(f"before\n{BEGIN}") and text.endswith(f"{END}\nafter\n") and "old numbers" not in text
    # One resample in 27 holds only the worst seed, which is more than 2.5% of them.
    assert "| acer | 495 [490, 500] |\n| npg | 494 [489, 499] |\n| acktr | 500 (1 seed) |\n" in text
    assert text.count("495") == 1 and text.index("| acer | 495") < text.index("A score is") < text.index("| acer | 3 ×")
    assert "| acer | 3 × 100k, 9 s |" in text and "| deep_ga | not measured with this config |" in text
    assert text.index("| ratio-4 | replay_ratio:4 | 4.0 ") < text.index(r"| ratio-16 | note:a\|\<b\> | 16.0 ")
    images = sorted(image.name for image in Path("docs/img").iterdir())
    assert images == ["learning-acer-variants.png", "learning-small.png"]
    assert all(f"(img/{image})" in text for image in images)


def test_the_default_entry_fills_only_the_cells_that_have_no_tuned_entry(shipped):
    shipped.write_text("default: {n_timesteps: 1e6}\nHalfCheetah-v5: {n_timesteps: 5}\nWalker2d-v5: {n_timesteps: 5}\n")
    add_record(Run("acer", "Walker2d-v5", 10), 4000)
    for name in ("acer", "sb3"):
        for env in ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Taxi-v4"):
            add_record(CONTENDERS[name].run(env, 10), 3000, Path("untuned_results"))
    earlier = Run("acer", "LunarLander-v3", 11, records.UNTUNED, {"ent_coef": "1"})
    add_record(earlier, 3000, Path("untuned_results"))
    bench("report --docs docs")
    text = Path("docs/results.md").read_text("utf-8")
    assert "| acer | 3000 (1 seed) † | 4000 (1 seed) |\n| *Published* | 3372 | 4502 |" in text
    assert text.count("3000") == 1
    with pytest.raises(SystemExit, match="no current records"):
        learning.main(["report", "--docs", "docs", "--results", "misspelt"])


def test_an_entry_of_zoos_and_the_atari_entry_count_as_tuned():
    envs = ["LunarLander-v3", "PongNoFrameskip-v4", "Hopper-v5"]
    assert [Run("ppo_extra", env, 0).has_tuned_entry() for env in envs] == [True, True, False]


def test_a_published_score_stands_under_its_own_task(shipped):
    add_record(Run("acer", "Swimmer-v5", 0), 50, curve=[])
    add_record(Run("acer", "Hopper-v5", 0), 2000, curve=[])
    bench("report --docs docs")
    assert (
        "| acer | 2000 (1 seed) | 50.0 (1 seed) |\n| *Published* | 3372 | 359 |" in Path("docs/results.md").read_text()
    )


def test_a_page_without_markers_and_a_broken_record_are_left_alone(shipped):
    add_record(Run("acer", "CartPole-v1", 0), 500)
    Path("results.md").write_text("my notes")
    with pytest.raises(SystemExit, match="needs the lines"):
        bench("report --docs .")
    assert Path("results.md").read_text() == "my notes"
    (RESULTS / "acer/cut.json").write_text('{"algo": ')
    with pytest.raises(SystemExit, match=r"cut\.json is not a run's record"):
        bench("report --docs docs")


def add_objectives(means_by_env, seed=0):
    for env, means in zip(objectives.TASKS, means_by_env, strict=True):
        for objective, mean in zip(objectives.OBJECTIVES, means, strict=False):
            add_record(objective.run(env, seed), mean)


@pytest.fixture
def random_returns(monkeypatch):
    for module in (objectives, tables):
        monkeypatch.setattr(module, "TASKS", objectives.TASKS[:2])
    monkeypatch.setattr(objectives, "random_return", dict(zip(objectives.TASKS, [100, -50], strict=True)).get)


@pytest.mark.parametrize(
    ("clipping", "row", "verdict"),
    [
        (900, "900 (1 seed) | -10.0 (1 seed) | 1.00", "clipping, adaptive-beta, fixed-beta, no-penalty. That is the"),
        (
            100,
            "100 (1 seed) | -10.0 (1 seed) | 0.50",
            "adaptive-beta, fixed-beta, clipping, no-penalty. That is not the",
        ),
    ],
)
def test_objectives_are_scaled_from_random_play_to_the_best_run(shipped, random_returns, clipping, row, verdict):
    add_objectives([[clipping, 900, 500, 100], [-10, -20, -20, -90]])
    add_record(Run("ppo_penalty", objectives.TASKS[0], 1, "clipping", {"clip_range": "0.5"}), 5000)
    bench("report --docs docs")
    comparison, _, variants = Path("docs/results.md").read_text().partition("## Variants of ppo_penalty")
    assert f"| Clipping, ε = 0.2 | {row} (1 seed) | 0.82 |" in comparison and verdict in comparison
    assert "| No clipping or penalty | 100 (1 seed) | -90.0 (1 seed) | -0.50 (1 seed) | -0.39 |" in comparison
    assert "| clipping | clip_range:0.5 | 5000 (1 seed) |" in variants and "no-penalty" not in variants


def test_objectives_share_one_best_run_over_the_seeds_that_all_have(shipped, random_returns):
    add_objectives([[500, 500, 500, 100], [-30, -30, -30, -50]], seed=0)
    add_objectives([[900, 500, 500, 100], [-10, -30, -30, -50]], seed=1)
    add_objectives([[5000], []], seed=2)
    bench("report --docs docs")
    text = Path("docs/results.md").read_text()
    assert "| 0.75 [0.50, 1.00] | 0.82 |" in text and "| 0.50 [0.50, 0.50] | 0.74 |" in text


@pytest.mark.parametrize(
    ("adaptive", "fixed", "ending"),
    [
        ([0.6, 0.7], [0.3, 0.5], "That is the paper's order."),
        ([0.6, 0.85], [0.3, 0.5], "rank nothing, for clipping and adaptive-beta."),
        ([0.3, 0.5], [0.4, 0.8], "for clipping and fixed-beta, and for fixed-beta and adaptive-beta."),
    ],
)
def test_the_verdict_names_the_objectives_whose_seeds_overlap(adaptive, fixed, ending):
    scores = {"clipping": [0.8, 0.9], "adaptive-beta": adaptive, "fixed-beta": fixed, "no-penalty": [0, 0.1]}
    assert objectives.verdict(scores).endswith(ending)


def test_objectives_take_nothing_from_the_tasks_tuned_entries():
    for run in objectives.runs([0]):
        assert run.config().keys() - run.overrides.keys() == {"policy", "normalize"}
        assert run.config() == records.read(run.path(learning.ROOT / "benchmarks/results"))["config"]


def test_each_objective_is_run_with_its_own_terms_on_every_task_and_seed(monkeypatch):
    made = []
    monkeypatch.setattr(learning, "run_all", lambda runs, *_: made.extend(runs))
    bench("objectives --seeds 1 2")
    assert len({(run.label, run.env, run.seed) for run in made if run.seed in (1, 2)}) == len(made) == 4 * 3 * 2
    terms = {
        (run.label, *(run.config().get(key) for key in ("adaptive_beta", "initial_beta", "clip_range"))) for run in made
    }
    assert terms == {
        ("clipping", False, 0, 0.2),
        ("adaptive-beta", None, None, None),
        ("fixed-beta", False, 3, None),
        ("no-penalty", False, 0, None),
    }


def test_an_unfinished_comparison_gets_no_verdict(shipped, random_returns):
    add_objectives([[900, 900, 500, 100], [-10]])
    bench("report --docs docs")
    text = Path("docs/results.md").read_text()
    assert "| Fixed β = 3 | 500 (1 seed) | not measured |  | 0.72 |" in text and "order" not in text


def test_evolution_is_compared_at_equal_steps_and_ars_has_zoos_settings():
    for run in evolution.runs([0]):
        assert run.config()["n_timesteps"] == evolution.STEPS[run.env]
        assert (
            run.config().get("recombination") in {"paper": [False], "recombination": [True], "ars": [None]}[run.label]
        )
    for env in evolution.STEPS:
        ours, zoos = (Run("ars", name, 0).config() for name in (env, env.replace("-v5", "-v4")))
        assert all(ours[key] == zoos[key] for key in ours.keys() - {"normalize"})
        assert zoos.keys() - ours.keys() == {"n_envs", "alive_bonus_offset"}


def test_evolution_has_a_table_of_its_own(shipped):
    for run, mean in zip(evolution.runs([0]), [3000, 5000, 2000, 340], strict=False):
        add_record(run, mean)
    bench("report --docs docs")
    text = Path("docs/results.md").read_text()
    assert "| The paper's GA | 3000 (1 seed) | 1 × 100k, 9 s | 340 (1 seed) | 1 × 100k, 9 s |" in text
    assert "| Recombination | 5000 (1 seed) | 1 × 100k, 9 s | not measured |  |" in text and "Variants" not in text


def test_random_play_loses_about_the_expected_control_cost_and_distance():
    # 50 steps, each costing 2 · E[u²] = 2/3, and a distance of at most 0.41.
    assert -50 * (2 / 3 + 0.41) < objectives.random_return("Reacher-v5") < -50 * 2 / 3


@pytest.mark.parametrize("block", ["speeds", "scores"])
def test_the_readme_has_the_recorded_figures(block):
    expected = f"<!-- {block} -->\n\n{getattr(headlines, block)()}\n\n<!-- /{block} -->"
    assert expected in (headlines.ROOT / "README.md").read_text("utf-8"), "run benchmarks/headlines.py"


def test_headlines_are_written_each_into_its_own_block(monkeypatch):
    page = "a\n<!-- speeds -->{}<!-- /speeds -->\nb\n<!-- scores -->{}<!-- /scores -->\nc\n"
    Path("README.md").write_text(page.format("old", "old"))
    for name, value in {"ROOT": Path(), "speeds": lambda: "fast", "scores": lambda: "high"}.items():
        monkeypatch.setattr(headlines, name, value)
    monkeypatch.setattr("sys.argv", ["headlines.py"])
    headlines.main()
    assert Path("README.md").read_text() == page.format("\n\nfast\n\n", "\n\nhigh\n\n")
