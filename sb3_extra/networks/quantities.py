"""The quantities that the papers write their objectives in, one row per transition."""

from typing import Any, NamedTuple

import numpy as np

from sb3_extra.networks.distributions import Distribution


class Slopes(NamedTuple):
    """An objective's derivative with respect to each quantity: by row, or for ``kl`` and ``entropy`` one for all."""

    log_prob: np.ndarray
    kl: float = 0.0
    entropy: float | np.ndarray = 0.0
    value: Any = None


class Quantities:
    """
    log π(a), the entropy, and KL(old ‖ π).

    :param new: The distributions π.
    :param old: Those that the KL is measured from.
    """

    def __init__(self, new: Distribution, actions: np.ndarray, old: Any = None) -> None:
        self.distribution, self._actions, self._old = new, actions, old
        self.log_prob = new.log_prob(actions)

    @property
    def entropy(self) -> np.ndarray:
        return self.distribution.entropy(self._actions)

    @property
    def kl(self) -> np.ndarray:
        return self.distribution.kl_from(self._old)

    def cotangent(self, slopes: Slopes) -> np.ndarray:
        """Carry an objective's slopes back to the actor's outputs."""
        new, actions = self.distribution, self._actions
        gradient = new.score(actions) * slopes.log_prob[:, None]
        if slopes.kl:
            gradient += slopes.kl * new.kl_gradient(self._old)
        if isinstance(slopes.entropy, np.ndarray):
            gradient += slopes.entropy[:, None] * new.entropy_gradient(actions)
        elif slopes.entropy:
            gradient += slopes.entropy * new.entropy_gradient(actions)
        return gradient
