"""Genomes as lists of seeds, and the weights that they stand for (Such et al. 2017, section 3.1)."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

#: The seed of the first weights, then a seed and a σ per mutation. An ancestor's genome is a prefix.
Genome: TypeAlias = bytes

_FOUNDER = struct.Struct("<Q")
_MUTATION = struct.Struct("<Qf")


def founder(seed: int) -> Genome:
    return _FOUNDER.pack(seed)


def mutation(seed: int, std: float) -> bytes:
    """Return what adds σ·ε to a genome's weights. σ may be negative."""
    return _MUTATION.pack(seed, std)


def scaled(change: bytes, factor: float) -> bytes:
    seed, std = _MUTATION.unpack(change)
    return mutation(seed, factor * std)


class Individual(NamedTuple):
    """A genome in two parts, so that a parent's long history is in memory once, however many children it has."""

    stem: Genome
    tip: bytes = b""

    @property
    def genome(self) -> Genome:
        return self.stem + self.tip


def _noise(seed: int, size: int) -> np.ndarray:
    return np.random.Generator(np.random.PCG64(seed)).standard_normal(size, dtype=np.float32)


@dataclass(frozen=True)
class Blueprint:
    """
    How seeds become a float32 vector of all of a network's parameters.

    :param mean: The mean of a fresh network's parameters.
    :param std: Their standard deviation.
    :param frozen: The indices that mutation leaves alone.
    """

    mean: np.ndarray
    std: np.ndarray
    frozen: np.ndarray

    def fresh(self, seed: int) -> np.ndarray:
        return self.mean + self.std * _noise(seed, len(self.mean))

    def mutated(self, weights: np.ndarray, seed: int, std: float) -> np.ndarray:
        change = _noise(seed, len(weights))
        change *= np.float32(std)
        change[self.frozen] = 0
        change += weights
        return change


@dataclass(frozen=True)
class Decoder:
    """
    Turns genomes into weights, starting from the nearest ancestor whose weights it holds.

    :param blueprint: What the seeds mean.
    :param known: The weights that it holds. They are never written to.
    """

    blueprint: Blueprint
    known: Mapping[Genome, np.ndarray] = field(default_factory=dict)

    def weights(self, genome: Genome) -> np.ndarray:
        ancestor = max(filter(genome.startswith, self.known), key=len, default=None)
        if ancestor is None:
            start, weights = _FOUNDER.size, self.blueprint.fresh(*_FOUNDER.unpack_from(genome))
        else:
            start, weights = len(ancestor), self.known[ancestor]
        for seed, std in _MUTATION.iter_unpack(genome[start:]):
            weights = self.blueprint.mutated(weights, seed, std)
        return weights

    def holding(self, genomes: Iterable[Genome]) -> "Decoder":
        """Return a decoder that holds just these genomes, so that each of their children costs one mutation."""
        known = self.known
        return Decoder(self.blueprint, {each: known[each] if each in known else self.weights(each) for each in genomes})
