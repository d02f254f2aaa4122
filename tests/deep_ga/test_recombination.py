"""Recombination, as an env sees it."""

import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.deep_ga._genome import Decoder, mutation
from sb3_extra.deep_ga._parameters import make_blueprint
from tests.deep_ga.helpers import drift_envs, generations, small_ga
from tests.helpers import toy_envs, weights

GOAL, SIZE, N_PARENTS = np.array([0.7, -1.2, 0.4]), 8, 3
LINEAR = {"recombination": True, "policy_kwargs": {"net_arch": [], "squash_output": False}}


class Biases(gym.Env):
    """It shows zero, so that a linear policy's action is its bias. It pays for nearness to the goal."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-99, 99, (3,))

    def __init__(self, noise=0.0):
        self.noise, self.seeds, self.actions = noise, [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.actions.append(action.copy())
        reward = self.noise * self.np_random.normal() - np.linalg.norm(action - GOAL)
        return np.zeros(1, np.float32), reward, True, False, {}


@pytest.mark.parametrize(("n_elite_episodes", "place"), [(1, 1), (0, -1)])
def test_mirrored_pairs_share_a_seed_and_the_centre_moves_to_the_weighted_mean_of_the_best(n_elite_episodes, place):
    env = Biases()
    settings = {"population_size": SIZE, "n_parents": N_PARENTS, "n_elite_episodes": n_elite_episodes}
    model, centre, centre_lost = small_ga(env, mutation_std=1.0, **settings, **LINEAR), np.zeros(3), False
    shares = np.log(3.5) - np.log([1, 2, 3])
    for number in range(8):
        env.seeds, env.actions = [], []
        model.learn(SIZE + (3 if n_elite_episodes else 1 + (number == 0)), reset_num_timesteps=False)
        assert model.generation == number + 1
        children, seeds = np.array(env.actions[:SIZE]), env.seeds[:SIZE]
        np.testing.assert_allclose((children[::2] + children[1::2]) / 2, [centre] * 4, atol=1e-5)
        assert seeds[::2] == seeds[1::2]
        assert len(set(seeds)) == 4
        best = children[np.linalg.norm(children - GOAL, axis=1).argsort()[:N_PARENTS]]
        centre = shares @ best / shares.sum()
        np.testing.assert_allclose(env.actions[SIZE:][place], centre, atol=1e-5)
        centre_lost |= not np.allclose(model.predict(np.zeros(1))[0], centre, atol=1e-5)
    assert centre_lost


def test_a_centres_genome_grows_by_a_seed_for_each_parent_and_rebuilds_it_bit_for_bit():
    model = small_ga(recombination=True).learn(10**6, generations(5))
    population, decoder = model._lineage.population, model._lineage.decoder
    assert len(population.centre) == 8 + 5 * model.n_parents * 12
    from_seeds = Decoder(make_blueprint(model.policy))
    assert from_seeds.weights(population.centre).tobytes() == decoder.known[population.centre].tobytes()
    assert from_seeds.weights(population.elite.genome).tobytes() == weights(model).tobytes()


def test_it_finds_the_goal_through_noise():
    settings = {"population_size": 32, "n_parents": 12, "n_elite_candidates": 2, "n_record_episodes": 8}
    model = small_ga(toy_envs(4, Biases, noise=0.2), mutation_std=lambda left: 0.5 * left + 0.1, **settings, **LINEAR)
    np.testing.assert_allclose(model.learn(1500).predict(np.zeros(1))[0], GOAL, atol=0.2)


def test_novelty_can_choose_whom_to_average():
    by_return, by_novelty = (
        small_ga(recombination=True, novelty_weight=weight).learn(10**6, generations(1)) for weight in (0, 1)
    )
    assert by_return._lineage.population.centre != by_novelty._lineage.population.centre


def peak_memory(model):
    tracemalloc.start()
    try:
        model.learn(10**6, generations(1))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_hold_a_long_history_for_each_child():
    model = small_ga(drift_envs(2, lengths=(1, 2)), population_size=300, recombination=True)
    lineage = model._lineage
    centre = lineage.population.elite.genome + 20_000 * mutation(0, 0)
    decoder = replace(lineage.decoder, known={**lineage.decoder.known, centre: weights(model)})
    model._lineage = replace(lineage, population=replace(lineage.population, centre=centre), decoder=decoder)
    assert peak_memory(model) < 30 * len(centre)


def test_memory_does_not_hold_observation_statistics_for_each_child():
    def widen(env):
        return gym.wrappers.TransformObservation(env, lambda _: np.zeros(5000, np.float32), spaces.Box(-1, 1, (5000,)))

    env = VecNormalize(make_vec_env(Biases, 2, wrapper_class=widen))
    model = small_ga(env, population_size=300, max_episode_steps=1)
    assert peak_memory(model) < 100 * 2 * env.obs_rms.mean.nbytes
