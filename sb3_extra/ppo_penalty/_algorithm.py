"""The PPO-Penalty algorithm."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_extra.common import buffers
from sb3_extra.common.arguments import FLAG, NON_NEGATIVE, POSITIVE, Rule, real
from sb3_extra.data.batch import Batch
from sb3_extra.networks.backend import Backend, PolicyOutput, Quantities
from sb3_extra.ppo._algorithm import ProximalAlgorithm
from sb3_extra.ppo._objective import LossTerms
from sb3_extra.ppo_penalty._advantages import reestimated
from sb3_extra.ppo_penalty._beta import MAX_BETA, MIN_BETA, adapt_beta


class PPOPenalty(ProximalAlgorithm):
    """
    Proximal Policy Optimization with a KL penalty (Schulman et al. 2017, arXiv 1707.06347, section 4).

    The penalty's current weight is ``model.beta``.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", "MlpLstmPolicy" and its kin, or a policy class.
    :param env: The env to learn from, or its id.
    :param learning_rate: The optimiser's learning rate, or a schedule.
    :param n_steps: Steps per env in each rollout.
    :param batch_size: Transitions per minibatch.
    :param n_epochs: Passes over each rollout.
    :param gamma: The discount factor.
    :param gae_lambda: The bias-variance trade-off of generalised advantage estimation.
    :param target_kl: The mean KL(old‖new) per update, summed over action dimensions, that β steers to; or a schedule.
    :param initial_beta: The penalty's weight at the start, and throughout if ``adaptive_beta`` is False.
    :param adaptive_beta: Whether to halve or double β after each rollout, within [1e-4, 1e4].
    :param clip_range: Also clip the probability ratio, as PPO-Clip does. A number, a schedule or None.
    :param clip_range_vf: Clip the change of the values. A number, a schedule or None.
    :param early_stop_kl: End an update once a minibatch's KL exceeds this. A number, a schedule or None.
    :param normalize_advantage: Whether to standardise the advantages in each minibatch.
    :param recompute_advantage: Whether each epoch estimates advantages and returns anew, with the critic as it is then.
    :param ent_coef: The weight of the entropy bonus.
    :param bound_coef: The weight of a penalty on actions far outside a Box's bounds, which the env would clip.
    :param vf_coef: The weight of the value loss.
    :param max_grad_norm: The gradient is clipped to this norm.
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

    algorithm_name = "PPOPenalty"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ProximalAlgorithm.argument_rules,
        "target_kl": POSITIVE.or_schedule(),
        "initial_beta": NON_NEGATIVE,
        "adaptive_beta": FLAG,
        "recompute_advantage": FLAG,
        "clip_range": POSITIVE.or_schedule().or_none(),
        "clip_range_vf": POSITIVE.or_schedule().or_none(),
        "early_stop_kl": POSITIVE.or_schedule().or_none(),
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        *,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        target_kl: float | Schedule = 0.01,
        initial_beta: float = 1.0,
        adaptive_beta: bool = True,
        clip_range: float | Schedule | None = None,
        clip_range_vf: float | Schedule | None = None,
        early_stop_kl: float | Schedule | None = None,
        normalize_advantage: bool = True,
        recompute_advantage: bool = False,
        ent_coef: float = 0.0,
        bound_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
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
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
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
        self.n_epochs = n_epochs
        self.target_kl = target_kl
        self.initial_beta = initial_beta
        self.adaptive_beta = adaptive_beta
        self.clip_range = clip_range
        self.clip_range_vf = clip_range_vf
        self.early_stop_kl = early_stop_kl
        self.normalize_advantage = normalize_advantage
        self.recompute_advantage = recompute_advantage
        self.beta = initial_beta
        self._fixed_beta: float | None = None
        self._finish_init(_init_setup_model)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.adaptive_beta:
            real(MIN_BETA, MAX_BETA, "[]").check("with adaptive_beta=True, initial_beta", self.initial_beta)
        # A loaded model goes on with its β, unless ``load`` was given a new fixed one.
        fixed_beta = None if self.adaptive_beta else self.initial_beta
        if fixed_beta is not None and fixed_beta != self._fixed_beta:
            self.beta = fixed_beta
        self.beta, self._fixed_beta = NON_NEGATIVE.check("beta", self.beta), fixed_beta

    def _minibatches(self, backend: Backend, batch: Batch, epoch: int) -> Iterable[Batch]:
        if self.recompute_advantage:
            buffer = self.rollout_buffer
            if method := buffers.samples_itself(buffer) or buffers.estimates_itself(buffer):
                raise ValueError(f"{method} cannot be honoured with recompute_advantage=True, which needs SB3's own")
            if self._rollout is None:
                raise RuntimeError("recompute_advantage=True needs a rollout from this model's collect_rollouts()")
            if epoch > 0:
                self._set_training_mode(False)
                batch = reestimated(batch, buffer, self._rollout, backend.values, self.gamma)
                self._set_training_mode(True)
        return super()._minibatches(backend, batch, epoch)

    def _minibatch_kl(self, output: PolicyOutput, terms: LossTerms) -> float:
        return output.kl.mean()

    def train(self) -> None:
        """Update the policy on the rollout buffer, then adapt β."""
        objective = self._objective(beta=self.beta, reports_entropy=False)
        with self._updating() as backend:
            batch = self._rollout_batch(backend, with_old=True)
            history = self._minimize(objective, backend, batch, kl_limit=self._scheduled("early_stop_kl"))
            self._set_training_mode(False)
            after = Quantities(backend.family(backend.actor(batch.inputs)), batch.inputs.actions, batch.old)
            terms, _ = objective(after, batch.values, batch)
            kl, entropy = float(after.kl.mean()), after.entropy.mean()

        target_kl = self._scheduled("target_kl")
        if self.adaptive_beta:
            self.beta = adapt_beta(self.beta, kl, target_kl)
        optional = ("clip_range", "clip_range_vf", "early_stop_kl")
        limits = {name: self._scheduled(name) for name in optional if getattr(self, name) is not None}
        if objective.clip_range is not None:
            limits["clip_fraction"] = float(np.mean(np.abs(terms.ratio - 1) > objective.clip_range))
        self._record(
            batch,
            kl=kl,
            target_kl=target_kl,
            beta=self.beta,
            policy_gradient_loss=-terms.surrogate.mean(),
            value_loss=float(np.mean([each.value_loss for epoch in history for each in epoch])),
            entropy_loss=-entropy,
            **limits,
        )
