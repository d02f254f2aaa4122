"""Whom novelty search breeds from, as the env sees it, against distances and ranks worked out by brute force."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_extra import DeepGA
from tests.helpers import History, toy_envs

SIZE, N_PARENTS, N_NEIGHBORS = 40, 10, 3


class Dart(gym.Env):
    """One throw, always from the same place. The behaviour is where it lands, and the return how far to the right."""

    def __init__(self):
        self.observation_space = self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.throws = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0.5, -0.5]), {}

    def step(self, action):
        self.throws.append(np.array(action))
        return self.throws[-1], float(action[0]), True, False, {}


def distances(points, others):
    return np.linalg.norm(points[:, None] - others[None], axis=2)


def novelties(behaviors, archive):
    nearest_first = np.sort(distances(behaviors, np.concatenate([behaviors, archive])))
    return nearest_first[:, 1 : N_NEIGHBORS + 1].mean(axis=1)


def parents_of(throws, novelty, weight):
    """The rows of ``throws`` that breed, given the novelty of the last generation of them."""
    return_rank, novelty_rank = (each.argsort().argsort() for each in (throws[-SIZE:, 0], novelty))
    ranking = len(throws) - SIZE + np.argsort(-((1 - weight) * return_rank + weight * novelty_rank))
    elite = throws[:, 0].argmax()
    return {elite, *ranking[ranking != elite][: N_PARENTS - 1]}


@pytest.mark.parametrize("weight", [0.71, 1.0])
def test_parents_are_chosen_by_return_and_by_novelty_against_the_archive(weight):
    env = toy_envs(1, Dart)
    model = DeepGA(
        "MlpPolicy",
        env,
        population_size=SIZE,
        n_parents=N_PARENTS,
        # The third generation are all but copies, and so show who their parents are.
        mutation_std=lambda left: 0.2 if left > 0.5 else 1e-6,
        n_elite_episodes=0,
        novelty_weight=weight,
        n_neighbors=N_NEIGHBORS,
        archive_probability=1.0,
        policy_kwargs={"net_arch": []},
        seed=0,
    )
    history = History(model)
    model.learn(3 * SIZE)
    throws = np.array(env.envs[0].unwrapped.throws, dtype=np.float64)
    np.testing.assert_allclose(model.archive, throws)
    first, second, third = np.split(throws, 3)
    novelty, earlier = novelties(second, first), throws[: 2 * SIZE]
    assert history["train/mean_novelty"][1] == pytest.approx(novelty.mean())

    expected = parents_of(earlier, novelty, weight)
    assert distances(third, earlier).min(axis=1).max() < 1e-4
    assert set(distances(third, earlier).argmin(axis=1)) == expected
    # Otherwise this run could not tell.
    assert expected != parents_of(earlier, novelties(second, first[:0]), weight)
    assert all(expected != parents_of(earlier, novelty, other) for other in {0, 1} - {weight})
