"""
The seam between the algorithms and the ways to run a policy.

An algorithm reads per-row quantities as NumPy arrays, and hands back its loss's slope with respect to each. Whether
NumPy or torch carries those on to the weights is not the algorithm's concern.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra.data.batch import Batch
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.rollout import Decision
from sb3_extra.networks.distributions import Family
from sb3_extra.networks.linearization import Linearization, Vector
from sb3_extra.networks.quantities import Quantities, Slopes
from sb3_extra.networks.sb3_distributions import draw_exploration


class Part(ABC):
    """
    The actor or the critic, as a function of the trainable parameters that it owns.

    The actor owns all that the action distribution depends on, and the critic only the rest, so that moving the critic
    never moves the policy.
    """

    #: Rows per call on a large batch: an MLP's activations then stay in the CPU's cache.
    chunk_size = 512

    @abstractmethod
    def outputs(self, inputs: Inputs) -> np.ndarray:
        """What the networks' ``family`` reads, or the values, for a small batch, as a ``(batch, size)`` array."""

    @abstractmethod
    def linearize(self, inputs: Inputs) -> Linearization:
        """The outputs and Jacobian products on a small batch."""

    @abstractmethod
    def get_vector(self) -> Vector:
        """A copy of the owned parameters."""

    @abstractmethod
    def set_vector(self, vector: Vector) -> None:
        """Overwrite the owned parameters in place."""

    @abstractmethod
    def descend(self, gradient: Vector) -> bool:
        """Step the policy's optimiser on the owned parameters. Return False, with no step, if not finite."""

    @abstractmethod
    def show_gradient(self, gradient: Vector) -> None:
        """Put a loss's gradient into the owned parameters' ``grad``, for a user to read."""

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """``outputs`` for a batch of any size."""
        return np.concatenate([self.outputs(inputs.take(rows)) for rows in inputs.chunks(self.chunk_size)])

    def linearize_in_chunks(self, inputs: Inputs) -> list[Linearization]:
        """``linearize`` for a batch of any size."""
        return [self.linearize(inputs.take(rows)) for rows in inputs.chunks(self.chunk_size)]


class Pass(ABC):
    """One pass through all of a policy, with the ``actor``'s and the ``critic``'s outputs."""

    actor: np.ndarray
    critic: np.ndarray

    @abstractmethod
    def head(self, name: str, columns: np.ndarray, learn: bool) -> np.ndarray:
        """
        Run the policy's further network ``name`` on the critic's features of the first rows, beside ``columns``.

        :param columns: ``(samples, rows, size)``. The result is ``(samples, rows)``.
        :param learn: Whether ``descend`` is to get a cotangent for this call.
        """

    @abstractmethod
    def descend(
        self, actor: np.ndarray, critic: np.ndarray, max_grad_norm: float, head: Any = None, extra_loss: Any = None
    ) -> bool:
        """
        Take an optimiser step on all parameters, given the loss's gradient with respect to each of the outputs.

        :param extra_loss: A tensor to add to the loss. The fast path is never given one.
        :return: False if the gradient was not finite, in which case nothing has changed.
        """


class Evaluation(Quantities):
    """A pass, read as ``log_prob``, ``entropy``, ``kl`` and ``value``."""

    def __init__(self, run: Pass, family: Family, batch: Batch) -> None:
        super().__init__(family(run.actor), batch.inputs.actions, batch.old)
        self.run, self.value = run, run.critic[:, 0]

    def descend(self, slopes: Slopes, max_grad_norm: float, extra_loss: Any = None) -> bool:
        return self.run.descend(self.cotangent(slopes), slopes.value[:, None], max_grad_norm, None, extra_loss)


class Networks(ABC):
    """An actor-critic policy's networks."""

    policy: ActorCriticPolicy
    actor: Part
    critic: Part
    #: Reads the actor's outputs as distributions.
    family: Family
    #: The model's ``policy`` when these were chosen, which may be a compiled wrapper.
    chosen_for: object = None

    @abstractmethod
    def act(self, inputs: Inputs, noise: np.ndarray, use_sde: bool = False) -> Decision:
        """Choose actions, as a function of the ``family``'s noise or, with ``use_sde``, of ``explore``'s last draw."""

    @abstractmethod
    def run(self, inputs: Inputs) -> Pass:
        """Run both networks on a small batch."""

    @abstractmethod
    def move_towards(self, other: Any, share: float) -> None:
        """Move all weights this share of the way to those of other networks of the same class."""

    def explore(self, rng: np.random.Generator, n_envs: int) -> None:
        """Draw gSDE's noise anew."""
        draw_exploration(self.policy, rng, n_envs)

    def log_probs(self, decision: Decision) -> np.ndarray:
        """log π of the actions that ``act`` chose."""
        if decision.outputs is None:
            return decision.log_probs
        return self.family(decision.outputs).log_prob(decision.actions)

    def evaluate(self, batch: Batch) -> Evaluation:
        return Evaluation(self.run(batch.inputs), self.family, batch)

    def values(self, inputs: Inputs) -> np.ndarray:
        """The values to bootstrap from, for a batch of any size."""
        return self.critic(inputs)[:, 0]

    def prepare(self, inputs: Inputs, for_kl: bool = True) -> None:  # noqa: B027
        """Look at the batch that an update is about to use, and that it may measure a KL on."""

    def show_gradients(self) -> None:  # noqa: B027
        """Leave the latest step's gradient in the parameters' ``grad``, as autograd does."""

    def is_bound(self) -> bool:
        """Whether this still acts with the policy's weights. Cheap enough to ask at every env step."""
        return True
