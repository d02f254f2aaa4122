"""``ParallelVecEnv``'s results, against ``DummyVecEnv``'s."""

import copy
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import sb3_extra
from sb3_extra.vec_env import ParallelVecEnv
from sb3_extra.vec_env._parallel.processes import Worker
from tests.helpers import MaskedEnv, ToyEnv, toy_envs
from tests.vec_env.envs import VECTOR, Echo

forked = partial(ParallelVecEnv, n_processes=2, start_method="fork")


class Words(spaces.Space):
    def __init__(self):
        super().__init__((), object)

    def sample(self):
        return "x" * self.np_random.integers(9)


ARRAYS = [VECTOR, spaces.Box(0, 255, (2, 2, 1), np.uint8), spaces.Box(0, 1, (), np.float64), spaces.Discrete(3)]
ARRAYS += [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.MultiBinary((2, 2)), Words()]
arrays = st.sampled_from(ARRAYS)
parts = st.lists(arrays, min_size=1, max_size=3)
any_space = arrays | parts.map(spaces.Tuple) | parts.map(lambda each: spaces.Dict(dict(zip("cab", each, strict=False))))
CALLS = ["step", "step", "step", "masks", "masks", "reset", "seed", "options", "get", "set", "method", "render"]


def assert_same(found, wanted):
    """Equal in value and in type, all the way down."""
    assert type(found) is type(wanted)
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        assert_same(list(found.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


def make_call(env, call, number):
    rng = np.random.default_rng(number)
    indices = [None, -1, rng.integers(env.num_envs, size=3).tolist(), []][number % 4]
    if call == "step":
        env.action_space.seed(number)
        actions = [env.action_space.sample() for _ in range(env.num_envs)]
        if env.action_space.shape is not None:
            is_numeric = env.action_space.dtype != object
            actions = np.array(actions, np.float64 if is_numeric and number % 3 == 0 else env.action_space.dtype)
        return env.step(actions)
    return {
        "masks": lambda: env.env_method("action_masks"),
        "reset": env.reset,
        "seed": lambda: env.seed(number),
        "options": lambda: env.set_options([{"level": index} if index % 2 else {} for index in range(env.num_envs)]),
        "get": lambda: (env.get_attr("t", indices), env.has_attr("t"), env.has_attr("u")),
        "set": lambda: env.set_attr("t", number, indices),
        "method": lambda: env.env_method("advance", by=number, indices=indices),
        "render": lambda: (env.render(), env.metadata, env.render_mode),
    }[call]()


@settings(max_examples=60)
@given(
    any_space,
    any_space | st.just(spaces.Discrete(3)),
    st.sampled_from([np.array, list, partial(np.array, dtype=np.int8)]),
    st.integers(1, 5),
    st.integers(1, 3),
    st.lists(st.tuples(st.sampled_from(CALLS), st.integers(0, 99)), min_size=15, max_size=30),
)
def test_any_calls_give_dummy_vec_envs_results(observed, acted, mask_form, n_envs, n_processes, calls):
    env_fns = [partial(Echo, observed, acted, mask_form)] * n_envs
    results = []
    for env in (forked(env_fns, n_processes=n_processes), DummyVecEnv(env_fns)):
        with closing(env):
            env.seed(0)
            # Compared at the end, so a result that a later call overwrites shows.
            results.append([(make_call(env, *call), list(env.reset_infos)) for call in [("reset", 0), *calls]])
    assert_same(*results)


def test_text_observations_are_stacked():
    env_fns = [partial(Echo, spaces.Text(4))] * 3
    with closing(forked(env_fns)) as env:
        env.seed(0)
        assert env.reset().tolist() == [make().reset(seed=seed)[0] for seed, make in enumerate(env_fns)]


@pytest.mark.parametrize("mask_form", [np.array, list])
def test_masks_cost_no_round_trip_and_no_further_call(monkeypatch, mask_form):
    with closing(forked([partial(Echo, VECTOR, spaces.Discrete(3), mask_form)] * 4)) as env:
        env.reset()
        env.env_method("action_masks")
        requests, send = [], Worker.send
        monkeypatch.setattr(Worker, "send", lambda worker, request: requests.append(request) or send(worker, request))
        for _ in range(5):
            env.step(np.zeros(4, int))
            env.env_method("action_masks")
        assert len(requests) == 5 and env.get_attr("n_mask_calls") == [6] * 4


def test_masks_that_are_read_ahead_are_the_callers_own_and_are_never_stale():
    with closing(forked([partial(Echo, VECTOR, spaces.Discrete(3))] * 2)) as env:
        env.reset()
        masks = [env.env_method("action_masks")]
        for advances in (False, False, True):
            env.step_without_resets(np.zeros(2, int))
            if advances:
                env.env_method("advance")
            masks.append(env.env_method("action_masks"))
    np.testing.assert_array_equal(masks, [[(t + np.arange(3)) % 3 > 0] * 2 for t in (0, 1, 2, 4)])


def test_a_mask_that_fails_is_an_error_only_for_who_asks():
    with closing(forked([Echo] * 2)) as env:
        env.reset()
        env.env_method("action_masks")
        env.set_attr("mask_form", None, 1)
        env.step(np.zeros((2, 3), np.float32))
        with pytest.raises(TypeError, match="not callable"):
            env.env_method("action_masks")


def test_an_env_may_keep_and_edit_its_action():
    class Keeper(Echo):
        def step(self, action):
            action += 1
            vars(self).setdefault("kept", []).append(action)
            return super().step(action)

    with closing(forked([Keeper] * 2)) as env:
        env.reset()
        actions = np.zeros((2, 2, 3), np.float32) + np.float32([[[0]], [[5]]])
        for each in actions:
            env.step(each)
        assert np.array(env.get_attr("kept"))[..., 0].tolist() == [[1, 6]] * 2 and actions.max() == 5


def test_a_reset_of_one_env_updates_its_reset_info():
    with closing(forked([Echo] * 2)) as env:
        env.reset()
        env.reset_env(1, 7)
        assert env.reset_infos == [{"seed": None}, {"seed": 7}]


def test_wrappers_and_calls_between_the_halves_of_a_step():
    class Mine(gym.Wrapper):
        pass

    with closing(forked([Echo, lambda: Mine(Echo()), Echo, lambda: Monitor(Mine(Echo()))])) as env:
        assert env.env_is_wrapped(Mine) == [False, True, False, True] and env.env_is_wrapped(Monitor, 3) == [True]
        env.reset()
        env.step_async(np.zeros((4, 3), np.float32))
        assert env.get_attr("t") == [0] * 4
        assert [info["log"] for info in env.step_wait()[3]] == [[1]] * 4
        assert not hasattr(env, "envs")
    assert [type(each) for each in ParallelVecEnv([Echo] * 2, n_processes=1).envs] == [Echo] * 2


def test_with_one_process_a_copy_plays_on_alike():
    env = ParallelVecEnv([Echo] * 2, n_processes=1)
    env.reset()
    assert_same(copy.deepcopy(env).step(np.zeros((2, 3), np.float32)), env.step(np.zeros((2, 3), np.float32)))
    with closing(forked([Echo] * 2)) as env, pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(env)


GA = {"population_size": 6, "n_parents": 2, "n_elite_candidates": 2, "n_elite_episodes": 1, "common_env_seeds": True}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "algorithm, env_class, arguments",
    [
        (sb3_extra.PPO, MaskedEnv, {"n_steps": 16, "use_masking": True, "n_epochs": 1}),
        (sb3_extra.PPOPenalty, ToyEnv, {"n_steps": 16, "n_epochs": 1}),
        (sb3_extra.ACER, MaskedEnv, {"n_steps": 8, "use_masking": True, "learning_starts": 32}),
        (sb3_extra.ACKTR, ToyEnv, {"n_steps": 16}),
        (sb3_extra.NPG, ToyEnv, {"n_steps": 16}),
        (sb3_extra.TRPO, ToyEnv, {"n_steps": 16}),
        (sb3_extra.VineTRPO, MaskedEnv, {"n_steps": 16, "use_masking": True, "n_branch_states": 4, "branch_length": 4}),
        (sb3_extra.DeepGA, MaskedEnv, {**GA, "use_masking": True, "max_episode_steps": 4}),
        (sb3.A2C, ToyEnv, {}),
        (sb3.DQN, ToyEnv, {"learning_starts": 32, "buffer_size": 200}),
        (sb3_contrib.MaskablePPO, MaskedEnv, {"n_steps": 16, "n_epochs": 1}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_training_gives_dummy_vec_envs_weights(algorithm, env_class, arguments):
    results = []
    for vec_env_cls in (forked, DummyVecEnv):
        with closing(VecNormalize(toy_envs(4, env_class, vec_env_cls=vec_env_cls))) as env:
            model = algorithm("MlpPolicy", env, seed=0, device="cpu", **arguments)
            # Two calls: the GA then goes on with the episodes that are under way.
            model.learn(68).learn(68, reset_num_timesteps=False)
            results.append((model.policy.parameters_to_vector(), [episode["r"] for episode in model.ep_info_buffer]))
    np.testing.assert_equal(*results)
    assert len(set(results[0][1])) > 4


def test_bad_input_is_refused_by_name():
    one = Echo()
    for message, attempt in [
        ("n_processes", partial(ParallelVecEnv, [Echo], 0)),
        ("n_processes", partial(ParallelVecEnv, [Echo], 1.5)),
        ("start_method", partial(ParallelVecEnv, [Echo], 1, "thread")),
        ("env_fns must be", partial(ParallelVecEnv, [])),
        ("env_fns must be", partial(ParallelVecEnv, [one])),
        ("the same env", partial(forked, [lambda: one] * 4)),
        ("not a Gymnasium", partial(forked, [Echo, dict])),
        ("picklable", partial(ParallelVecEnv, [Echo, partial(Echo, (each for each in ()))], 2)),
        ("each of 2 envs", lambda: ParallelVecEnv([Echo] * 2, 1).step(np.zeros((3, 3)))),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.raises(IndexError, match="no env 2"):
        ParallelVecEnv([Echo] * 2, 1).get_attr("t", 2)
