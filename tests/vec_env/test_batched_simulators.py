"""BatchedVecEnv on EnvPool and ALE, against each library's own stepping of one env at a time."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

from sb3_extra.vec_env import BatchedVecEnv


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool", reason="EnvPool needs Python 3.11")


def first(observations, index=0):
    if isinstance(observations, dict):
        return {key: part[index] for key, part in observations.items()}
    return observations[index]


def play_beside(env, singles, starts, n_steps):
    """Each single is a vector env of one, and resets on the step after an end. Returns (env, our info, its own)."""
    observations = env.reset()
    np.testing.assert_equal([first(observations, index) for index in range(2)], list(map(first, starts)))
    env.action_space.seed(0)
    steps = []
    for _ in range(n_steps):
        actions = np.array([env.action_space.sample() for _ in singles])
        observations, rewards, dones, infos = env.step(actions)
        for index, single in enumerate(singles):
            shown, reward, terminated, truncated, info = single.step(actions[[index]])
            assert (rewards[index], dones[index]) == (reward[0], terminated[0] or truncated[0])
            assert infos[index]["TimeLimit.truncated"] == (truncated[0] and not terminated[0])
            steps.append((index, infos[index], info))
            if dones[index]:
                np.testing.assert_equal(infos[index]["terminal_observation"], first(shown))
                shown = single.step(actions[[index]])[0]
            np.testing.assert_equal(first(observations, index), first(shown))
    return steps


def ends_of(steps):
    return [(info, own) for _, info, own in steps if "terminal_observation" in info]


def play_pool(envpool, name, n_steps, **settings):
    env = BatchedVecEnv(envpool.make_gymnasium(name, num_envs=2, **settings))
    env.seed(5)
    singles = [envpool.make_gymnasium(name, num_envs=1, seed=seed, **settings) for seed in (5, 6)]
    return play_beside(env, singles, [single.reset()[0] for single in singles], n_steps)


def test_envpool_marks_both_kinds_of_end(envpool):
    ends = ends_of(play_pool(envpool, "CartPole-v1", 200, max_episode_steps=18))
    assert {info["TimeLimit.truncated"] for info, _ in ends} == {True, False}
    assert all(info["episode"]["r"] == info["episode"]["l"] == own["elapsed_step"][0] for info, own in ends)


@pytest.mark.parametrize("name", ["Pendulum-v1", "MiniGrid-Empty-5x5-v0"])
def test_envpool_with_box_actions_and_dict_observations(envpool, name):
    assert len(ends_of(play_pool(envpool, name, 20, max_episode_steps=6))) == 6


def test_envpools_atari_is_scored_by_whole_games_and_unclipped_rewards(envpool):
    steps = play_pool(envpool, "SpaceInvaders-v5", 400, episodic_life=True, reward_clip=True)
    scores, games = [[], []], []
    for index, info, own in steps:
        scores[index].append(own["reward"][0])
        assert ("episode" in info) == own["terminated"][0]
        if "episode" in info:
            games.append(scores[index])
            assert (info["episode"]["r"], info["episode"]["l"]) == (sum(games[-1]), len(games[-1]))
            scores[index] = []
    assert max(map(max, games)) > 1 and len(ends_of(steps)) >= 3 * len(games)  # three lives each


def test_any_of_sb3s_seeds_repeats_a_pool(envpool):
    env = BatchedVecEnv(envpool.make_gymnasium("CartPole-v1", num_envs=2, render_mode="rgb_array"))
    starts = [(env.seed(seed), env.reset())[1] for seed in (2**32 - 1, 1, 2**32 - 1)]
    assert (starts[0] == starts[2]).all() and (starts[0] != starts[1]).all()
    assert len(env.get_images()) == 2 and not env.has_attr("action_masks")


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_ale(mode):
    settings = {"game": "breakout", "episodic_life": True, "max_num_frames_per_episode": 110, "num_threads": 1}
    env = BatchedVecEnv(AtariVectorEnv(num_envs=2, autoreset_mode=mode, **settings))
    singles = [AtariVectorEnv(num_envs=1, **settings) for _ in range(2)]
    env.seed(2**32 - 1)
    env.reset()
    env.seed(5)
    starts = [single.reset(seed=5 + index)[0] for index, single in enumerate(singles)]
    ends = ends_of(play_beside(env, singles, starts, 200))
    assert {info["TimeLimit.truncated"] for info, _ in ends} == {True, False}


def test_asynchronous_and_wrapped_pools_are_refused(envpool):
    for pool, message in [
        (AtariVectorEnv("pong", 2, batch_size=1), "AtariVectorEnv with a batch_size"),
        (envpool.make_gymnasium("CartPole-v1", num_envs=2, batch_size=1), "EnvPool with a batch_size"),
        (gym.wrappers.vector.ClipReward(envpool.make_gymnasium("CartPole-v1"), 0, 1), "EnvPool under ClipReward"),
    ]:
        with pytest.raises(ValueError, match=message):
            BatchedVecEnv(pool)


def test_a_lost_life_ends_the_episode_and_ales_game_goes_on():
    env = BatchedVecEnv(AtariVectorEnv("breakout", 2, num_threads=1), terminal_on_life_loss=True)
    env.seed(0)
    env.reset()
    ends = [[], []]
    for step in range(1, 160):
        _, _, dones, infos = env.step(np.zeros(2, int))  # No ball comes unless the env fires by itself.
        for index in np.flatnonzero(dones):
            info = infos[index]
            assert "terminal_observation" in info and not info["TimeLimit.truncated"]
            ends[index].append((info["lives"], info["episode"]["l"] == step if "episode" in info else None))
    assert [each[:6] for each in ends] == [[(4, None), (3, None), (2, None), (1, None), (0, True), (4, None)]] * 2
    with pytest.raises(ValueError, match="terminal_on_life_loss"):
        BatchedVecEnv(gym.make_vec("CartPole-v1", 2), terminal_on_life_loss=True)


def test_the_last_life_lasts_until_the_game_is_over(monkeypatch):
    games = AtariVectorEnv("breakout", 1, num_threads=1)
    with closing(BatchedVecEnv(games, terminal_on_life_loss=True)) as env:
        env.reset()
        *results, info = games.step(np.zeros(1, int))
        # As in Qbert, which plays on for a few frames with no life left.
        monkeypatch.setattr(games, "step", lambda _: (*results, {**info, "lives": np.zeros(1, np.int32)}))
        assert not env.step(np.zeros(1, int))[2].any()


def test_a_pool_that_ignores_its_limit_is_cut(envpool):
    env = BatchedVecEnv(envpool.make_gymnasium("CliffWalking-v0", num_envs=2, max_episode_steps=2))
    start = env.reset()
    for _ in range(2):
        assert not env.step(np.zeros(2, int))[2].any()
        observations, _, dones, infos = env.step(np.zeros(2, int))  # two rows up
        assert dones.all() and infos[1]["TimeLimit.truncated"] and infos[1]["episode"]["l"] == 2
        assert (observations == start).all() and infos[1]["terminal_observation"] == start[1] - 24


def test_vizdoom_is_not_scored_as_atari(envpool, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # It writes a folder and a settings file.
    pool = envpool.make_gymnasium("D1Basic-v1", num_envs=1, use_combined_action=True, max_episode_steps=2)
    with closing(BatchedVecEnv(pool)) as env:
        env.reset()
        assert [env.step(np.zeros(1, int))[3][0] for _ in range(2)][-1]["episode"]["l"] == 2
