"""Running a policy that is not a stock one through the methods that SB3's algorithms call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra.data.actions import env_action_space
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.masks import MaskLayout
from sb3_extra.data.observations import Observations
from sb3_extra.data.rollout import Decision
from sb3_extra.data.sequences import padding
from sb3_extra.networks.autograd import TorchBackend, TorchPass, plain_kernels
from sb3_extra.networks.customisation import SAMPLING, overridden
from sb3_extra.networks.distributions import Geometry
from sb3_extra.networks.masking import masking
from sb3_extra.networks.memory import from_rnn_states, to_rnn_states
from sb3_extra.networks.reported import Estimated, ReportedFamily
from sb3_extra.networks.sb3_distributions import bases_of, geometry_of, parameters_of
from sb3_extra.networks.tensors import action_tensor, seeded, to_numpy, to_tensors


class CustomBackend(TorchBackend):
    """Acts by ``forward``, learns by ``evaluate_actions``, and bootstraps by ``predict_values``."""

    family: ReportedFamily

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__(policy)
        self.family = ReportedFamily()

    def _call(self, method: Callable[..., Any], inputs: Inputs, *actions: th.Tensor, side: str | None = None) -> Any:
        """Call one of the policy's methods. A recurrent one takes the states of one ``side``, or of both."""
        memory: tuple[Any, ...] = ()
        if inputs.state is not None:
            states, starts = to_rnn_states(inputs.state, self._device), inputs.starts.astype(np.float32)
            memory = getattr(states, side) if side else states, to_tensors(starts, self._device)
        with masking(self.policy, inputs.masks):
            return method(to_tensors(inputs.observations, self._device), *actions, *memory)

    def explore(self, rng: np.random.Generator, n_envs: int) -> None:
        with seeded(int(rng.integers(2**63)), self._device), th.no_grad():
            self.policy.reset_noise(n_envs)

    @th.no_grad()
    def act(self, inputs: Inputs, noise: np.ndarray, use_sde: bool = False) -> Decision:
        with seeded(noise.item(0), self._device):
            if not use_sde and getattr(self.policy, "use_sde", False):
                self.policy.reset_noise(inputs.size)
            results = self._call(self.policy, inputs)
        # Copies, as the policy may write its next results into the same tensors.
        actions, values, log_probs = (to_numpy(each).copy() for each in results[:3])
        actions = actions.reshape(inputs.size, -1)
        if inputs.masks is not None:
            chooser = f"{type(self.policy).__name__}.forward"
            MaskLayout(env_action_space(self.policy)).require_legal(inputs.masks, actions, chooser)
        state = None if inputs.state is None else from_rnn_states(results[3])
        return Decision(actions, values=values.ravel(), log_probs=log_probs.ravel(), state=state)

    @th.no_grad()
    def values(self, inputs: Inputs) -> np.ndarray:
        chunks = (inputs.take(rows) for rows in inputs.chunks(self.critic.chunk_size))
        return to_numpy(th.cat([self._call(self.policy.predict_values, each, side="vf") for each in chunks])).ravel()

    def _evaluate(self, inputs: Inputs) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """Values, log-probabilities and entropies as columns. As in SB3, a missing entropy is estimated."""
        actions = action_tensor(self.policy, inputs.actions)
        values, log_prob, entropy = self._call(self.policy.evaluate_actions, inputs, actions)
        log_prob = log_prob.reshape(-1, 1)
        if entropy is not None and entropy.numel() != len(log_prob):  # SB3 uses only its mean
            entropy = entropy.mean().expand_as(log_prob)
        return values.reshape(-1, 1), log_prob, -log_prob if entropy is None else entropy.reshape(-1, 1)

    def _evaluate_with_distribution(self, inputs: Inputs) -> tuple[tuple[th.Tensor, ...], Any]:
        shared = getattr(self.policy, "action_dist", None)
        before = getattr(shared, "distribution", None)
        columns = self._evaluate(inputs)
        if getattr(shared, "distribution", None) is not before:
            return columns, shared
        distribution = self._call(self.policy.get_distribution, inputs, side="pi")
        return columns, distribution if inputs.state is None else distribution[0]

    def _all_outputs(self, inputs: Inputs) -> tuple[th.Tensor, th.Tensor]:
        if inputs.sequences is not None:  # sb3-contrib's policies take sequences of one length, and a state for each
            firsts, sources, places = padding(inputs.sequences)
            actor, critic = self._all_outputs(inputs.take(sources)._replace(state=inputs.state[firsts], sequences=None))
            return actor[places], critic[places]
        if self.family.geometry is Estimated:
            values, log_prob, entropy = self._evaluate(inputs)
            return th.cat((log_prob, entropy, log_prob), dim=1), values
        (values, log_prob, entropy), distribution = self._evaluate_with_distribution(inputs)
        return th.cat((log_prob, entropy, parameters_of(bases_of(distribution))), dim=1), values

    def _actor_outputs(self, inputs: Inputs) -> th.Tensor:
        return self._all_outputs(inputs)[0]

    def _critic_outputs(self, inputs: Inputs) -> th.Tensor:
        return self._all_outputs(inputs)[1]

    def run(self, inputs: Inputs) -> TorchPass:
        return TorchPass(self, *self._all_outputs(inputs))

    def prepare(self, inputs: Inputs, for_kl: bool = True) -> None:
        super().prepare(inputs)
        self.family, rows = ReportedFamily(), inputs._replace(sequences=None)
        if not for_kl:
            return
        with plain_kernels(self.policy):
            found = [self._exact_geometry(rows.take(each)) for each in rows.chunks(self.actor.chunk_size)]
        self.family = ReportedFamily(found[0] if all(found) else Estimated)  # type: ignore[arg-type]

    def extractor_inputs(self, inputs: Inputs) -> Observations:
        return self._captured_extractor_inputs(inputs)

    def _exact_geometry(self, inputs: Inputs) -> Callable[[np.ndarray], Geometry] | None:
        """
        Return the closed form for the distribution's base, if it is also that of what ``evaluate_actions`` describes.

        A fixed transform changes neither the KL nor the gradient of log π. So draw an action and, from the same random
        numbers, a value of the base: their log-probabilities must have one gradient.
        """
        try:
            _, distribution = self._evaluate_with_distribution(inputs)
            bases = bases_of(distribution)
            with seeded(0, self._device):
                actions = distribution.sample().detach()
            if overridden(distribution, SAMPLING):
                with seeded(0, self._device):
                    expected = sum(base.log_prob(base.sample()).sum() for base in bases)
            else:
                expected = distribution.log_prob(actions).sum()
            actual = self._evaluate(inputs._replace(actions=to_numpy(actions).reshape(inputs.size, -1)))[1].sum()
            geometry = geometry_of(bases)
        except Exception:  # SB3 trains without ``get_distribution`` and its kin, so they may fail in any way.
            return None
        if geometry is None or not actual.requires_grad:
            return None
        trainable = [each for each in self.policy.parameters() if each.requires_grad]
        error, scale = (
            th.nn.utils.get_total_norm(th.autograd.grad(each, trainable, retain_graph=True, materialize_grads=True))
            for each in (actual - expected, actual)
        )
        return geometry if error <= 0.01 * scale else None
