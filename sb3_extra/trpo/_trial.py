"""Trying steps of the actor."""

from typing import NamedTuple

import numpy as np

from sb3_extra.common.rollout import Batch
from sb3_extra.networks.distributions import Family
from sb3_extra.networks.seam import Part
from sb3_extra.trpo._surrogates import Surrogate


class Outcome(NamedTuple):
    """How a policy does on the whole batch."""

    objective: float
    kl: float
    entropy: float


class Trial:
    """Moves an actor from where it stands now, and measures it on a whole batch, where it now has ``outputs``."""

    def __init__(self, actor: Part, outputs: np.ndarray, family: Family, batch: Batch, surrogate: Surrogate) -> None:
        self._actor, self._family, self._batch, self._surrogate = actor, family, batch, surrogate
        self._origin = actor.get_vector()
        # In double precision: a small step's KL and gain are differences of nearly equal numbers.
        self._old = family(outputs.astype(np.float64))
        self.start = Outcome(surrogate.value(self._old), 0.0, float(self._old.entropy(batch.actions).mean()))
        self.outcome = self.start

    def move(self, step: np.ndarray) -> bool:
        """Put the actor ``step`` from its origin and update ``outcome``. Return whether all is finite there."""
        weights = self._origin + step
        if not np.isfinite(weights).all():
            return False
        self._actor.set_vector(weights)
        try:
            new = self._family(self._actor(self._batch.observations).astype(np.float64))
        except ValueError:  # torch's distributions refuse NaN, and a standard deviation of zero
            return False
        entropy = float(new.entropy(self._batch.actions).mean())
        self.outcome = Outcome(self._surrogate.value(new), float(new.kl_from(self._old).mean()), entropy)
        return bool(np.isfinite(self.outcome).all())

    def undo(self) -> None:
        """Put the actor back, bit for bit."""
        self._actor.set_vector(self._origin)
        self.outcome = self.start
