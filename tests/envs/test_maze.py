import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import maze as benchmark
from sb3_extra.envs import DeceptiveMaze
from sb3_extra.envs._maze import WALLS

UP, DOWN, LEFT, RIGHT = (0, 1), (0, -1), (-1, 0), (1, 0)


def walk(actions):
    env = gym.make("DeceptiveMaze-v0")
    env.reset()
    return [env.step(np.float32(action)) for action in actions]


def test_passes_gymnasiums_checks():
    check_env(gym.make("DeceptiveMaze-v0").unwrapped)


def test_heading_for_the_goal_ends_in_the_cup():
    *earlier, (position, reward, terminated, truncated, info) = walk([UP] * 40)
    assert position.tolist() == pytest.approx([-0.2, 0.15])
    assert (reward, terminated, truncated) == (pytest.approx(-math.hypot(0.2, 0.4)), False, True)
    assert info == {"is_success": False}
    assert {step[1:4] for step in earlier} == {(0, False, False)}


def test_the_way_round_reaches_the_goal():
    _, reward, terminated, truncated, info = walk([DOWN] * 4 + [LEFT] * 4 + [UP] * 9 + [RIGHT] * 5)[-1]
    assert (reward, terminated, truncated) == (pytest.approx(-math.hypot(0.075, 0.025)), True, False)
    assert info == {"is_success": True}


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(-9, 9)), min_size=8, max_size=8))
def test_walls_and_edges_hold(directions):
    before = np.array([-0.2, -0.1])
    for (x, y), *_ in walk(np.repeat(directions, 5, axis=0)):
        assert max(abs(x), abs(y)) <= 1
        assert np.abs(before - (x, y)).max() < 0.1251
        assert not any(a + 1e-6 < x < c - 1e-6 and b + 1e-6 < y < d - 1e-6 for a, b, c, d in WALLS)
        before = np.array([x, y])


def test_renders_the_agent_the_goal_and_the_walls_where_they_are():
    env = DeceptiveMaze("rgb_array")
    image = env.render()

    def colour(x, y):
        return image[int((1 - y) * 128), int((1 + x) * 128)].tolist()

    assert (colour(-0.2, -0.1), colour(0, 0.55)) == ([210, 50, 50], [150, 215, 150])
    assert (colour(0, 0.3), colour(0, -0.3)) == ([60] * 3, [255] * 3)


def test_bad_input():
    with pytest.raises(ValueError, match="render_mode='human'"):
        DeceptiveMaze("human")
    for action in ([np.nan, 0], [0, 0, 0]):
        with pytest.raises(ValueError, match="two numbers"):
            DeceptiveMaze().step(np.array(action))


def test_novelty_search_solves_it_and_reward_alone_does_not(tmp_path, capsys):
    benchmark.main(["--seeds", "100", "--image", str(tmp_path / "maze.png")])
    assert capsys.readouterr().out.splitlines() == [
        "Reward alone: the elite reaches the goal in 0 of 1 seeds []",
        "Novelty search: the elite reaches the goal in 1 of 1 seeds [100]",
    ]
    assert (tmp_path / "maze.png").read_bytes().startswith(b"\x89PNG")
