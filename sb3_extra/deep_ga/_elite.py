"""Who becomes the elite, and on what evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_extra.deep_ga._genome import Genome


class Score(NamedTuple):
    """What one episode gave."""

    total_reward: float
    length: int


class Contestant(NamedTuple):
    """A genome and its record: the episodes by which it is judged, oldest first."""

    genome: Genome
    record: tuple[Score, ...] = ()

    def fitness(self, alive_bonus_offset: float = 0.0) -> float:
        return float(np.mean([total + alive_bonus_offset * length for total, length in self.record]))

    def after(self, earlier: Sequence[Score], window: int) -> "Contestant":
        """Return it with as many of its ``earlier`` episodes as fit into a record of ``window``."""
        return self._replace(record=(*earlier, *self.record)[-max(window, len(self.record)) :])


def contest(
    elite: Contestant, rivals: Sequence[Contestant], alive_bonus_offset: float, on_evidence: bool
) -> tuple[Contestant, list[Contestant]]:
    """
    Return the next elite, and the rivals that lead it but have yet to prove it, best first.

    A rival must be strictly fitter. ``on_evidence``, it must also have as long a record as the elite's.
    """

    def fitness(each: Contestant) -> float:
        return each.fitness(alive_bonus_offset)

    proven = [each for each in rivals if not on_evidence or len(each.record) >= len(elite.record)]
    winner = max([elite, *proven], key=fitness)
    return winner, sorted((each for each in rivals if fitness(each) > fitness(winner)), key=fitness, reverse=True)
