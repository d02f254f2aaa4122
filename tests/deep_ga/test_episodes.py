"""How episodes start, and how they outlive a call of ``learn``."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize

from sb3_extra.vec_env._layers import access_to
from tests.contract.pipelines import subprocess_envs
from tests.deep_ga.helpers import RECOMBINING, DriftEnv, drift_envs, generations, reloaded, small_ga, state_of
from tests.helpers import weights

pytestmark = pytest.mark.filterwarnings("ignore:.*did not finish")


class Counting(DriftEnv):
    def __init__(self, lengths=(3, 9)):
        super().__init__(lengths)
        self.options = []

    def reset(self, *, seed=None, options=None):
        self.options.append(options)
        return super().reset(seed=seed)


class OwnStep(DummyVecEnv):
    n_calls = 0

    def step_wait(self):
        self.n_calls += 1
        return super().step_wait()


@pytest.fixture(params=[DummyVecEnv, subprocess_envs])
def make_envs(request):
    made = []
    yield lambda functions: made.append(request.param(functions)) or made[-1]
    for env in made:
        env.close()


@pytest.mark.parametrize("options", [{}, RECOMBINING])
@pytest.mark.parametrize("reset_num_timesteps", [False, True])
def test_calls_shorter_than_an_episode_get_as_far_as_one_long_call(options, reset_num_timesteps):
    options = {**options, "n_record_episodes": 0} if reset_num_timesteps else options
    whole, pieces = (small_ga(VecFrameStack(VecNormalize(drift_envs(2)), 2), **options) for _ in "ab")
    for _ in range(80):
        pieces.learn(4, reset_num_timesteps=reset_num_timesteps)
    assert {**state_of(pieces), "counts": 0} == {**state_of(whole.learn(320)), "counts": 0}
    assert pieces.generation == whole.generation >= 3


@pytest.mark.parametrize("use", ["evaluate", "reset", "step", "the plain env"])
def test_episodes_start_again_if_the_env_was_used_between_calls(use):
    plain = DriftEnv()
    model = small_ga(plain, n_elite_episodes=0)
    while model.generation < 3:
        model.learn(11, generations(3), reset_num_timesteps=False)
        if use == "evaluate":
            evaluate_policy(model, model.env, 1)
        elif use == "step" and not model.env.envs[0].needs_reset:
            model.env.step(np.ones((1, 2), np.float32))
        else:
            (plain if use == "the plain env" else model.env).reset()
    expected = small_ga(n_elite_episodes=0).learn(10**6, generations(3))
    assert model._lineage.population == expected._lineage.population


def test_calls_that_cannot_progress_say_so(make_envs):
    model = small_ga(make_envs([DriftEnv])).learn(100)
    with pytest.warns(UserWarning, match="did not finish one generation.*a saved model does not"):
        reloaded(model, drift_envs()).learn(20, reset_num_timesteps=False)
    with pytest.warns(UserWarning, match="makes no progress"):
        for _ in range(3):
            model.env.reset()
            model.learn(2, reset_num_timesteps=False)


def test_a_model_with_episodes_under_way_can_be_copied():
    model = small_ga().learn(20)
    twin = copy.deepcopy(model)
    np.testing.assert_array_equal(*(weights(each.learn(10**6, generations(2))) for each in (model, twin)))


@pytest.mark.parametrize("settings", [{}, {"max_episode_steps": 3}])
def test_an_episode_costs_one_reset(make_envs, settings):
    env = make_envs([lambda: Counting((5, 6))] * 3)
    model = small_ga(env, **settings).learn(2 * 12 * settings.get("max_episode_steps", 5))
    assert (model.generation, sum(map(len, env.get_attr("options")))) == (2, 2 * 12)


def test_reset_options_reach_each_slots_first_episode(make_envs):
    env = make_envs([Counting] * 2)
    env.set_options([{"level": 1}, {"level": 2}])
    small_ga(env).learn(40)
    assert [each[:2] for each in env.get_attr("options")] == [[{"level": 1}, None], [{"level": 2}, None]]


@pytest.mark.parametrize("settings", [{}, {"max_episode_steps": 4}])
def test_a_monitor_may_forbid_early_resets(make_envs, settings):
    model = small_ga(make_envs([lambda: Monitor(DriftEnv(), allow_early_resets=False)] * 4), **settings).learn(200)
    assert model.generation > 1
    np.testing.assert_array_equal(weights(model), weights(small_ga(drift_envs(4), **settings).learn(200)))


def test_a_subclasss_own_step_is_used():
    model = small_ga(make_vec_env(DriftEnv, 4, vec_env_cls=OwnStep), max_episode_steps=6).learn(200)
    assert model.env.n_calls == 50
    np.testing.assert_array_equal(weights(model), weights(small_ga(drift_envs(4), max_episode_steps=6).learn(200)))


def test_stepping_by_hand_gives_what_sb3_gives(make_envs):
    class Sharing(gym.Wrapper):
        def step(self, action):
            *result, info = self.env.step(action)
            shared = vars(self).setdefault("shared", [])
            shared.append(result[1])
            return *result, {**info, "shared": shared}

    ours, theirs = (make_envs([lambda: Sharing(gym.wrappers.TimeLimit(DriftEnv((3, 5)), 3))] * 4) for _ in "ab")
    for env in (ours, theirs):
        env.seed(1)
        env.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 4, 2)).astype(np.float32)
    steps = [(access_to(ours).step_without_resets(each), theirs.step(each)) for each in actions]
    for (observations, *rest), (expected, *expected_rest) in steps:
        finals = [info.get("terminal_observation", row) for info, row in zip(expected_rest[2], expected, strict=True)]
        np.testing.assert_equal([observations, *rest], [finals, *map(list, expected_rest)])
    assert {info["TimeLimit.truncated"] for info in steps[-1][0][3]} == {True, False}


class Adapter(VecEnvWrapper):
    """Wraps something that is no VecEnv, and cannot be seeded."""

    def __init__(self):
        self.venv, self.class_attributes, self.render_mode = object(), {}, None
        self.inner = inner = drift_envs(2)
        self.num_envs, self.observation_space, self.action_space = 2, inner.observation_space, inner.action_space
        self.get_attr, self.step_async = inner.get_attr, inner.step_async

    def reset(self):
        return self.inner.reset()

    def step_wait(self):
        return self.inner.step_wait()


@pytest.mark.parametrize("wrap", [lambda env: env, VecMonitor])
def test_an_adapter_around_a_foreign_simulator(wrap):
    model = small_ga(wrap(Adapter()), seed=None, novelty_weight=0.5, max_episode_steps=4)
    for _ in range(60):
        model.learn(2, reset_num_timesteps=False)
    assert model.generation >= 2
