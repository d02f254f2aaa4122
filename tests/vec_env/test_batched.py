"""BatchedVecEnv against DummyVecEnv, on Gymnasium's own vector envs."""

import copy
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector as vector_wrappers
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_extra.vec_env import BatchedVecEnv


class Walk(gym.Env):
    """Reports some info only at times, and may end on the very step of its time limit."""

    observation_space = spaces.Dict(place=spaces.Box(-99, 99, (2,)), time=spaces.Discrete(9))
    action_space = spaces.Discrete(3)
    stride = 1

    def __init__(self):
        self.place = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:], self.time = (options or {}).get("start", self.np_random.normal(size=2)), 0
        return {"place": self.place.copy(), "time": 0}, {"luck": self.np_random.random()}

    def step(self, action):
        self.place += self.stride * (action - 1)
        self.time += 1
        won = bool(self.place[0] > 1.5)
        info = {"is_success": won, "nested": {"time": self.time}, **({"moved": "up"} if action == 2 else {})}
        return {"place": self.place.copy(), "time": self.time}, float(action) / 2, won, self.time == 4, info

    def action_masks(self):
        return np.array([True, self.time > 0, self.place[0] < 0])

    def scaled(self, factor, offset=0):
        return self.stride * factor + offset


def assert_same_steps(ours, theirs, seed, n_steps):
    """``theirs`` has monitors. Returns the episodes."""
    assert ours.seed(seed) == theirs.seed(seed)
    assert data_equivalence(dict(ours.reset()), dict(theirs.reset()), exact=True)
    episodes = []
    for actions in np.random.default_rng(seed).integers(3, size=(n_steps, ours.num_envs)):
        got, expected = ours.step(actions), theirs.step(actions)
        assert data_equivalence((dict(got[0]), *got[1:3]), (dict(expected[0]), *expected[1:3]), exact=True)
        for info in (*got[3], *expected[3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(list(got[3]), expected[3])
        assert ours.reset_infos == theirs.reset_infos
        episodes += [info["episode"] for info in expected[3] if "episode" in info]
    return episodes


def dummy(n_envs, make=Walk):
    return DummyVecEnv([lambda: Monitor(make())] * n_envs)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(AutoresetMode), st.integers(1, 5), st.integers(0, 2**32 - 1), st.booleans())
def test_it_steps_as_dummy_vec_env_does(mode, n_envs, seed, copies):
    ours = BatchedVecEnv(SyncVectorEnv([Walk] * n_envs, copy=copies, autoreset_mode=mode))
    assert len(assert_same_steps(ours, dummy(n_envs), seed, 20)) >= 5 * n_envs


@pytest.mark.parametrize("mode", AutoresetMode)
def test_workers_step_and_answer_as_dummy_vec_env_does(mode):
    with closing(BatchedVecEnv(AsyncVectorEnv([Walk] * 2, autoreset_mode=mode))) as ours:
        theirs = dummy(2)
        assert ours.has_attr("action_masks") and not ours.has_attr("absent")
        for ask in (ours.get_attr, ours.env_method):
            with pytest.raises(AttributeError, match="absent"):
                ask("absent")
        assert_same_steps(ours, theirs, 3, 30)  # so the workers are alive
        np.testing.assert_equal(ours.env_method("action_masks"), theirs.env_method("action_masks"))
        ours.set_attr("stride", 2)
        assert ours.get_attr("stride", 1) == [2] and ours.env_method("scaled", 3, offset=1) == [7, 7]
        with pytest.raises(ValueError, match="AsyncVectorEnv cannot call 'scaled' in only some"):
            ours.env_method("scaled", 3, indices=0)


def test_envs_in_this_process_are_reached_one_by_one():
    env = BatchedVecEnv(SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Walk(), 9)] * 3))
    env.set_attr("stride", 5, indices=1)
    assert env.get_attr("stride") == [1, 5, 1] and env.env_method("scaled", 2, indices=[1, 2]) == [10, 2]
    assert env.has_attr("action_masks") and not env.has_attr("absent")
    assert env.env_is_wrapped(gym.wrappers.TimeLimit) == [True] * 3 and env.env_is_wrapped(Monitor, 0) == [False]


def test_sb3s_wrappers_see_the_same_final_observations():
    def wrapped(env):
        return VecFrameStack(VecNormalize(env), 2)

    makers = [lambda: gym.wrappers.FlattenObservation(Walk())] * 3
    ours, theirs = wrapped(BatchedVecEnv(SyncVectorEnv(makers))), wrapped(DummyVecEnv(makers))
    for env in (ours, theirs):
        env.seed(1)
        env.reset()
    for actions in np.random.default_rng(0).integers(3, size=(20, 3)):
        got, expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(got[:3], expected[:3])
        np.testing.assert_equal(*([info.get("terminal_observation") for info in each[3]] for each in (got, expected)))


def test_a_reset_forgets_the_episodes_under_way():
    ours, theirs = BatchedVecEnv(SyncVectorEnv([Walk] * 3)), dummy(3)
    assert_same_steps(ours, theirs, 0, 2)
    assert len(assert_same_steps(ours, theirs, 1, 4)) >= 3


def test_episodes_reach_the_monitor_file(tmp_path):
    with closing(BatchedVecEnv(SyncVectorEnv([Walk] * 3), tmp_path, ["is_success"])) as ours:
        theirs = DummyVecEnv([lambda: Monitor(Walk(), info_keywords=("is_success",))] * 3)
        episodes = assert_same_steps(ours, theirs, 0, 30)
    assert load_results(str(tmp_path))[["r", "l", "is_success"]].to_dict("records") == episodes


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_an_envs_own_monitor_has_the_last_word(kind, tmp_path):
    makers = [lambda: gym.wrappers.TransformReward(Monitor(Walk()), lambda reward: -reward)] * 2
    with closing(BatchedVecEnv(kind(makers), tmp_path)) as ours:
        episodes = assert_same_steps(ours, DummyVecEnv(makers), 0, 12)
    assert list(load_results(str(tmp_path))["r"]) == [episode["r"] for episode in episodes]


def test_rewards_are_clipped_after_they_are_counted():
    env = BatchedVecEnv(SyncVectorEnv([Walk]), clip_reward=0.25)
    env.set_options({"start": -50})
    assert env.reset()["place"].tolist() == [[-50, -50]]
    steps = [env.step(np.array([2])) for _ in range(4)]
    assert [step[1][0] for step in steps] == [0.25] * 4 and steps[-1][3][0]["episode"]["r"] == 4


def test_vectorised_cartpole_restarts_only_the_envs_that_end():
    env = BatchedVecEnv(gym.make_vec("CartPole-v1", 8, max_episode_steps=14))
    env.seed(0)
    observations, ages, kinds = env.reset(), np.zeros(8, int), set()
    single = gym.make("CartPole-v1").unwrapped
    for actions in np.random.default_rng(0).integers(2, size=(60, 8)):
        before, (observations, rewards, dones, infos) = observations, env.step(actions)
        ages += 1
        for index, info in enumerate(infos):
            single.reset()
            single.state = before[index].astype(float)
            expected, _, fell, _, _ = single.step(actions[index])
            np.testing.assert_allclose(info.get("terminal_observation", observations[index]), expected, atol=1e-5)
            assert (dones[index], info["TimeLimit.truncated"]) == (
                fell or ages[index] == 14,
                ages[index] == 14 and not fell,
            )
            kinds.add((dones[index], fell))
        assert (rewards == 1).all() and (abs(observations[dones]) <= 0.05).all()
        ages[dones] = 0
    assert len(kinds) == 3


class Counters(VectorEnv):
    """One object for three envs, of which env i ends after i + 1 steps."""

    num_envs, speed = 3, 1
    single_observation_space, single_action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, honours_mask=True, mode=AutoresetMode.NEXT_STEP):
        self.honours_mask, self.metadata = honours_mask, {"autoreset_mode": mode}
        self.counts = np.zeros((3, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        self.counts[options["reset_mask"] if options and self.honours_mask else slice(None)] = 0
        return self.counts, {}

    def step(self, actions):
        self.counts += self.speed
        info = {"count": self.counts[:, 0], "version": 2}
        return self.counts, np.ones(3), self.counts[:, 0] > np.arange(3), np.zeros(3, bool), info

    def action_masks(self):
        return np.hstack([self.counts == 0, self.counts >= 0])

    def total(self):
        return self.counts.sum()


def test_a_simulator_may_reuse_its_arrays():
    env = BatchedVecEnv(Counters())
    env.reset()
    (observations, _, _, infos), _ = env.step(np.zeros(3, int)), env.step(np.zeros(3, int))
    assert observations.ravel().tolist() == [0, 1, 1] and infos[0]["terminal_observation"] == [1]
    assert [info["count"] for info in infos] == [1, 1, 1]
    assert infos[1:] == [{"count": 1, "version": 2, "TimeLimit.truncated": False}] * 2
    infos[1]["mine"] = True
    assert copy.deepcopy(infos)[1]["mine"]


def test_a_simulators_methods_return_a_row_for_each_env():
    env = BatchedVecEnv(Counters())
    env.reset()
    env.step(np.zeros(3, int))
    assert env.has_attr("action_masks") and not env.has_attr("absent")
    np.testing.assert_equal(env.env_method("action_masks"), [[True, True], [False, True], [False, True]])
    np.testing.assert_equal(env.env_method("action_masks", indices=2), [[False, True]])
    env.set_attr("speed", 2)
    assert env.get_attr("speed") == [2, 2, 2]
    for error, message, attempt in [
        (ValueError, "Counters.total must return a row", partial(env.env_method, "total")),
        (ValueError, "cannot call 'reset'", partial(env.env_method, "reset")),
        (ValueError, "cannot set 'speed' in only some", partial(env.set_attr, "speed", 3, indices=0)),
        (AttributeError, "sped", partial(env.set_attr, "sped", 3)),
    ]:
        with pytest.raises(error, match=message):
            attempt()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Counters(honours_mask=False), "Counters since .*reset_mask"),
        (lambda: Counters(mode=AutoresetMode.SAME_STEP), "Counters since .*final_obs"),
        (lambda: gym.make_vec("Blackjack-v1", 3), "with the space Tuple"),
        (lambda: vector_wrappers.NormalizeObservation(gym.make_vec("CartPole-v1", 3)), "NormalizeObservation.*VecNorm"),
        (lambda: vector_wrappers.RecordEpisodeStatistics(SyncVectorEnv([Walk] * 3)), "RecordEpisodeStatistics"),
        (lambda: vector_wrappers.DictInfoToList(SyncVectorEnv([Walk] * 3)), "DictInfoToList"),
        (lambda: AsyncVectorEnv([Walk], shared_memory=False), "without shared memory"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(make, message):
    with closing(make()) as vector_env, pytest.raises(ValueError, match=message):
        env = BatchedVecEnv(vector_env)
        env.reset()
        env.step(np.zeros(3, int))


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="VectorEnv, not DummyVecEnv"):
        BatchedVecEnv(dummy(1))
    with pytest.raises(ValueError, match="clip_reward"):
        BatchedVecEnv(Counters(), clip_reward=0)
    env = BatchedVecEnv(SyncVectorEnv([Walk] * 2))
    env.set_options([{"start": 0}, {"start": 1}])
    with pytest.raises(ValueError, match="other options for each env"):
        env.reset()


def test_it_renders_all_envs():
    env = BatchedVecEnv(gym.make_vec("CartPole-v1", 2, render_mode="rgb_array"))
    env.reset()
    assert env.render().shape == (800, 600, 3)


@pytest.mark.parametrize("vector_class", [SyncVectorEnv, AsyncVectorEnv])
def test_an_automatic_reset_passes_no_options(vector_class):
    class Strict(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            assert options is None
            return super().reset(seed=seed)

    with closing(
        BatchedVecEnv(vector_class([lambda: Strict(gym.make("CartPole-v1", max_episode_steps=1))] * 2))
    ) as env:
        env.reset()
        assert env.step(np.zeros(2, int))[2].all()


@pytest.mark.parametrize("honours_mask", [True, False])
def test_noise_from_a_wrapper_is_told_from_an_ignored_mask(honours_mask):
    class Noisy(gym.vector.VectorObservationWrapper):
        def observations(self, observations):
            return observations + rng.normal(0, 0.01, observations.shape)

    rng = np.random.default_rng(0)
    env = BatchedVecEnv(Noisy(Counters(honours_mask)))
    env.reset()
    if honours_mask:
        np.testing.assert_allclose(env.step(np.zeros(3, int))[0][:, 0], [0, 1, 1], atol=0.1)
    else:
        with pytest.raises(ValueError, match="reset_mask"):
            env.step(np.zeros(3, int))
