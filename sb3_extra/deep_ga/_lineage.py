"""All that the GA has learned, how it follows a policy that the user has changed, and its form in a saved file."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch as th

from sb3_extra.deep_ga._elite import Contestant
from sb3_extra.deep_ga._genome import Decoder, founder
from sb3_extra.deep_ga._parameters import frozen_names, make_blueprint, read_weights
from sb3_extra.deep_ga._policies import MlpPolicy
from sb3_extra.deep_ga._population import Population
from sb3_extra.vec_env._vec_normalize import ObservationMoments, plain_moments, running_moments


@dataclass(frozen=True)
class Lineage:
    """
    :param population: The genomes that go on.
    :param decoder: Holds their weights.
    :param frozen: The names of the parameters that are not mutated.
    :param new_statistics: Of the observations seen since the elite's statistics were fixed.
    """

    population: Population
    decoder: Decoder
    frozen: list[str]
    new_statistics: ObservationMoments = field(default_factory=dict)

    @classmethod
    def found(cls, policy: MlpPolicy, seed: int) -> "Lineage":
        population = Population(Contestant(founder(seed)), is_founded=False, is_incumbent=False)
        return cls(population, Decoder(make_blueprint(policy)).holding(population.parents), frozen_names(policy))

    def elite_weights(self) -> np.ndarray:
        return self.decoder.weights(self.population.elite.genome)

    def has_elite(self, policy: MlpPolicy) -> bool:
        return frozen_names(policy) == self.frozen and np.array_equal(read_weights(policy), self.elite_weights())

    def adopting(self, policy: MlpPolicy, seed: int, is_incumbent: bool = False) -> "Lineage":
        """Breed from the policy alone, after it was replaced, or its weights were set, edited or frozen."""
        weights, blueprint, old = read_weights(policy), make_blueprint(policy), self.elite_weights()
        if not np.isfinite(weights).all():
            raise ValueError("the policy has NaN or infinite weights, so there is nothing to breed from")
        is_new = len(weights) != len(old) or bool(np.delete(weights != old, blueprint.frozen).any())
        # No seed gives these weights. The genome only names them, and the decoder holds them as long as needed.
        genome, former = founder(seed), self.population
        population = Population(
            Contestant(genome), (), former.is_founded or is_new, is_incumbent, archive=former.archive
        )
        return Lineage(population, Decoder(blueprint, {genome: weights}), frozen_names(policy), self.new_statistics)

    def succeeded_by(self, population: Population, new_statistics: ObservationMoments) -> "Lineage":
        decoder = self.decoder.holding(population.genomes)
        return replace(self, population=population, decoder=decoder, new_statistics=new_statistics)

    def to_attributes(self) -> dict[str, Any]:
        """Return the attributes under which a model saves this. Records are left out: they count in one env only."""
        population = self.population
        return {
            "_saved_population": {
                "parents": [genome.hex() for genome in population.parents],
                "centre": None if population.centre is None else population.parents.index(population.centre),
                "elite_return": population.elite.fitness() if population.elite.record else None,
                "is_incumbent": population.is_incumbent,
                "is_founded": population.is_founded,
                "frozen": self.frozen,
                "new_statistics": {key: plain_moments(each) for key, each in self.new_statistics.items()},
            },
            # The weights too, since a later NumPy may draw other numbers from the same seeds.
            "_saved_parents": th.from_numpy(np.stack([self.decoder.weights(each) for each in population.parents])),
            "_saved_archive": th.tensor(population.archive, dtype=th.float64),
        }

    @classmethod
    def take_from(cls, attributes: dict[str, Any], policy: MlpPolicy) -> "Lineage":
        """Take a saved lineage out of a loaded model's attributes, and freeze again what was frozen in ``policy``."""
        saved = attributes.pop("_saved_population")
        weights, archive = (attributes.pop(name).cpu().numpy() for name in ("_saved_parents", "_saved_archive"))
        for name, parameter in policy.named_parameters():
            parameter.requires_grad_(name not in saved["frozen"])
        parents = tuple(map(bytes.fromhex, saved["parents"]))
        population = Population(
            Contestant(parents[0]),
            parents[1:],
            saved["is_founded"],
            saved["is_incumbent"],
            centre=None if saved["centre"] is None else parents[saved["centre"]],
            archive=archive,
        )
        decoder = Decoder(make_blueprint(policy), dict(zip(parents, weights, strict=True)))
        statistics = {key: running_moments(*each) for key, each in saved["new_statistics"].items()}
        return cls(population, decoder, saved["frozen"], statistics)
