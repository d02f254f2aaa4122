import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_extra.deep_ga import CnnPolicy, MlpPolicy, _genome
from sb3_extra.deep_ga._genome import Blueprint, Decoder, Individual, founder, mutation
from sb3_extra.deep_ga._parameters import make_blueprint, read_weights, write_weights
from sb3_extra.deep_ga._stage import Episode
from tests.deep_ga.helpers import small_ga
from tests.helpers import VECTOR, SmallExtractor, weights

BLUEPRINT = Blueprint(np.full(7, 0.5, np.float32), np.arange(7, dtype=np.float32), np.array([0]))
SEEDS = st.integers(0, 2**63 - 1)


@given(SEEDS, st.lists(st.tuples(SEEDS, st.floats(0, 1)), max_size=8))
def test_weights_are_the_founders_plus_each_mutations_noise_with_or_without_a_cache(seed, mutations):
    def noise(seed):
        return np.random.default_rng(seed).standard_normal(7, dtype=np.float32)

    genome, caching = founder(seed), Decoder(BLUEPRINT)
    expected = 0.5 + BLUEPRINT.std * noise(seed)
    for seed, std in mutations:
        caching = caching.holding([genome])
        genome = genome + mutation(seed, std)
        expected[1:] += np.float32(std) * noise(seed)[1:]
    assert Decoder(BLUEPRINT).weights(genome).tobytes() == caching.weights(genome).tobytes() == expected.tobytes()


def test_the_genomes_of_a_run_rebuild_its_weights_bit_for_bit():
    model = small_ga(mutation_std=lambda left: 0.3 * left).learn(1000)
    assert len(model._lineage.population.elite.genome) > len(founder(0) + 2 * mutation(0, 0))
    from_seeds = Decoder(make_blueprint(small_ga(seed=1).policy))
    assert from_seeds.weights(model._lineage.population.elite.genome).tobytes() == weights(model).tobytes()
    for genome, cached in model._lineage.decoder.known.items():
        assert from_seeds.weights(genome).tobytes() == cached.tobytes()
    assert len(model._lineage.decoder.known) == model.n_parents


def long_genome(generations):
    genome = founder(2**63 - 1)
    for seed in np.random.default_rng(0).integers(2**63, size=generations).tolist():
        genome = genome + mutation(seed, 0.002)
    return genome


def test_a_genome_of_1000_generations_is_under_20_kb_on_the_wire():
    assert 12_000 < len(pickle.dumps(Episode(Individual(long_genome(1000)), 2**31))) < 13_000


def test_a_child_costs_one_mutation_however_old_its_line(monkeypatch):
    parent = long_genome(1000)
    decoder, drawn, noise = Decoder(BLUEPRINT).holding([parent[:20], parent]), [], _genome._noise
    monkeypatch.setattr(_genome, "_noise", lambda seed, size: drawn.append(seed) or noise(seed, size))
    decoder.holding([parent, parent + mutation(77, 0.1)])
    assert drawn == [77]


def test_fresh_networks_follow_the_paper():
    policy = CnnPolicy(spaces.Box(0, 255, (1, 36, 36), np.uint8), spaces.Discrete(9))
    write_weights(policy, make_blueprint(policy).fresh(0))
    cnn, linear = policy.features_extractor.cnn, policy.features_extractor.linear
    for layer, std in [(cnn[0], 1 / 8), (cnn[4], 1 / 24), (linear[0], 1 / 8), (policy.action_net[0], 0.1 / 512**0.5)]:
        assert layer.weight.std().item() == pytest.approx(std, rel=0.05)
        assert not layer.bias.any()


def test_other_layers_start_from_their_own_values():
    policy = MlpPolicy(
        VECTOR, VECTOR, features_extractor_class=SmallExtractor, features_extractor_kwargs={"batch_norm": True}
    )
    fresh = make_blueprint(policy).fresh(0)
    write_weights(policy, fresh)
    assert policy.features_extractor.net[2].weight.tolist() == [1] * 6
    np.testing.assert_array_equal(read_weights(policy), fresh)
