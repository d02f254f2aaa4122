import itertools
import sys
import tracemalloc

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_extra import ACER
from tests.acer.counting import assert_true_to_the_env, code, collector, contents, counting_envs
from tests.helpers import History, Hook, SmallExtractor, ToyEnv, collect, toy_envs, weights


@given(
    n_envs=st.integers(1, 3),
    n_steps=st.integers(1, 6),
    buffer_size=st.integers(6, 40),
    n_rollouts=st.integers(1, 6),
    length=st.integers(1, 9),
)
def test_any_sample_is_true_to_the_env_and_covers_the_newest_rows(n_envs, n_steps, buffer_size, n_rollouts, length):
    model = collector(counting_envs(n_envs), n_steps=n_steps, buffer_size=buffer_size, policy_kwargs={"net_arch": []})
    added = []
    for _ in range(n_rollouts):
        collect(model)
        added += code(model.rollout_buffer.observations).T.ravel().tolist()
    held = added[-buffer_size:]
    assert len(model.replay_buffer) == len(held)

    batch = model.replay_buffer.sample(600, length, np.random.default_rng(0))
    assert_true_to_the_env(batch)
    assert set(batch.rewards.tolist()) == set(held)
    assert not batch.continues.reshape(600, -1)[:, -1].any()
    # Consecutive in the order of writing, so none runs from the newest row on into the oldest.
    ages = np.array([held.index(each) for each in batch.rewards]).reshape(600, -1)
    assert (np.diff(ages) == 1).all()


def test_resets_and_interrupted_rollouts_do_not_join_unrelated_steps():
    model = collector(counting_envs(2)).learn(20)
    model.learn(100, Hook(lambda hook: hook.n_calls < 8))
    model.learn(20, reset_num_timesteps=False)
    assert len(model.replay_buffer) == 50
    assert_true_to_the_env(contents(model))


def test_stores_unclipped_actions_and_the_whole_behaviour_distribution():
    model = collector(toy_envs(action_space=spaces.Box(-0.1, 0.1, (2,))), policy_kwargs={"log_std_init": 0.5})
    stored = contents(model.learn(20))
    mean = model.policy.get_distribution(th.as_tensor(stored.inputs.observations, device=model.device)).distribution.loc
    np.testing.assert_allclose(stored.behaviour[:, :2], mean.detach().cpu(), atol=1e-6)
    np.testing.assert_allclose(stored.behaviour[:, 2:], 0.5)
    assert np.abs(stored.inputs.actions).max() > 1


def test_an_atari_transition_takes_little_more_than_one_observation():
    frames = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    env = toy_envs(observation_space=frames, action_space=spaces.Discrete(6), length=1000)
    policy_kwargs = {"features_extractor_class": SmallExtractor}
    model = ACER("CnnPolicy", env, buffer_size=400, policy_kwargs=policy_kwargs)
    collect(model)
    rollout, buffer = model._rollout.extra, type(model.replay_buffer)(400)
    tracemalloc.start()
    for _ in range(25):
        buffer.add(rollout)
    measured, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert contents(model).inputs.observations.dtype == np.uint8
    assert buffer.nbytes == 400 * (4 * 84 * 84 * 1.05 + 47) + 4 * 84 * 84  # with room for one more final observation
    assert buffer.nbytes <= measured <= 400 * 4 * 84 * 84 * 1.06


def test_a_buffer_that_cannot_fit_is_refused_when_needed_with_its_size(tmp_path):
    model = collector(counting_envs(1), buffer_size=10**13, learning_rate=0.1)
    model.save(tmp_path / "model")
    assert ACER.load(tmp_path / "model").replay_buffer.nbytes == 0
    before = weights(model)
    # 42 bytes a row, and a final observation of 12 for two rows in five.
    with pytest.raises(ValueError, match=r"buffer_size=10000000000000 .* would need 478,000\.00 GB .* at most \d+"):
        model.learn(10)
    np.testing.assert_array_equal(weights(model), before)


def test_replay_waits_for_learning_starts_and_then_averages_the_ratio():
    model = collector(counting_envs(2), replay_ratio=2.5, learning_starts=35, policy_kwargs={"net_arch": []})
    history = History(model)
    model.learn(2030)
    updates = np.diff(history["train/n_updates"], prepend=0)
    assert updates[:3].tolist() == [1, 1, 1]
    assert (updates[3:] - 1).mean() == pytest.approx(2.5, abs=0.35)
    assert (updates[3:] - 1).var() == pytest.approx(2.5, abs=0.9)
    np.testing.assert_allclose(history["train/importance_weight"], np.ones(np.count_nonzero(updates > 1)), atol=1e-5)


def test_replay_starts_when_the_buffer_is_full_at_the_latest():
    model = collector(counting_envs(2), replay_ratio=20, buffer_size=20, learning_starts=1000)
    assert model.learn(10)._n_updates == 1
    assert model.learn(10)._n_updates > 2


def test_nothing_is_stored_without_replay():
    assert len(collector(counting_envs(2), replay_ratio=0, buffer_size=1).learn(20).replay_buffer) == 0


def test_a_buffer_shorter_than_a_segment_is_refused():
    with pytest.raises(ValueError, match=r"n_steps=5, buffer_size=4 .* >= 5"):
        collector(counting_envs(1), buffer_size=4)


def test_the_buffer_holds_nothing_beside_its_arrays():
    env = DummyVecEnv([lambda: ToyEnv(length=1, terminates=True)] * 20)  # a Monitor would grow with each episode
    model = ACER("MlpPolicy", env, n_steps=1, buffer_size=5000, learning_starts=5000).learn(1)
    tracemalloc.start()
    model.learn(2000)
    snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/sb3_extra/acer/*")])
    tracemalloc.stop()
    assert sum(trace.size for trace in snapshot.traces) < 20_000 < model.replay_buffer.nbytes


def is_interrupted_in_adding(buffer, segments, n_events):
    """Press Ctrl-C after so many of the buffer's calls, lines and returns, if it has that many."""
    events, earlier = itertools.count(), sys.gettrace()

    def trace(frame, *_):
        if not frame.f_code.co_filename.endswith("_replay.py"):
            return None
        if next(events) == n_events:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        buffer.add(segments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.parametrize(("buffer_size", "n_before"), [(17, 0), (17, 2), (7, 2)])
def test_ctrl_c_at_any_line_of_an_addition_leaves_every_row_whole(buffer_size, n_before):
    model, rollouts = collector(counting_envs(2)), []
    for _ in range(n_before + 2):
        collect(model)
        rollouts.append(model._rollout.extra)
    for n_events in itertools.count():
        buffer = type(model.replay_buffer)(buffer_size)
        for each in rollouts[:n_before]:
            buffer.add(each)
        if not is_interrupted_in_adding(buffer, rollouts[-2], n_events):
            break
        held = list(buffer.chunks(2**30))
        buffer.add(rollouts[-1])
        for each in (*held, *buffer.chunks(2**30)):
            assert_true_to_the_env(each)
    assert n_events > 50
