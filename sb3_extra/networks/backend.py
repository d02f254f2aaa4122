"""
The backend: what runs a policy for an algorithm, in NumPy or in torch.

An algorithm reads NumPy arrays with a row per transition: log π, the entropy, the KL and V. It hands back the gradient
of its loss with respect to each of those. The backend carries these gradients on to the weights.

The actor's outputs are the parameters of the action distributions, such as logits. A *family* is the kind of those
distributions, such as categorical. A *cotangent* is the loss's gradient with respect to a network's outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from sb3_extra.data.batch import Batch
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import Observations
from sb3_extra.data.rollout import Decision
from sb3_extra.networks.distributions import Distribution, Family

if TYPE_CHECKING:
    from stable_baselines3.common.policies import ActorCriticPolicy

#: A value for each of some parameters: an array on the fast path, and otherwise a tensor on the policy's device.
#: Use only what both have: arithmetic, ``dot`` and ``any``.
Vector: TypeAlias = Any


class Linearization(NamedTuple):
    """
    A function's outputs on a batch, and products with its Jacobian J, valid until the weights change.

    :param outputs: ``(batch, size)``.
    :param vjp: Takes an array shaped like the outputs, and returns Jᵀ times it.
    :param jvp: Takes a vector, and returns J times it, shaped like the outputs.
    """

    outputs: np.ndarray
    vjp: Callable[[np.ndarray], Vector]
    jvp: Callable[[Vector], np.ndarray]


def joined_outputs(jacobians: list[Linearization]) -> np.ndarray:
    return np.concatenate([jacobian.outputs for jacobian in jacobians])


def joined_vjp(jacobians: list[Linearization], cotangent: np.ndarray) -> Vector:
    """Jᵀ times ``cotangent``, for a batch that was linearized in chunks."""
    pieces = np.split(cotangent, list(accumulate(len(jacobian.outputs) for jacobian in jacobians[:-1])))
    return reduce(add, (jacobian.vjp(piece) for jacobian, piece in zip(jacobians, pieces, strict=True)))


class Gradients(NamedTuple):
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

    def cotangent(self, gradients: Gradients) -> np.ndarray:
        """Carry an objective's gradients back to the actor's outputs."""
        new, actions = self.distribution, self._actions
        gradient = new.score(actions) * gradients.log_prob[:, None]
        if gradients.kl:
            gradient += gradients.kl * new.kl_gradient(self._old)
        if isinstance(gradients.entropy, np.ndarray):
            gradient += gradients.entropy[:, None] * new.entropy_gradient(actions)
        elif gradients.entropy:
            gradient += gradients.entropy * new.entropy_gradient(actions)
        return gradient


class Network(ABC):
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
    def step(self, gradient: Vector) -> bool:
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


class ForwardPass(ABC):
    """One pass through all of a policy, with the outputs of the ``actor`` and of the ``critic``, as arrays."""

    actor: np.ndarray
    critic: np.ndarray

    @abstractmethod
    def head(self, name: str, columns: np.ndarray, learn: bool) -> np.ndarray:
        """
        Run the policy's further network ``name`` on the critic's features of the first rows, beside ``columns``.

        :param columns: ``(samples, rows, size)``. The result is ``(samples, rows)``.
        :param learn: Whether ``step`` is to get a cotangent for this call.
        """

    @abstractmethod
    def step(
        self, actor: np.ndarray, critic: np.ndarray, max_grad_norm: float, head: Any = None, extra_loss: Any = None
    ) -> bool:
        """
        Take an optimiser step on all parameters, given the loss's gradient with respect to each of the outputs.

        :param extra_loss: A tensor to add to the loss. The fast path is never given one.
        :return: False if the gradient was not finite, in which case nothing has changed.
        """


class PolicyOutput(Quantities):
    """A pass, read as ``log_prob``, ``entropy``, ``kl`` and ``value``."""

    def __init__(self, run: ForwardPass, family: Family, batch: Batch) -> None:
        super().__init__(family(run.actor), batch.inputs.actions, batch.old)
        self.run, self.value = run, run.critic[:, 0]

    def step(self, gradients: Gradients, max_grad_norm: float, extra_loss: Any = None) -> bool:
        """Backpropagate, clip the gradient, and step the optimiser. Return False, with no step, if not finite."""
        return self.run.step(self.cotangent(gradients), gradients.value[:, None], max_grad_norm, extra_loss=extra_loss)


class Backend(ABC):
    """An actor-critic policy's networks."""

    policy: "ActorCriticPolicy"
    actor: Network
    critic: Network
    #: Reads the actor's outputs as distributions.
    family: Family
    #: The model's ``policy`` when these were chosen, which may be a compiled wrapper.
    chosen_for: object = None

    @abstractmethod
    def act(self, inputs: Inputs, noise: np.ndarray, use_sde: bool = False) -> Decision:
        """Choose actions, as a function of the ``family``'s noise or, with ``use_sde``, of ``explore``'s last draw."""

    @abstractmethod
    def run(self, inputs: Inputs) -> ForwardPass:
        """Run both networks on a small batch."""

    @abstractmethod
    def move_towards(self, other: Any, share: float) -> None:
        """Move all weights this share of the way to those of other networks of the same class."""

    @abstractmethod
    def explore(self, rng: np.random.Generator, n_envs: int) -> None:
        """Draw gSDE's noise anew."""

    def log_probs(self, decision: Decision) -> np.ndarray:
        """log π of the actions that ``act`` chose."""
        if decision.outputs is None:
            return decision.log_probs
        return self.family(decision.outputs).log_prob(decision.actions)

    def evaluate(self, batch: Batch) -> PolicyOutput:
        return PolicyOutput(self.run(batch.inputs), self.family, batch)

    def values(self, inputs: Inputs) -> np.ndarray:
        """The values to bootstrap from, for a batch of any size."""
        return self.critic(inputs)[:, 0]

    def extractor_inputs(self, inputs: Inputs) -> Observations:
        """The observations as the policy hands them to its features extractor, and so to its normaliser."""
        return inputs.observations

    def prepare(self, inputs: Inputs, for_kl: bool = True) -> None:  # noqa: B027
        """Look at the batch that an update is about to use, and that it may measure a KL on."""

    def with_features(self, inputs: Inputs) -> Inputs:
        """Do once, for an update's whole batch, what each minibatch's pass would do before the first layer."""
        return inputs

    def show_gradients(self) -> None:  # noqa: B027
        """Leave the latest step's gradient in the parameters' ``grad``, as autograd does."""

    def is_bound(self) -> bool:
        """Whether this still acts with the policy's weights. Cheap enough to ask at every env step."""
        return True
