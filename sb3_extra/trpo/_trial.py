"""Trying steps of the actor."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_extra.data.inputs import Inputs
from sb3_extra.networks.backend import Backend, Gradients, Quantities, Vector


class Measurement(NamedTuple):
    """How a policy does on the whole batch."""

    objective: float
    kl: float
    entropy: float


class SurrogateObjective(NamedTuple):
    """
    surrogate + ent_coef·entropy, to be maximised within a bound on the KL.

    :param n_rows: How many of the first rows are the rollout's, over which the entropy and the KL are averaged.
    """

    surrogate: Callable[[np.ndarray], tuple[float, np.ndarray]]
    ent_coef: float
    n_rows: int

    def measure(self, policy: Quantities) -> Measurement:
        kl, entropy = float(policy.kl[: self.n_rows].mean()), float(policy.entropy[: self.n_rows].mean())
        return Measurement(self.surrogate(policy.log_prob)[0] + self.ent_coef * entropy, kl, entropy)

    def gradients(self, policy: Quantities) -> Gradients:
        by_entropy = (np.arange(len(policy.log_prob)) < self.n_rows) * (self.ent_coef / self.n_rows)
        return Gradients(log_prob=self.surrogate(policy.log_prob)[1], entropy=by_entropy if self.ent_coef else 0.0)


class Trial:
    """
    Moves the actor from where it stands now, and measures it on ``inputs``, where it now has ``outputs``.

    ``start`` and ``outcome`` hold the ``objective``, ``kl`` and ``entropy`` before any move, and after the latest.
    """

    def __init__(self, backend: Backend, inputs: Inputs, outputs: np.ndarray, objective: SurrogateObjective) -> None:
        self._actor, self._family, self._inputs, self._objective = backend.actor, backend.family, inputs, objective
        self._origin = self._actor.get_vector()
        # In double precision: a small step's KL and gain are differences of nearly equal numbers.
        self._old = self._family(outputs.astype(np.float64))
        self.start = self.outcome = objective.measure(Quantities(self._old, inputs.actions, self._old))

    def move(self, step: Vector) -> bool:
        """Put the actor ``step`` from its origin and update ``outcome``. Return whether all is finite there."""
        weights = self._origin + step
        if not math.isfinite(abs(weights).max()):
            return False
        self._actor.set_vector(weights)
        try:
            new = self._family(self._actor(self._inputs).astype(np.float64))
        except ValueError:  # torch's distributions refuse NaN, and a standard deviation of zero
            return False
        self.outcome = self._objective.measure(Quantities(new, self._inputs.actions, self._old))
        return bool(np.isfinite(self.outcome).all())

    def undo(self) -> None:
        """Put the actor back, bit for bit."""
        self._actor.set_vector(self._origin)
        self.outcome = self.start
