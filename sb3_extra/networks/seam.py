"""
The seam between the algorithms and the two ways to run a policy.

An algorithm computes its loss's gradient with respect to the network's outputs, in NumPy, and hands it to a
``Networks``. Whether NumPy or torch autograd carries it on to the weights is not the algorithm's concern.
"""

from abc import ABC, abstractmethod

import numpy as np

from sb3_extra.data.observations import Observations, count, take
from sb3_extra.networks.linearization import Linearization, chunks


class Part(ABC):
    """
    The actor or the critic, as a function of the trainable parameters that it owns.

    The actor owns all that the action distribution depends on, and the critic only the rest, so that moving the critic
    never moves the policy.
    """

    #: Rows per call on a large batch: an MLP's activations then stay in the CPU's cache.
    chunk_size = 512

    @abstractmethod
    def outputs(self, observations: Observations) -> np.ndarray:
        """The distribution's parameters or the values of a small batch, as a ``(batch, size)`` array."""

    @abstractmethod
    def linearize(self, observations: Observations) -> Linearization:
        """The outputs and Jacobian products on a small batch."""

    @abstractmethod
    def get_vector(self) -> np.ndarray:
        """A copy of the owned parameters."""

    @abstractmethod
    def set_vector(self, vector: np.ndarray) -> None:
        """Overwrite the owned parameters in place."""

    @abstractmethod
    def descend(self, gradient: np.ndarray) -> bool:
        """Step the policy's optimiser on the owned parameters. Return False, with no step, if not finite."""

    def __call__(self, observations: Observations) -> np.ndarray:
        """``outputs`` for a batch of any size."""
        pieces = chunks(count(observations), self.chunk_size)
        return np.concatenate([self.outputs(take(observations, rows)) for rows in pieces])

    def linearize_in_chunks(self, observations: Observations) -> list[Linearization]:
        """``linearize`` for a batch of any size."""
        pieces = chunks(count(observations), self.chunk_size)
        return [self.linearize(take(observations, rows)) for rows in pieces]


class Networks(ABC):
    """An actor-critic policy's networks."""

    actor: Part
    critic: Part

    @abstractmethod
    def forward(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Return the actor's and the critic's outputs, and remember the pass for ``descend``."""

    @abstractmethod
    def descend(self, actor_cotangent: np.ndarray, critic_cotangent: np.ndarray, max_grad_norm: float) -> bool:
        """
        Take an optimiser step on all parameters.

        :param actor_cotangent: The loss's gradient with respect to the actor's outputs in the last ``forward``.
        :param critic_cotangent: The same for the critic.
        :param max_grad_norm: The gradient is clipped to this norm.
        :return: False if the gradient was not finite, in which case nothing has changed.
        """

    def prepare(self, observations: Observations, actions: np.ndarray) -> None:  # noqa: B027
        """Look at the batch that an update is about to use."""

    def is_bound(self) -> bool:
        """Whether this still acts with the policy's weights. Cheap enough to ask at every env step."""
        return True
