"""PPO as Stable-Baselines3 has it."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import stable_baselines3 as sb3
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_extra.common import buffers
from sb3_extra.common.arguments import POSITIVE, Rule, real
from sb3_extra.data.batch import Batch
from sb3_extra.networks.backend import Backend
from sb3_extra.ppo_penalty._objective import Objective, Terms, approximate_kl
from sb3_extra.ppo_penalty._proximal import ProximalAlgorithm

_THEIR_POLICIES = {**sb3.PPO.policy_aliases, **RecurrentPPO.policy_aliases}


class PPO(ProximalAlgorithm, sb3.PPO):  # type: ignore[misc]
    """
    Proximal Policy Optimization with a clipped objective (Schulman et al. 2017, arXiv 1707.06347, section 3).

    It is a subclass of SB3's PPO, with its arguments and their meanings, and each opens the other's files.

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
    :param use_masking: Whether to choose only among the actions that the env's ``action_masks()`` allows.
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
    _measures_kl = False
    _sb3_attributes = ("clip_range", "n_epochs")
    _policy_substitutes: ClassVar[dict[type, str]] = {each: alias for alias, each in _THEIR_POLICIES.items()}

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
        use_masking: bool = False,
        sequence_length: int | None = None,
        fast_path: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            fast_path,
            use_masking,
            sequence_length,
            learning_rate=learning_rate,
            # SB3's constructor computes with these three, and its assertions do not name a value.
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

    def _saved_policy_class(self) -> Any:
        # SB3 opens no alias, and none of this package's classes.
        return _THEIR_POLICIES.get(super()._saved_policy_class(), self.policy_class)

    def _epoch(self, backend: Backend, batch: Batch, index: int) -> Iterable[Batch]:
        if buffers.samples_itself(self.rollout_buffer):
            return buffers.samples(self.rollout_buffer, self.batch_size, backend.family.action_dtype)
        return super()._epoch(backend, batch, index)

    def train(self) -> None:
        """Update the policy on the rollout buffer."""
        objective, history = self._objective(beta=0.0), []
        with self._updating() as backend:
            batch = self._rollout_batch(backend, with_old=False)
            for epoch, run, terms in self._descent(backend, batch, objective):
                history.append((epoch, run.entropy, terms))
                if self.target_kl is not None and (kl := approximate_kl(terms.ratio).mean()) > 1.5 * self.target_kl:
                    if self.verbose >= 1:
                        print(f"Early stopping at step {epoch}: the estimated KL has reached {kl:.2f}")
                    break
            self._record(batch, **_statistics(history, objective))


def _statistics(history: list[tuple[int, np.ndarray, Terms]], objective: Objective) -> dict[str, float]:
    """Return what SB3 logs of an update's minibatches. Reducing them all at once is much faster than one by one."""
    epochs, entropies, terms = zip(*history, strict=True)
    ratios, surrogates, value_losses = zip(*terms, strict=True)
    sizes, ratio = np.array(list(map(len, ratios))), np.concatenate(ratios)

    def means(rows: np.ndarray) -> np.ndarray:
        return np.add.reduceat(rows, sizes.cumsum() - sizes) / sizes

    policy_losses, entropy_losses = -means(np.concatenate(surrogates)), -means(np.concatenate(entropies))
    ranges = {"clip_range": objective.clip_range, "clip_range_vf": objective.clip_range_vf}
    return {
        "policy_gradient_loss": policy_losses.mean(),
        "entropy_loss": entropy_losses.mean(),
        "value_loss": float(np.mean(value_losses)),
        "clip_fraction": means(np.abs(ratio - 1) > objective.clip_range).mean(),
        "approx_kl": means(approximate_kl(ratio))[np.equal(epochs, epochs[-1])].mean(),
        "loss": policy_losses[-1] + objective.ent_coef * entropy_losses[-1] + objective.vf_coef * value_losses[-1],
        **{name: value for name, value in ranges.items() if value is not None},
    }
