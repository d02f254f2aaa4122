"""The GA on its own env."""

import tracemalloc
from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_extra.deep_ga import _algorithm, _genome
from tests.deep_ga.helpers import (
    RECOMBINING,
    DriftEnv,
    drift_envs,
    full_run,
    generations,
    play,
    queued_episodes,
    reloaded,
    small_ga,
    state_of,
)
from tests.helpers import History, Hook, toy_envs, weights

# With episodes of five steps, a generation of the small GA is (6 + 3 * 2) * 5 steps.
FIVE, GENERATION = {"lengths": (5, 6)}, 60


def test_learns_cartpole():
    settings = {"population_size": 16, "mutation_std": 0.05, "policy_kwargs": {"net_arch": []}, "rerank_parents": True}
    model = small_ga(make_vec_env("CartPole-v1", 4), **settings)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", 5, seed=99), 5)[0] < 200
    model.learn(25_000)
    assert evaluate_policy(model, make_vec_env("CartPole-v1", 5, seed=99), 5)[0] > 475


def test_random_search_keeps_the_best_fresh_network():
    model = small_ga(n_parents=0, n_elite_episodes=0).learn(10**6, generations(8))
    best = max(queued_episodes(model.env), key=lambda each: each["return"])
    assert play(model, best["seed"]) == pytest.approx(best["return"])
    assert not model.policy.action_net[0].bias.any()  # as no mutated network's is


def test_the_number_of_envs_does_not_change_the_elite():
    models = [
        small_ga(VecNormalize(drift_envs(n)), max_episode_steps=6).learn(10**6, generations(4)) for n in (1, 4, 7)
    ]
    one, four, seven = ({**state_of(model), "counts": None} for model in models)
    assert one == four == seven


@pytest.mark.parametrize("n_envs", [1, 4])
@pytest.mark.parametrize("budget", [201, 302])
def test_every_step_counts_and_the_overrun_is_under_n_envs(n_envs, budget):
    model = small_ga(drift_envs(n_envs)).learn(budget)
    assert budget <= model.num_timesteps == sum(model.env.get_attr("n_steps")) < budget + n_envs


def test_a_generation_that_ends_on_the_budget_counts():
    assert small_ga(drift_envs(2, **FIVE)).learn(2 * GENERATION).generation == 2


def test_a_budget_under_one_generation_warns_and_the_next_call_goes_on():
    model = small_ga(drift_envs(**FIVE))
    with pytest.warns(UserWarning, match="did not finish one generation"):
        model.learn(42)
    model.learn(2 * GENERATION - 42, reset_num_timesteps=False)
    assert model.generation == 2
    np.testing.assert_array_equal(weights(model), weights(small_ga(drift_envs(**FIVE)).learn(2 * GENERATION)))


@pytest.mark.parametrize("n_elite_episodes", [0, 2])
def test_the_elites_score_reproduces_under_the_envs_statistics_at_every_step(n_elite_episodes):
    model = small_ga(VecNormalize(drift_envs(2)), n_elite_episodes=n_elite_episodes, common_env_seeds=True)
    seeds, checked = [], set()

    def check(hook):
        if unfinished := model._unfinished:
            hook.latest = unfinished.candidates if n_elite_episodes else unfinished.children
        if seeds:
            assert np.mean([play(model, int(seed)) for seed in seeds]) == pytest.approx(
                history["train/elite_return"][-1]
            )
            checked.add(model.generation)

    def note_seeds(hook):
        scores = history["train/elite_return"]
        if len(scores) == 1 or scores[-1] != scores[-2]:
            seeds[:] = hook.latest.env_seeds[0]

    history, hook = History(model), Hook(check, note_seeds)
    model.learn(300, hook).learn(100, hook, reset_num_timesteps=False)
    assert len(checked) > 3
    assert model.get_vec_normalize_env().obs_rms.count > 1


def test_the_statistics_are_those_of_the_earlier_generations_episodes():
    env, played = VecNormalize(drift_envs(4)), []
    small_ga(env).learn(300, Hook(rollout_end=lambda _: played.append(queued_episodes(env))))
    observations = np.concatenate([each["observations"] for each in played[-2]])
    assert env.obs_rms.count == pytest.approx(len(observations), abs=1e-3)
    np.testing.assert_allclose(env.obs_rms.mean, observations.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(env.obs_rms.var, observations.var(axis=0), rtol=1e-4)
    assert (env.training, env.norm_reward, type(env.venv)) == (True, True, DummyVecEnv)


def test_statistics_by_key_and_statistics_that_are_not_learned():
    space = spaces.Dict(a=spaces.Box(4, 6, (2,)), b=spaces.Discrete(2))
    by_key = VecNormalize(toy_envs(observation_space=space), norm_obs_keys=["a"])
    small_ga(by_key, "MultiInputPolicy", max_episode_steps=4).learn(200)
    np.testing.assert_allclose(by_key.obs_rms["a"].mean, 5, atol=0.2)
    fixed = VecNormalize(drift_envs(), training=False)
    assert small_ga(fixed).learn(200).generation > 1
    assert (fixed.obs_rms.count, fixed.training) == (1e-4, False)
    rewards_only = small_ga(VecNormalize(drift_envs(), norm_obs=False)).learn(200)
    np.testing.assert_array_equal(weights(rewards_only), weights(small_ga().learn(200)))


def test_evaluation_gets_the_elites_statistics():
    env, other = VecNormalize(drift_envs()), VecNormalize(drift_envs(), training=False)
    small_ga(env).learn(200, EvalCallback(other, eval_freq=200, n_eval_episodes=1, verbose=0))
    assert other.obs_rms.mean.tolist() == env.obs_rms.mean.tolist() != [0, 0]


@pytest.mark.parametrize(("common", "distinct"), [(True, 2 * (2 + 2)), (False, 2 * (12 + 6))])
def test_common_env_seeds_are_shared_within_a_stage_and_new_in_the_next(common, distinct):
    model = small_ga(drift_envs(4), common_env_seeds=common, n_eval_episodes=2).learn(10**6, generations(2))
    seeds = [each["seed"] for each in queued_episodes(model.env)]
    assert (len(seeds), len(set(seeds))) == (2 * (12 + 6), distinct)


@pytest.mark.parametrize("rerank", [False, True])
def test_the_parents_and_the_logs_follow_the_envs_own_returns(rerank):
    model = small_ga(drift_envs(**FIVE), rerank_parents=rerank, n_parents=2, n_elite_candidates=6)
    history, stages = History(model), []

    def check(_):
        returns = [each["return"] for each in queued_episodes(model.env)[-18:]]
        first, again = returns[:6], np.reshape(returns[6:], (6, 2)).mean(axis=1)
        children, candidates = ([each.genome for each in stage.players] for stage in stages[-1].stages(None))
        elite = candidates[np.argmax(again)]
        genomes, scores = (candidates, again) if rerank else (children, first)
        runner_up = next(genomes[index] for index in np.argsort(scores)[::-1] if genomes[index] != elite)
        assert model._lineage.population.parents == (elite, runner_up)
        expected = {"mean_return": np.mean(first), "max_return": max(first), "elite_return": again.max()}
        if model.generation > 1:
            expected["elite_fresh_return"] = again[0]
        assert {name: history[f"train/{name}"][-1] for name in expected} == pytest.approx(expected)

    model.learn(6 * 90, Hook(lambda _: stages.append(model._unfinished), check))
    assert model.generation == 6
    assert 0 <= history["rollout/success_rate"][-1] <= 1


@pytest.mark.parametrize("vec_monitor", [False, True])
def test_endless_episodes_are_cut_and_logged_once(tmp_path, vec_monitor):
    endless = {"lengths": (10**8, 10**9)}
    if vec_monitor:
        env = VecMonitor(DummyVecEnv([lambda: DriftEnv(**endless)] * 2), str(tmp_path / "0"))
    else:
        env = make_vec_env(DriftEnv, 2, env_kwargs=endless, monitor_dir=str(tmp_path))
    model = small_ga(env, max_episode_steps=5).learn(2 * GENERATION)
    rows = load_results(str(tmp_path))
    assert (model.generation, rows["l"].tolist()) == (2, [5] * 24)
    assert sorted(rows["r"]) == pytest.approx(sorted(each["r"] for each in model.ep_info_buffer))


def test_a_frame_stack_starts_afresh_with_each_seeded_episode():
    env, starts = VecFrameStack(drift_envs(2), 2), []

    def check(hook):
        for env_index in np.flatnonzero(hook.locals["dones"]):
            starts.append(env_index)
            assert hook.locals["new_obs"][env_index].tolist() == [0, 0, *env.get_attr("position")[env_index]]

    small_ga(env, max_episode_steps=5).learn(150, Hook(check))
    assert len(starts) > 20


class NativeVecEnv(VecEnv):
    """As EnvPool's and Procgen's are: no way to reset one env."""

    def __init__(self):
        self.inner = drift_envs(4)
        super().__init__(4, self.inner.observation_space, self.inner.action_space)

    def env_method(self, *args, **kwargs):
        raise NotImplementedError

    def __getattribute__(self, name):
        passed_on = "reset", "seed", "step_async", "step_wait", "get_attr"
        return getattr(self.inner, name) if name in passed_on else super().__getattribute__(name)

    reset = step_async = step_wait = close = get_attr = set_attr = env_is_wrapped = None


def test_a_vec_env_that_cannot_reset_one_env_plays_in_rounds():
    env = NativeVecEnv()
    model = small_ga(env)
    history = History(model)
    model.learn(10**6, generations(1))
    episodes = [
        [each["return"] for each in env_index.unwrapped.episodes if each["seed"]] for env_index in env.inner.envs
    ]
    children = [env_index[0] for env_index in episodes] + [env_index[1] for env_index in episodes[:2]]
    assert history["train/mean_return"].tolist() == pytest.approx([np.mean(children)])
    with pytest.raises(ValueError, match=r"common_env_seeds=True needs .* not NativeVecEnv"):
        small_ga(NativeVecEnv(), common_env_seeds=True).learn(10)


def doubled_x(observation, info):
    return 2 * observation[0], info["is_success"]


@pytest.mark.parametrize("behavior_fn", [None, doubled_x, f"{__name__}.doubled_x"])
def test_behaviours_come_from_the_raw_final_observation(behavior_fn):
    env = VecFrameStack(VecNormalize(drift_envs(**FIVE), clip_obs=0.1), 2)
    settings = {"novelty_weight": 1, "archive_probability": 1, "n_eval_episodes": 2, "n_elite_episodes": 0}
    model = small_ga(env, behavior_fn=behavior_fn, **settings).learn(2 * GENERATION)
    finals = np.reshape([each["final"] for each in queued_episodes(env)], (12, 2, 2)).mean(axis=1)
    np.testing.assert_allclose(model.archive[:, 0], finals[:, 0] * (2 if behavior_fn else 1), rtol=1e-6)


def test_novelty_can_be_turned_on_between_calls_or_by_a_callback():
    settings = {"archive_probability": 1, "env": drift_envs(**FIVE)}
    model = small_ga(**settings).learn(GENERATION + 15)
    model.novelty_weight = 1
    assert model.learn(GENERATION).archive.shape == (6, 2)
    model = small_ga(**settings).learn(3 * GENERATION, Hook(lambda hook: setattr(hook.model, "novelty_weight", 1)))
    assert model.archive.shape == (12, 2)


def test_under_novelty_the_policy_is_still_the_best_by_return():
    model = small_ga(novelty_weight=1, n_elite_episodes=0).learn(10**6, generations(8))
    best = max(queued_episodes(model.env), key=lambda each: each["return"])
    assert play(model, best["seed"]) == pytest.approx(best["return"])


@pytest.mark.parametrize(
    ("behavior_fn", "message"),
    [
        (lambda observation, info: np.nan, "behavior_fn returned nan"),
        (lambda observation, info: None, "behavior_fn returned None"),
        (lambda observation, info: "far", "behavior_fn returned 'far'"),
        (lambda observation, info: [0] * (1 + int(observation[0] > 5)), r"sizes \[1, 2\] cannot be compared"),
    ],
)
def test_a_bad_behaviour_is_named_and_changes_nothing(behavior_fn, message):
    model = small_ga(novelty_weight=1, behavior_fn=behavior_fn)
    before = weights(model)
    with pytest.raises(ValueError, match=message):
        model.learn(200)
    np.testing.assert_array_equal(weights(model), before)
    model.behavior_fn = None
    assert model.learn(200).generation > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_parents": 7}, r"with population_size=6, n_parents=7 .* \[0, 6\]"),
        ({"n_elite_candidates": 7}, "with population_size=6, n_elite_candidates=7"),
        ({"population_size": 10**12}, r"population_size=1000000000000 .* 1000000\]"),
        ({"n_eval_episodes": 10**6}, "with population_size=6, n_eval_episodes=1000000"),
        ({"n_elite_episodes": 10**6}, "with n_elite_candidates=3, n_elite_episodes=1000000"),
        ({"recombination": True, "population_size": 7}, "recombination=True, population_size=7 .* even"),
        ({"recombination": True, "n_parents": 0}, "recombination=True, n_parents=0"),
        ({"recombination": True, "rerank_parents": True}, "recombination=True, rerank_parents=True"),
        ({"n_record_episodes": 1}, "n_record_episodes=1, n_elite_episodes=2"),
        ({"n_record_episodes": 4, "n_elite_episodes": 0}, "n_record_episodes=4, n_elite_episodes=0"),
        ({"max_episode_steps": 2.5}, "max_episode_steps=2.5"),
        ({"max_episode_steps": lambda left: -1}, "schedule for max_episode_steps gave -1"),
        ({"alive_bonus_offset": float("nan")}, "alive_bonus_offset=nan"),
        ({"mutation_std": 0}, "mutation_std=0"),
        ({"novelty_weight": 1.5}, "novelty_weight=1.5"),
        ({"rerank_parents": True, "n_parents": 4}, "rerank_parents=True, n_elite_candidates=3 .* >= 4"),
        ({"rerank_parents": True, "n_elite_episodes": 0}, "rerank_parents=True, n_elite_episodes=0"),
        ({"rerank_parents": True, "novelty_weight": 0.5}, "rerank_parents=True, novelty_weight=0.5"),
        ({"behavior_fn": "math.nothing"}, "'math.nothing' could not be imported"),
        ({"behavior_fn": "math.pi"}, "path of a callable"),
        ({"backend": "mpi"}, "'process', 'ray'"),
        ({"backend": "ray"}, "backend='ray', n_workers=0"),
        ({"env_factory": "CartPole-v1"}, "env_factory='CartPole-v1'"),
        ({"policy": ActorCriticPolicy}, "sb3_extra.deep_ga"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        small_ga(**arguments)


@pytest.mark.parametrize("options", [{}, RECOMBINING])
def test_the_parents_the_archive_and_the_statistics_go_on_after_loading(options):
    model = full_run(**options)
    env = VecNormalize(drift_envs())
    env.obs_rms = model.get_vec_normalize_env().obs_rms.copy()
    model.seed = None  # or the loaded model would spend a draw on seeding its env
    loaded = reloaded(model, env)
    assert state_of(loaded) == state_of(model)
    assert loaded.env_factory is None
    model.set_env(model.env)
    for each in (model, loaded):
        each.learn(300, reset_num_timesteps=False)
    assert state_of(loaded) == state_of(model)


def test_a_saved_population_survives_a_change_of_numpys_streams(monkeypatch):
    model = small_ga().learn(300)
    monkeypatch.setattr(_genome, "_noise", lambda seed, size: np.zeros(size, np.float32))
    loaded = reloaded(model, drift_envs())
    parents = {each.tobytes() for each in model._lineage.decoder.known.values()}
    assert {each.tobytes() for each in loaded.learn(200)._lineage.decoder.known.values()} <= parents
    assert loaded.generation > model.generation


def test_frozen_parameters_stay_frozen_after_loading():
    model = small_ga()
    before = model.policy.action_net[0].weight.requires_grad_(False).clone()
    loaded = reloaded(model.learn(200), drift_envs()).learn(300)
    assert th.equal(loaded.policy.action_net[0].weight, before)
    assert not np.array_equal(weights(loaded), weights(model))


@pytest.mark.parametrize("when", ["before", "step", "rollout_end"])
def test_weights_that_the_user_sets_are_bred_from(when):
    model = small_ga(mutation_std=1e-3)
    given = np.full_like(weights(model), 7)

    def edit(hook=None):
        if not edits and (hook is None or model.generation == 1):
            edits.append(model.policy.load_from_vector(given.copy()))

    edits = []
    model.learn(400, edit() if when == "before" else Hook(**{when: edit}))
    assert 0 < np.abs(np.stack(list(model._lineage.decoder.known.values())) - 7).max() < 0.02
    model.policy.load_from_vector(given * np.nan)
    with pytest.raises(ValueError, match="NaN or infinite weights"):
        model.learn(100)


def test_ctrl_c_while_a_generation_is_handed_over_leaves_it_whole(monkeypatch):
    expected = small_ga(VecNormalize(drift_envs())).learn(10**6, generations(2))
    model, write = small_ga(VecNormalize(drift_envs())), _algorithm.write_weights

    def interrupt(*arguments):
        if model.generation == 2:
            monkeypatch.undo()
            raise KeyboardInterrupt
        write(*arguments)

    monkeypatch.setattr(_algorithm, "write_weights", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**6)
    assert {**state_of(model), "counts": None} == {**state_of(expected), "counts": None}


def test_memory_holds_parents_and_envs_not_the_population():
    settings = {"population_size": 200, "policy_kwargs": {"net_arch": [256, 256]}, "n_elite_episodes": 0}
    model = small_ga(drift_envs(2, lengths=(1, 2)), **settings)
    tracemalloc.start()
    try:
        model.learn(400)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert model.generation == 2
    assert peak < 20 * weights(model).nbytes


@pytest.mark.parametrize(("name", "reason"), [("values", "no critic"), ("rollout_buffer", "keeps no transitions")])
def test_a_local_that_makes_no_sense_here_says_why(name, reason):
    with pytest.raises(KeyError, match=f"{name}: DeepGA.* {reason}"):
        small_ga().learn(10, [Hook(lambda hook: hook.locals[name])])


def test_an_mlp_off_the_cpu_gets_a_warning():
    with pytest.warns(UserWarning, match="on meta.*device='cpu'"), suppress(NotImplementedError):
        small_ga(device="meta")  # which holds no values to read


def test_an_env_id_is_its_own_factory():
    env = small_ga("CartPole-v1", n_workers=1).env_factory()
    assert isinstance(env, gym.Env)
    assert env.spec.id == "CartPole-v1"
