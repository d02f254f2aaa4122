"""
PPO's update: ``PPO.train``, and the loop over epochs and minibatches that PPO-Penalty shares.

The loss is in ``_objective.py``. ``networks/backend.py`` runs the policy and steps its weights, in NumPy or in torch.
``common/on_policy.py`` has ``learn``, and collects the rollout.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import stable_baselines3 as sb3
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_extra.common import buffers
from sb3_extra.common.arguments import FLAG, POSITIVE, Rule, integer, real
from sb3_extra.common.extra_loss import ExtraLoss, extra_term, has_extra_loss
from sb3_extra.common.on_policy import ExtraOnPolicyAlgorithm
from sb3_extra.data.batch import Batch, minibatches
from sb3_extra.networks.backend import Backend, PolicyOutput
from sb3_extra.ppo._objective import LossTerms, Objective, approximate_kl, sb3_statistics
from sb3_extra.saving.model_file import ModelFile

_SB3_POLICIES = {**sb3.PPO.policy_aliases, **RecurrentPPO.policy_aliases}


class ProximalAlgorithm(ExtraLoss, ExtraOnPolicyAlgorithm):
    """Minimises an ``Objective`` by epochs of minibatches. A subclass's ``train`` chooses it, and logs."""

    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraOnPolicyAlgorithm.argument_rules,
        "batch_size": integer(1),
        "n_epochs": integer(1),
        "normalize_advantage": FLAG,
    }

    batch_size: int
    n_epochs: int
    normalize_advantage: bool

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.normalize_advantage:
            integer(2).check("with normalize_advantage=True, batch_size", self.batch_size)

    def _objective(self, *, beta: float, reports_entropy: bool) -> Objective:
        return Objective(
            beta=beta,
            ent_coef=self.ent_coef,
            vf_coef=self.vf_coef,
            clip_range=self._scheduled("clip_range"),
            clip_range_vf=self._scheduled("clip_range_vf"),
            normalize_advantage=self.normalize_advantage,
            reports_entropy=reports_entropy,
        )

    def _minimize(
        self, objective: Objective, backend: Backend, batch: Batch, kl_limit: float | None
    ) -> list[list[LossTerms]]:
        """
        Take a gradient step on each minibatch of each epoch, and return their terms of the loss, by epoch.

        :param kl_limit: Stop at the first minibatch whose KL from the policy that acted exceeds this.
        """
        history: list[list[LossTerms]] = []
        n_taken, n_skipped, must_stop, uses_extra_loss = 0, 0, False, has_extra_loss(self)
        self._set_training_mode(True)
        for epoch in range(self.n_epochs):
            self._n_updates += 1
            history.append([])
            for minibatch in self._minibatches(backend, batch, epoch):
                output = backend.evaluate(minibatch)
                terms, gradients = objective(output, output.value, minibatch)
                history[-1].append(terms)
                must_stop = kl_limit is not None and self._minibatch_kl(output, terms) > kl_limit
                if must_stop:
                    break
                extra_loss = self._extra_term(minibatch) if uses_extra_loss else None
                if output.step(gradients, self.max_grad_norm, extra_loss):
                    n_taken += 1
                else:
                    n_skipped += 1
            if must_stop:
                if self.verbose >= 1:
                    print(f"Early stopping at step {epoch}: the KL has exceeded {kl_limit:.3g}")
                break
        self.logger.record("train/skipped_steps", float(n_skipped))
        self._count_update(has_failed=n_skipped > 0 and n_taken == 0)
        return history

    def _minibatches(self, backend: Backend, batch: Batch, epoch: int) -> Iterable[Batch]:
        return minibatches(batch, self.batch_size, self._rng)

    @abstractmethod
    def _minibatch_kl(self, output: PolicyOutput, terms: LossTerms) -> float:
        """Return the KL that an early stop goes by."""

    def _extra_term(self, batch: Batch) -> th.Tensor | None:
        known = {"old_values": batch.values, "old_log_prob": batch.log_probs}
        return extra_term(self, batch.inputs, advantages=batch.advantages, returns=batch.returns, **known)


class _AnyActionSpace(OnPolicyAlgorithm):
    """Stands behind SB3's PPO, and drops that class's list of action spaces, which lacks Tuple and Dict."""

    def __init__(self, *args: Any, supported_action_spaces: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)


class PPO(ProximalAlgorithm, sb3.PPO, _AnyActionSpace):  # type: ignore[misc]
    """
    Proximal Policy Optimization with a clipped objective (Schulman et al. 2017, arXiv 1707.06347, section 3).

    It is a subclass of SB3's PPO, with its arguments and their meanings, and it opens SB3's files. SB3 opens its files
    too, unless the policy needs statistics, masks, offsets or parts that SB3 does not have.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", "MlpLstmPolicy" and its kin, or a policy class.
    :param env: The env to learn from, or its id.
    :param learning_rate: The optimiser's learning rate, or a schedule.
    :param n_steps: Steps per env in each rollout.
    :param batch_size: Transitions per minibatch.
    :param n_epochs: Passes over each rollout.
    :param gamma: The discount factor.
    :param gae_lambda: The bias-variance trade-off of generalised advantage estimation.
    :param clip_range: How far the probability ratio may move from 1 and still gain. A number or a schedule.
    :param clip_range_vf: Clip the change of the values. A number, a schedule or None.
    :param normalize_advantage: Whether to standardise the advantages in each minibatch.
    :param ent_coef: The weight of the entropy bonus.
    :param vf_coef: The weight of the value loss.
    :param max_grad_norm: The gradient is clipped to this norm.
    :param use_sde: Whether to explore with gSDE.
    :param sde_sample_freq: Steps between draws of gSDE's noise; -1 draws once per rollout.
    :param rollout_buffer_class: A subclass of SB3's rollout buffer to use.
    :param rollout_buffer_kwargs: Arguments for it.
    :param target_kl: End an update once a minibatch's estimated KL exceeds 1.5 times this. None never does.
    :param stats_window_size: Episodes over which the logged return is averaged.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for the policy.
    :param verbose: 0 for silence, 1 for logs and the choice of path.
    :param seed: The seed of the weights, the sampling and the env.
    :param device: The device to run on.
    :param norm_obs: Whether the policy normalises observations by running statistics, which are saved with it.
        None means yes, unless the env has a ``VecNormalize``.
    :param norm_reward: Whether to divide rewards by the running deviation of the return. None likewise.
    :param norm_action: Whether the policy draws Box actions for a range of -1 to 1, and scales them to their bounds.
    :param bound_coef: The weight of a penalty on actions far outside a Box's bounds, which the env would clip.
    :param use_masking: Whether to choose only legal actions. None means yes if the env has ``action_masks()``, or the
        observation an "action_mask". True also reads ``info["action_mask"]``.
    :param sequence_length: The most steps that a recurrent policy's gradients cross; by default ``n_steps``.
    :param fast_path: Whether to run plain MLP policies in NumPy. False forces torch.
    """

    algorithm_name = "PPO"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ProximalAlgorithm.argument_rules,
        "clip_range": real(0, ends="[]").or_schedule(),
        "clip_range_vf": POSITIVE.or_schedule().or_none(),
        "target_kl": real(0, ends="[]").or_none(),
    }
    _policy_substitutes: ClassVar[dict[type, str]] = {
        **ProximalAlgorithm._policy_substitutes,
        **{each: alias for alias, each in _SB3_POLICIES.items()},
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        norm_obs: bool | None = False,
        norm_reward: bool | None = False,
        norm_action: bool = False,
        bound_coef: float = 0.0,
        use_masking: bool | None = None,
        sequence_length: int | None = None,
        fast_path: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            norm_obs=norm_obs,
            norm_reward=norm_reward,
            norm_action=norm_action,
            bound_coef=bound_coef,
            use_masking=use_masking,
            sequence_length=sequence_length,
            fast_path=fast_path,
            learning_rate=learning_rate,
            # SB3's constructor asserts things of these three without naming a value. So two are checked here first,
            # and the real ``normalize_advantage`` is set below.
            n_steps=self.argument_rules["n_steps"].check("n_steps", n_steps),
            batch_size=self.argument_rules["batch_size"].check("batch_size", batch_size),
            normalize_advantage=False,
            n_epochs=n_epochs,
            gamma=gamma,
            gae_lambda=gae_lambda,
            clip_range=clip_range,
            clip_range_vf=clip_range_vf,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            target_kl=target_kl,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
        )
        self.normalize_advantage = normalize_advantage
        self._finish_init(_init_setup_model)

    def _setup_model(self) -> None:
        super()._setup_model()
        # SB3's PPO holds these two as functions.
        self.clip_range = FloatSchedule(self.clip_range)
        self.clip_range_vf = None if self.clip_range_vf is None else FloatSchedule(self.clip_range_vf)

    def train(self) -> None:
        """Update the policy on the rollout buffer."""
        objective = self._objective(beta=0.0, reports_entropy=True)  # β weighs PPO-Penalty's KL term
        kl_limit = None if self.target_kl is None else 1.5 * self.target_kl
        with self._updating() as backend:
            batch = self._rollout_batch(backend, for_kl=False)  # the KL is only estimated here, from the ratios
            history = self._minimize(objective, backend, batch, kl_limit)
            self._record(batch, **sb3_statistics(history, objective))

    def _minibatch_kl(self, output: PolicyOutput, terms: LossTerms) -> float:
        return approximate_kl(terms.ratio).mean()

    # As in SB3, a subclass of the rollout buffer may draw each epoch's minibatches itself.

    def _minibatches(self, backend: Backend, batch: Batch, epoch: int) -> Iterable[Batch]:
        if buffers.samples_itself(self.rollout_buffer):
            return buffers.samples(self.rollout_buffer, self.batch_size, backend.family.action_dtype)
        return super()._minibatches(backend, batch, epoch)

    def _read_buffer(self, action_dtype: type) -> Batch:
        return buffers.contents(self.rollout_buffer, action_dtype)

    # Files that SB3 and this class share

    def _saved_policy_class(self) -> Any:
        # SB3 opens no alias, and none of this package's classes.
        return _SB3_POLICIES.get(super()._saved_policy_class(), self.policy_class)

    @classmethod
    def _check_file(cls, file: ModelFile) -> None:
        is_sb3s_ppo = file.algorithm is None and {"clip_range", "n_epochs"} <= file.attributes.keys()
        if not is_sb3s_ppo:
            super()._check_file(file)
