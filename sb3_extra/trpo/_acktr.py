"""Actor-critic using a Kronecker-factored trust region."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_extra.common.arguments import FLAG, POSITIVE, Rule, integer, real
from sb3_extra.common.on_policy import ExtraOnPolicyAlgorithm
from sb3_extra.data.batch import standardize
from sb3_extra.networks.autograd import TorchBackend, TorchPass
from sb3_extra.networks.backend import Gradients, Quantities
from sb3_extra.networks.memory import refuse_recurrent
from sb3_extra.networks.mixed import MixedDistribution
from sb3_extra.networks.stock import StockBackend
from sb3_extra.trpo._kfac import KFAC, Calls, recording_calls

_GAUSSIANS = DiagGaussianDistribution, MixedDistribution


class ACKTR(ExtraOnPolicyAlgorithm):
    """
    Actor-critic using a Kronecker-factored trust region (Wu et al. 2017, arXiv 1708.05144).

    Linear and Conv2d layers get Kronecker factors. Any other parameter gets a diagonal estimate of its Fisher matrix.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a policy class.
    :param env: The env to learn from, or its id.
    :param learning_rate: The largest multiple of the natural gradient to step by, or a schedule.
    :param n_steps: Steps per env in each rollout.
    :param gamma: The discount factor.
    :param gae_lambda: The bias-variance trade-off of generalised advantage estimation; 1 gives n-step returns.
    :param ent_coef: The weight of the entropy bonus.
    :param vf_coef: The weight of the value loss.
    :param vf_fisher_coef: The scale of the sampled value errors in the Fisher matrix.
    :param kfac_clip: The bound on the estimated KL(old‖new) of each step, or a schedule. The actor and the critic each
        have their own.
    :param kfac_update: Updates between inversions of the factors.
    :param kfac_damping: Added to the diagonal of the Fisher matrix.
    :param kfac_decay: The decay of the factors' running averages.
    :param momentum: The decay of the running average of steps that is applied.
    :param normalize_advantage: Whether to standardise the advantages.
    :param rollout_buffer_class: A subclass of SB3's rollout buffer to use.
    :param rollout_buffer_kwargs: Arguments for it.
    :param norm_obs: Whether the policy normalises observations by running statistics, which are saved with it.
        None means yes, unless the env has a ``VecNormalize``.
    :param norm_reward: Whether to divide rewards by the running deviation of the return. None likewise.
    :param norm_action: Whether the policy draws Box actions for a range of -1 to 1, and scales them to their bounds.
    :param use_masking: Whether to choose only legal actions. None means yes if the env has ``action_masks()``, or the
        observation an "action_mask". True also reads ``info["action_mask"]``.
    :param fast_path: Whether plain MLP policies act in NumPy. K-FAC itself always runs on torch.
    :param stats_window_size: Episodes over which the logged return is averaged.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for the policy, other than its optimiser.
    :param verbose: 0 for silence, 1 for logs and the choice of path.
    :param seed: The seed of the weights, the sampling and the env.
    :param device: The device to run on.
    """

    algorithm_name = "ACKTR"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraOnPolicyAlgorithm.argument_rules,
        "vf_fisher_coef": POSITIVE,
        "kfac_clip": POSITIVE.or_schedule(),
        "kfac_update": integer(1),
        "kfac_damping": POSITIVE,
        "kfac_decay": real(0, 1),
        "momentum": real(0, 1),
        "normalize_advantage": FLAG,
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 0.25,
        *,
        n_steps: int = 20,
        gamma: float = 0.99,
        gae_lambda: float = 1.0,
        ent_coef: float = 0.01,
        vf_coef: float = 0.25,
        vf_fisher_coef: float = 1.0,
        kfac_clip: float | Schedule = 0.001,
        kfac_update: int = 10,
        kfac_damping: float = 0.01,
        kfac_decay: float = 0.95,
        momentum: float = 0.0,
        normalize_advantage: bool = False,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        norm_obs: bool | None = None,
        norm_reward: bool | None = None,
        norm_action: bool = False,
        use_masking: bool | None = None,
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
            fast_path=fast_path,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=math.inf,
            use_sde=False,
            sde_sample_freq=-1,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
        )
        self.vf_fisher_coef = vf_fisher_coef
        self.kfac_clip = kfac_clip
        self.kfac_update = kfac_update
        self.kfac_damping = kfac_damping
        self.kfac_decay = kfac_decay
        self.momentum = momentum
        self.normalize_advantage = normalize_advantage
        self._finish_init(_init_setup_model)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name in ("optimizer_class", "optimizer_kwargs"):
            if name in self.policy_kwargs:
                raise ValueError(f"policy_kwargs[{name!r}] is not allowed: ACKTR's optimiser is K-FAC")

    def _setup_model(self) -> None:
        super()._setup_model()
        self._install_kfac()

    def _check_policy(self, policy: ActorCriticPolicy) -> None:
        refuse_recurrent(policy, self.algorithm_name, "K-FAC has no factors for an LSTM")

    def _fast_path_obstacle(self) -> str | None:
        return self._acting_obstacle()  # the fast path only acts here, so the optimiser is no obstacle

    def _install_kfac(self) -> KFAC:
        """Return the policy's K-FAC optimiser. A policy that is new, or has been given new parameters, gets one."""
        optimizer, parameters = self.policy.optimizer, list(self.policy.parameters())
        if not (isinstance(optimizer, KFAC) and set(optimizer.param_groups[0]["params"]) == set(parameters)):
            optimizer = self.policy.optimizer = KFAC(parameters, self.lr_schedule(1))
        return optimizer

    def train(self) -> None:
        """Update the Kronecker factors on the rollout buffer, and take one step."""
        kfac = self._install_kfac()
        with self._updating() as acting:
            backend = acting if isinstance(acting, TorchBackend) else StockBackend(acting.policy)
            batch = self._rollout_batch(backend, with_old=True)
            self._set_training_mode(True)
            with recording_calls(backend.policy) as calls:
                run = backend.run(batch.inputs)
            self._set_training_mode(False)
            self._update_curvature(kfac, backend, run, calls)

            # The loss is mean[−A·log π − ent_coef·entropy + vf_coef·(V − return)²].
            size, error = len(batch), run.critic - batch.returns[:, None]
            policy = Quantities(backend.family(run.actor), batch.inputs.actions)
            advantages = standardize(batch.advantages) if self.normalize_advantage else batch.advantages
            gradients = Gradients(log_prob=-advantages / size, entropy=-self.ent_coef / size)
            scales = self._descend(
                kfac, backend, run.loss(policy.cotangent(gradients), error * (2 * self.vf_coef / size))
            )
            kl = backend.family(acting.actor(batch.inputs)).kl_from(batch.old).mean()

        self._n_updates += 1
        self._record(
            batch,
            kl=kl,
            entropy_loss=-policy.entropy.mean(),
            value_loss=float(np.mean(error**2)),
            actor_step_size=scales[0],
            critic_step_size=scales[1],
        )
        self._count_update(has_failed=scales[0] == 0 and self._was_to_step(kfac, backend))

    def _was_to_step(self, kfac: KFAC, backend: TorchBackend) -> bool:
        """Tell whether the actor had a gradient, and schedules that allowed a step."""
        has_gradient = any(each.grad is not None and each.grad.any() for each in backend.actor.parameters)
        return has_gradient and kfac.param_groups[0]["lr"] > 0 and self._scheduled("kfac_clip") > 0

    def _update_curvature(self, kfac: KFAC, backend: TorchBackend, run: TorchPass, calls: Calls) -> None:
        """The Fisher matrix is an expectation under the model, so actions and values are sampled afresh."""
        size, family, policy = len(run.actor), backend.family, backend.policy
        actions = family.sample(run.actor, family.noise(self._rng, size))
        value_errors = self.vf_fisher_coef * self._rng.standard_normal((size, 1))
        log_likelihood = run.loss(family(run.actor).score(actions), value_errors)
        is_gaussian = isinstance(backend, StockBackend) and type(policy.action_dist) in _GAUSSIANS
        kfac.observe(calls, log_likelihood, size, self.kfac_decay, {policy.log_std: 2.0} if is_gaussian else {})
        kfac.refresh_inverses(self.kfac_damping, only_missing=self._n_updates % self.kfac_update != 0)

    def _descend(self, kfac: KFAC, backend: TorchBackend, loss: th.Tensor) -> list[float]:
        """Step the actor, with any shared layers, and the critic's own layers, each in a trust region of its own."""
        groups = backend.actor.parameters, backend.critic.parameters
        owned = [*groups[0], *groups[1]]
        gradients = dict(zip(owned, th.autograd.grad(loss, owned, materialize_grads=True), strict=True))
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        settings = self._scheduled("kfac_clip"), self.kfac_damping, self.momentum
        return [kfac.natural_step({each: gradients[each] for each in group}, *settings) for group in groups]
