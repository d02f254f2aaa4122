"""
One gradient step on a batch of segments: with Q for every action, or with the stochastic dueling network.

A batch has a row for each transition. Its ``states()`` are those rows' states, followed by the state after each
segment or time limit, which serves only for bootstrapping. ``next_values`` picks each row's successor out of those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_extra.acer._equations import (
    discrete_direction,
    discrete_kl_gradient,
    may_be_projected,
    probabilities,
    project,
    retrace,
    sampled_direction,
    through_softmax,
    truncated_weights,
    value_targets,
)
from sb3_extra.acer._transitions import Transitions
from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.bounds import bound_penalty
from sb3_extra.data.inputs import Inputs
from sb3_extra.networks.backend import Backend
from sb3_extra.networks.distributions import Categorical, Distribution, row_sums

#: Importance weights are logged up to this, so that one cannot overflow the mean.
_LARGEST_LOGGED_WEIGHT = 1e6
_WEIGHT_STATISTICS = ("importance_weight", "trace", "truncated_fraction")


class Statistics(NamedTuple):
    """Means over one batch, under the names that they are logged by."""

    importance_weight: float
    trace: float
    truncated_fraction: float
    projected_fraction: float
    kl_to_average: float | None
    entropy: float
    value_loss: float
    skipped_fraction: float


def mean_statistics(on_policy: list[Statistics], replayed: list[Statistics]) -> dict[str, float]:
    """Average over updates. The importance weights are 1 on fresh experience, so only replay counts for them."""
    means = {}
    for index, name in enumerate(Statistics._fields):
        updates = replayed if name in _WEIGHT_STATISTICS else on_policy + replayed
        if values := [value for each in updates if (value := each[index]) is not None]:
            means[name] = sum(values) / len(values)
    return means


def encode_actions(layout: ActionLayout, actions: np.ndarray) -> np.ndarray:
    """Return flat actions, with any leading axes, as the advantage network takes them: one-hot, and scaled."""
    if isinstance(layout.space, spaces.MultiBinary):
        return actions
    columns = [actions[..., [index]] == np.arange(size) for index, size in enumerate(layout.choices)]
    if layout.n_amounts:
        low, high = layout.low, layout.high
        # Clipped as the env gets them: beyond a bound, all actions have the same value.
        amounts = np.minimum(np.maximum(actions[..., layout.n_choices :], low), high)
        columns.append((amounts - (low + high) / 2) * (2 / np.where(high > low, high - low, 1)))
    return np.concatenate(columns, axis=-1)


def _mean(array: np.ndarray) -> float:
    return float(np.add.reduce(array)) / len(array)


def _padded(cotangent: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Add zeros for the final states, which serve only as targets, and for a σ that is not learned."""
    padded = np.zeros(outputs.shape, dtype=np.float32)
    padded[: len(cotangent), : cotangent.shape[1]] = cotangent
    return padded


@dataclass(kw_only=True)
class Update(ABC):
    """The settings are ``ACER``'s. ``delta`` is infinite with the trust region off."""

    backend: Backend
    average: Backend
    gamma: float
    correction_term: float
    delta: float
    alpha: float
    q_coef: float
    ent_coef: float
    max_grad_norm: float
    #: Takes the batch and its Retrace targets, and returns a tensor to add to the loss, or None.
    extra_loss: Callable[[Transitions, np.ndarray], Any]

    @abstractmethod
    def __call__(self, batch: Transitions, skips_average: bool = False) -> Statistics:
        """
        Step the networks, and move the average policy after them.

        :param skips_average: Whether the average policy may skip states where it cannot change the step. The KL to it
            is then not measured. Only for Discrete actions, and not with memory.
        """

    def _move_average(self) -> None:
        self.average.move_towards(self.backend, 1 - self.alpha)

    def _statistics(
        self,
        stepped: bool,
        policy: Distribution,
        average: Distribution | None,
        batch: Transitions,
        log_rho: np.ndarray,
        traces: np.ndarray,
        projected: np.ndarray,
        *errors: np.ndarray,
    ) -> Statistics:
        size = len(log_rho)
        return Statistics(
            importance_weight=_mean(truncated_weights(log_rho, _LARGEST_LOGGED_WEIGHT)),
            trace=_mean(traces),
            truncated_fraction=np.count_nonzero(log_rho > np.log(self.correction_term)) / size,
            projected_fraction=np.count_nonzero(projected) / size,
            kl_to_average=None if average is None else _mean(policy.kl_from(average)),
            entropy=_mean(policy.entropy(batch.inputs.actions)),
            value_loss=sum(0.5 * float(error.dot(error)) for error in errors) / size,
            skipped_fraction=float(not stepped),
        )


class DiscreteUpdate(Update):
    def _average_probs(self, inputs: Inputs, probs: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The average policy's probabilities where they may matter, and π's own elsewhere."""
        average = probs.copy()
        if len(rows := np.flatnonzero(may_be_projected(probs, direction, self.delta))):
            average[rows] = Categorical(self.average.actor.outputs(inputs.take(rows))).probs
        return average

    def __call__(self, batch: Transitions, skips_average: bool = False) -> Statistics:
        size, actions = len(batch.rewards), batch.inputs.actions[:, 0]
        taken = np.arange(size), actions
        run = self.backend.run(batch.states())
        logits, all_q = run.actor, run.critic
        everywhere = Categorical(logits)
        all_values = row_sums(everywhere.probs * all_q)
        policy, q, values = everywhere[:size], all_q[:size], all_values[:size]

        all_log_rho = policy.log_probs - Categorical(batch.behaviour).log_probs
        log_rho, q_taken = all_log_rho[taken], q[taken]
        traces = truncated_weights(log_rho)
        q_ret = retrace(batch.rewards, q_taken, batch.next_values(all_values), traces, batch.continues, self.gamma)

        probs = probabilities(policy.log_probs)
        direction = discrete_direction(
            probs, all_log_rho, actions, q_ret - values, q - values[:, None], self.correction_term, self.ent_coef
        )
        average = None if skips_average else Categorical(self.average.actor.outputs(batch.inputs))
        average_probs = self._average_probs(batch.inputs, probs, direction) if average is None else average.probs
        direction, projected = project(direction, discrete_kl_gradient(probs, average_probs), self.delta)

        error = q_taken - q_ret
        actor_cotangent = _padded(through_softmax(probs, direction) * (-1 / size), logits)
        critic_cotangent = np.zeros_like(all_q)
        critic_cotangent[taken] = error * (self.q_coef / size)
        stepped = run.step(
            actor_cotangent, critic_cotangent, self.max_grad_norm, extra_loss=self.extra_loss(batch, q_ret)
        )
        if stepped:
            self._move_average()
        return self._statistics(stepped, policy, average, batch, log_rho, traces, projected, error)


@dataclass(kw_only=True)
class DuelingUpdate(Update):
    layout: ActionLayout
    rng: np.random.Generator
    n_sdn_samples: int
    use_q_opc: bool
    bound_coef: float
    #: The log σ of the amounts, or None if there are only choices.
    log_std: Any
    #: If not, σ stays as it is.
    learn_std: bool

    def __post_init__(self) -> None:
        self.family = self.backend.family
        if self.log_std is not None:
            now = self.log_std.clone()
            # Past half of the range, a larger σ changes little that the env sees, and the entropy bonus has no end.
            halves = now.new_tensor((self.layout.high - self.layout.low) / 2)
            if now.numel() != len(halves):  # a custom policy's actions may share a σ
                halves = halves.max()
            widest = halves.log().maximum(now)
            # Momentum and weight decay would move a fixed σ even without a gradient.
            self._log_std_bounds = (None, widest) if self.learn_std else (now, now)

    def _draw(self, parameters: np.ndarray, n_samples: int) -> np.ndarray:
        noise = self.family.noise(self.rng, n_samples * len(parameters))
        return self.family.sample(np.tile(parameters, (n_samples, 1)), noise).reshape(n_samples, len(parameters), -1)

    def __call__(self, batch: Transitions, skips_average: bool = False) -> Statistics:
        size, n_dimensions = batch.inputs.actions.shape
        run = self.backend.run(batch.states())
        parameters, all_values = run.actor, run.critic
        policy, values = self.family(parameters[:size]), all_values[:size, 0]
        behaviour, average = self.family(batch.behaviour), self.family(self.average.actor.outputs(batch.inputs))

        # The action taken, then the dueling network's samples, then the bias correction's.
        actions = np.concatenate((batch.inputs.actions[None], self._draw(parameters[:size], self.n_sdn_samples + 1)))
        encoded = encode_actions(self.layout, actions)
        advantages = run.head("advantage_net", encoded[:-1], learn=True)
        baseline = np.add.reduce(advantages[1:]) / self.n_sdn_samples
        q = values + advantages[0] - baseline
        fresh_advantages = run.head("advantage_net", encoded[-1:], learn=False)[0] - baseline

        log_rho = policy.log_prob(batch.inputs.actions) - behaviour.log_prob(batch.inputs.actions)
        traces = truncated_weights(log_rho / n_dimensions)
        next_values, continues = batch.next_values(all_values[:, 0]), batch.continues
        q_ret = retrace(batch.rewards, q, next_values, traces, continues, self.gamma)
        returns = retrace(batch.rewards, q, next_values, None, continues, self.gamma) if self.use_q_opc else q_ret

        taken_advantages = returns - values
        if self.bound_coef:
            both = np.concatenate((actions[0], actions[-1]))
            penalty = bound_penalty(self.layout, both, taken_advantages, self.bound_coef)
            taken_advantages -= penalty[:size]
            fresh_advantages -= penalty[size:]
        direction = sampled_direction(
            policy,
            behaviour,
            batch.inputs.actions,
            taken_advantages,
            actions[-1],
            fresh_advantages,
            self.correction_term,
            self.ent_coef,
        )
        # The columns of the paper's φ: all of the distribution's parameters, except a σ that is not learned.
        learned = slice(None if self.log_std is None or self.learn_std else -self.layout.n_amounts)
        direction, projected = project(direction[:, learned], policy.kl_gradient(average)[:, learned], self.delta)

        q_error, value_error = q - q_ret, values - value_targets(values, q, q_ret, log_rho)
        weight = self.q_coef / size
        advantage_cotangent = np.empty_like(advantages)
        advantage_cotangent[0], advantage_cotangent[1:] = weight * q_error, (-weight / self.n_sdn_samples) * q_error
        stepped = run.step(
            _padded(direction * (-1 / size), parameters),
            _padded(weight * (q_error + value_error)[:, None], all_values),
            self.max_grad_norm,
            advantage_cotangent,
            self.extra_loss(batch, q_ret),
        )
        if self.log_std is not None:
            self.log_std.clamp_(*self._log_std_bounds)
        if stepped:
            self._move_average()
        return self._statistics(stepped, policy, average, batch, log_rho, traces, projected, q_error, value_error)
