"""The base of TRPO, NPG and vine TRPO, which differ only in their surrogate and in how far they step."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_extra.common.arguments import FLAG, NON_NEGATIVE, POSITIVE, Rule, integer, one_of
from sb3_extra.common.on_policy import ExtraOnPolicyAlgorithm
from sb3_extra.data.batch import Batch, standardize
from sb3_extra.data.inputs import Inputs, slices
from sb3_extra.networks.backend import Backend, Network, Quantities, Vector, joined_outputs, joined_vjp
from sb3_extra.trpo._critic import fit_by_descent, trust_region_step
from sb3_extra.trpo._solvers import conjugate_gradient, gauss_newton_product
from sb3_extra.trpo._surrogates import single_path
from sb3_extra.trpo._trial import SurrogateObjective, Trial


class SharedArguments(TypedDict, total=False):
    """``NaturalGradientAlgorithm``'s keyword arguments, for type checkers to see in its subclasses."""

    n_steps: int
    batch_size: int
    gamma: float
    gae_lambda: float
    target_kl: float | Schedule
    cg_max_steps: int
    cg_damping: float
    sub_sampling_factor: int
    ent_coef: float
    bound_coef: float
    normalize_advantage: bool
    critic_update: str
    n_critic_updates: int
    critic_epsilon: float
    use_sde: bool
    sde_sample_freq: int
    rollout_buffer_class: type[RolloutBuffer] | None
    rollout_buffer_kwargs: dict[str, Any] | None
    norm_obs: bool | None
    norm_reward: bool | None
    norm_action: bool
    use_masking: bool | None
    sequence_length: int | None
    fast_path: bool
    stats_window_size: int
    tensorboard_log: str | None
    policy_kwargs: dict[str, Any] | None
    verbose: int
    seed: int | None
    device: th.device | str
    _init_setup_model: bool


@contextmanager
def _whole_sde_derivative(policy: ActorCriticPolicy) -> Iterator[None]:
    """SB3 detaches the features that gSDE's variance depends on, which would hide part of the KL from the Fisher."""
    distribution = getattr(policy, "action_dist", None)
    if not isinstance(distribution, StateDependentNoiseDistribution):
        yield
        return
    before, distribution.learn_features = distribution.learn_features, True
    try:
        yield
    finally:
        distribution.learn_features = before


class NaturalGradientAlgorithm(ExtraOnPolicyAlgorithm):
    """
    Steps the actor along the natural gradient, then fits the critic.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", "MlpLstmPolicy" and its kin, or a policy class.
    :param env: The env to learn from, or its id.
    :param learning_rate: The critic's learning rate, or a schedule.
    :param n_steps: Steps per env in each rollout.
    :param batch_size: Transitions per minibatch of the critic.
    :param gamma: The discount factor.
    :param gae_lambda: The bias-variance trade-off of generalised advantage estimation.
    :param target_kl: The mean KL(old‖new) per update, summed over action dimensions; or a schedule.
    :param cg_max_steps: The most iterations of conjugate gradient.
    :param cg_damping: Added to the diagonal of the Fisher matrix.
    :param sub_sampling_factor: Estimate the Fisher matrix on one transition in this many. The gradient and the KL
        check always use all.
    :param ent_coef: The weight of the entropy bonus.
    :param bound_coef: The weight of a penalty on actions far outside a Box's bounds, which the env would clip.
    :param normalize_advantage: Whether to standardise the advantages.
    :param critic_update: "adam" for the policy's optimiser, or "trust_region" for the GAE paper's update.
    :param n_critic_updates: The critic's epochs, or its trust-region steps, per rollout.
    :param critic_epsilon: The size of the critic's trust region.
    :param use_sde: Whether to explore with gSDE.
    :param sde_sample_freq: Steps between draws of gSDE's noise; -1 draws once per rollout.
    :param rollout_buffer_class: A subclass of SB3's rollout buffer to use.
    :param rollout_buffer_kwargs: Arguments for it.
    :param norm_obs: Whether the policy normalises observations by running statistics, which are saved with it.
        None means yes, unless the env has a ``VecNormalize``.
    :param norm_reward: Whether to divide rewards by the running deviation of the return. None likewise.
    :param norm_action: Whether the policy draws Box actions for a range of -1 to 1, and scales them to their bounds.
    :param use_masking: Whether to choose only legal actions. None means yes if the env has ``action_masks()``, or the
        observation an "action_mask". True also reads ``info["action_mask"]``.
    :param sequence_length: The most steps that a recurrent policy's gradients cross; by default ``n_steps``.
    :param fast_path: Whether to run plain MLP policies in NumPy. False forces torch.
    :param stats_window_size: Episodes over which the logged return is averaged.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for the policy.
    :param verbose: 0 for silence, 1 for logs and the choice of path.
    :param seed: The seed of the weights, the sampling and the env.
    :param device: The device to run on.
    """

    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraOnPolicyAlgorithm.argument_rules,
        "batch_size": integer(1),
        "target_kl": POSITIVE.or_schedule(),
        "cg_max_steps": integer(1),
        "cg_damping": NON_NEGATIVE,
        "sub_sampling_factor": integer(1),
        "normalize_advantage": FLAG,
        "critic_update": one_of("adam", "trust_region"),
        "n_critic_updates": integer(0),
        "critic_epsilon": POSITIVE,
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        *,
        n_steps: int = 2048,
        batch_size: int = 128,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        target_kl: float | Schedule = 0.01,
        cg_max_steps: int = 15,
        cg_damping: float = 0.1,
        sub_sampling_factor: int = 1,
        ent_coef: float = 0.0,
        bound_coef: float = 0.0,
        normalize_advantage: bool = True,
        critic_update: str = "adam",
        n_critic_updates: int = 10,
        critic_epsilon: float = 0.01,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        norm_obs: bool | None = None,
        norm_reward: bool | None = False,
        norm_action: bool = False,
        use_masking: bool | None = None,
        sequence_length: int | None = None,
        fast_path: bool = True,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            norm_obs=norm_obs,
            norm_reward=norm_reward,
            norm_action=norm_action,
            use_masking=use_masking,
            sequence_length=sequence_length,
            fast_path=fast_path,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda,
            ent_coef=ent_coef,
            bound_coef=bound_coef,
            vf_coef=0.0,
            max_grad_norm=math.inf,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
        )
        self.batch_size = batch_size
        self.target_kl = target_kl
        self.cg_max_steps = cg_max_steps
        self.cg_damping = cg_damping
        self.sub_sampling_factor = sub_sampling_factor
        self.normalize_advantage = normalize_advantage
        self.critic_update = critic_update
        self.n_critic_updates = n_critic_updates
        self.critic_epsilon = critic_epsilon
        self._finish_init(_init_setup_model)

    def train(self) -> None:
        """Update the actor and the critic on the rollout buffer."""
        # All in evaluation mode: dropout or moving batch statistics would change the policy outside the trust region.
        with self._updating() as backend, _whole_sde_derivative(self.policy):
            batch = self._rollout_batch(backend)
            statistics, gradient = self._update_actor(backend, batch)
            if self.n_critic_updates:
                statistics["value_loss"] = self._fit_critic(backend.critic, batch)
            backend.actor.show_gradient(-gradient)  # last, or the critic's optimiser would step on it
        self._n_updates += 1
        self._record(batch, **statistics)
        self._count_update(has_failed=bool(statistics["bad_curvature"]))

    def _surrogate(self, batch: Batch, log_prob: np.ndarray) -> tuple[float, np.ndarray]:
        """
        A hook: return the estimate to be maximised, and its derivative with respect to each of ``log_prob``.

        :param batch: The rollout, with the arrays ``log_probs`` (of π_old), ``advantages``, ``returns`` and ``values``.
        :param log_prob: log π of the rollout's actions.
        """
        advantages = standardize(batch.advantages) if self.normalize_advantage else batch.advantages
        return single_path(log_prob, batch.log_probs, advantages)

    @abstractmethod
    def _take_step(self, trial: Trial, direction: Vector, curvature: float) -> float:
        """
        A hook: move ``trial`` along the natural gradient.

        :param curvature: xᵀ(F + λI)x for the direction x, positive and finite.
        :return: The fraction of the full step that was taken, or 0 to have the actor put back.
        """

    def _judged_inputs(self, batch: Batch) -> Inputs:
        """The states and actions whose log π the surrogate is given. The rollout's come first."""
        return batch.inputs

    def _update_actor(self, backend: Backend, batch: Batch) -> tuple[dict[str, float], Vector]:
        """Return the step's statistics, and the objective's gradient before it."""
        actor, family, inputs = backend.actor, backend.family, self._judged_inputs(batch)
        objective = SurrogateObjective(partial(self._surrogate, batch), self.ent_coef, len(batch))
        jacobians = actor.linearize_in_chunks(inputs)
        outputs = joined_outputs(jacobians)
        policy = Quantities(family(outputs), inputs.actions)
        gradient = joined_vjp(jacobians, policy.cotangent(objective.gradients(policy)))
        if (rows := self._subsample(batch)) is not None or inputs is not batch.inputs:
            jacobians = actor.linearize_in_chunks(batch.inputs if rows is None else batch.inputs.take(rows))
        metrics = [(jacobian, family(jacobian.outputs).fisher_product) for jacobian in jacobians]
        fisher = gauss_newton_product(metrics, self.cg_damping)
        direction, curvature = conjugate_gradient(fisher, gradient, self.cg_max_steps)

        trial = Trial(backend, inputs, outputs, objective)
        is_usable = 0 < curvature < math.inf
        fraction = 0.0
        try:
            if is_usable:
                fraction = self._take_step(trial, direction, curvature)
        finally:
            if not fraction:  # also when interrupted, which must not leave an unchecked step behind
                trial.undo()
        return {
            "policy_objective": trial.outcome.objective,
            "kl": trial.outcome.kl,
            "target_kl": self._scheduled("target_kl"),
            "entropy_loss": -trial.outcome.entropy,
            "step_fraction": fraction,
            "zero_gradient": not gradient.any(),
            "bad_curvature": bool(gradient.any()) and not is_usable,
        }, gradient

    def _subsample(self, batch: Batch) -> np.ndarray | None:
        return None if self.sub_sampling_factor == 1 else batch.inputs.sampled_rows(self.sub_sampling_factor, self._rng)

    def _fit_critic(self, critic: Network, batch: Batch) -> float:
        if self.critic_update == "adam":
            return fit_by_descent(critic, self._critic_minibatches(batch))
        losses = [
            trust_region_step(
                critic,
                batch.inputs,
                batch.returns,
                self.critic_epsilon,
                damping=self.cg_damping,
                cg_max_steps=self.cg_max_steps,
                curvature_rows=self._subsample(batch),
            )
            for _ in range(self.n_critic_updates)
        ]
        return float(np.mean(losses))

    def _critic_minibatches(self, batch: Batch) -> Iterator[tuple[Inputs, np.ndarray]]:
        for _ in range(self.n_critic_updates):
            order = batch.inputs.shuffled_rows(self._rng)
            for rows in slices(len(batch), self.batch_size):
                yield batch.inputs.take(order[rows]), batch.returns.take(order[rows])
