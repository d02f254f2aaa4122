"""The base of the gradient methods: choosing a path, and collecting rollouts on either."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import explained_variance, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common.algorithm import ExtraAlgorithm, torch_thread_limit
from sb3_extra.common.arguments import FLAG, FRACTION, MAPPING, NON_NEGATIVE, Rule, integer, real
from sb3_extra.common.policies import POLICY_ALIASES
from sb3_extra.common.rollout import Batch, Rollout, buffer_rows, merge_leading, time_limit_observations
from sb3_extra.data.observations import map_observations, stack
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.networks.fast.networks import FastNetworks
from sb3_extra.networks.sb3_distributions import StateDependentNoise, family_of
from sb3_extra.networks.seam import Networks
from sb3_extra.networks.torch_networks import TorchNetworks
from sb3_extra.vec_env._finite import InputGuard, NonFiniteInputError

SelfOnPolicy = TypeVar("SelfOnPolicy", bound="ExtraOnPolicyAlgorithm")


class ExtraOnPolicyAlgorithm(ExtraAlgorithm, OnPolicyAlgorithm):
    """
    ``OnPolicyAlgorithm`` on top of the seam. A subclass writes ``train``.

    :param fast_path: Whether to use the fast path where it is exact.
    :param kwargs: ``OnPolicyAlgorithm``'s arguments.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICY_ALIASES
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraAlgorithm.argument_rules,
        "n_steps": integer(1),
        "gamma": FRACTION,
        "gae_lambda": FRACTION,
        "ent_coef": real(-math.inf, ends="()"),
        "vf_coef": NON_NEGATIVE,
        "max_grad_norm": real(0, ends="(]"),
        "use_sde": FLAG,
        "sde_sample_freq": integer(-1),
        "rollout_buffer_kwargs": MAPPING,
    }
    # The plain stream of a seed is env 0's too, and would correlate the actions' noise with that env's.
    _stream_key = (1,)
    _fast_networks_class: ClassVar[type[FastNetworks]] = FastNetworks
    _torch_networks_class: ClassVar[type[TorchNetworks]] = TorchNetworks
    #: Whether ``train`` steps the policy's optimiser through the seam.
    _steps_optimizer: ClassVar[bool] = True

    _networks: Networks | None = None
    #: The actor's outputs during the last collection, until an update has used them.
    _behaviour: np.ndarray | None = None

    def __init__(
        self, policy: str | type[ActorCriticPolicy], env: GymEnv | str | None, fast_path: bool, **kwargs: Any
    ) -> None:
        # Held back from SB3's own check, which does not name the argument.
        use_sde = kwargs.pop("use_sde")
        checked = self._checked_env(env, kwargs["verbose"])
        super().__init__(policy, checked, use_sde=False, _init_setup_model=False, **kwargs)
        self.use_sde = use_sde
        self.fast_path = fast_path

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.use_sde and hasattr(self, "action_space") and not isinstance(self.action_space, spaces.Box):
            raise ValueError(f"use_sde=True is not allowed with {self.action_space}: gSDE needs Box actions")

    def _require_two_transitions(self) -> None:
        """For algorithms that standardise advantages, which a single one cannot be."""
        if self.env is not None and self.n_steps * self.n_envs < 2:
            raise ValueError(
                f"n_steps={self.n_steps} is not allowed with one env and normalize_advantage=True: "
                "n_steps * n_envs must be >= 2"
            )

    def _setup_model(self) -> None:
        self._check_arguments()
        super()._setup_model()
        self._family = family_of(self.policy.action_dist)
        self._adapter = SpaceAdapter(self.observation_space, self.action_space)
        self._current_networks()

    def _maybe_recommend_cpu(self, mlp_class_name: str = "ActorCriticPolicy") -> None:
        # SB3 recognises an MLP policy by its class's name.
        ours = self.policy_aliases["MlpPolicy"]
        super()._maybe_recommend_cpu(ours.__name__ if self.policy_class is ours else mlp_class_name)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_networks", "_behaviour", "_family", "_adapter"]

    def _current_networks(self) -> Networks:
        """Choose the path for the policy as it is now: a user may have frozen, hooked or replaced parts of it."""
        fast = self._fast_networks_class
        obstacle = fast.obstacle(self.policy, self._steps_optimizer) if self.fast_path else "fast_path=False"
        self._report_path(obstacle)
        if obstacle is not None:
            self._networks = self._torch_networks_class(self.policy)
        elif not (isinstance(self._networks, fast) and self._networks.refresh(self.policy)):
            self._networks = fast(self.policy)
        return self._networks

    def _bound_networks(self) -> Networks:
        """The networks in use, unless a callback has just given the policy new arrays."""
        return self._networks if self._networks and self._networks.is_bound() else self._current_networks()

    def _set_training_mode(self, mode: bool) -> None:
        # The fast path has no layer that cares, and walking the modules costs as much as several env steps.
        if not isinstance(self._networks, FastNetworks):
            self.policy.set_training_mode(mode)

    @contextmanager
    def _reset_after_bad_input(self) -> Iterator[None]:
        try:
            yield
        except NonFiniteInputError:
            self._last_obs = None  # so that another ``learn`` starts from a reset
            raise

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        guard = InputGuard(self._vec_normalize_env)  # before the reset, which updates the statistics too
        result = super()._setup_learn(*args, **kwargs)
        with self._reset_after_bad_input():
            guard.check(self.num_timesteps, self._last_obs)
        return result

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """
        Fill ``rollout_buffer`` with ``n_rollout_steps`` steps of each env.

        :return: False if a callback stopped training first.
        """
        if n_rollout_steps != rollout_buffer.buffer_size:
            raise ValueError(
                f"n_steps={n_rollout_steps} is not allowed: the rollout buffer holds {rollout_buffer.buffer_size} "
                "steps. To change n_steps, pass it to load()"
            )
        rollout_buffer.reset()
        self._behaviour = None
        callback.on_rollout_start()
        with self._reset_after_bad_input():
            rollout = self._collect(env, callback, rollout_buffer)
            if rollout is None or not self._finish_rollout(rollout, rollout_buffer, callback):
                return False
        callback.update_locals({"rollout_buffer": rollout_buffer})
        callback.on_rollout_end()
        return True

    def _collect(self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer) -> Rollout | None:
        """Act in ``env``. Values and log-probabilities are left for later, when one batch gives them all."""
        assert self._last_episode_starts is not None
        self._current_networks()
        self._set_training_mode(False)
        adapter, family, squashed = self._adapter, self._family, self.policy.squash_output
        guard = InputGuard(self._vec_normalize_env)
        rollout = Rollout(rollout_buffer, self._last_episode_starts)
        noise = family.noise(self._rng, rollout_buffer.buffer_size, env.num_envs)
        callback.update_locals({"env": env, "rollout_buffer": rollout_buffer, "n_rollout_steps": len(noise)})

        for step in range(rollout_buffer.buffer_size):
            observations = adapter.observations(self._last_obs)
            parameters = self._bound_networks().actor.outputs(observations)
            if self.use_sde:
                if step == 0 or (self.sde_sample_freq > 0 and step % self.sde_sample_freq == 0):
                    exploration = StateDependentNoise(self.policy, self._rng, env.num_envs)
                noise[step] = exploration.standardized()
            actions = family.sample(parameters, noise[step])
            rollout.add_decision(step, observations, parameters, actions)

            self._before_step(step)
            clipped_actions = adapter.actions(actions, squashed)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            any_done = np.count_nonzero(dones)
            guard.check(self.num_timesteps, new_obs, rewards, infos, dones.nonzero()[0].tolist())
            self._after_step(step, dones, infos)

            go_on = self._notify(callback, actions, clipped_actions, new_obs, rewards, dones, infos, n_steps=step)
            self._update_info_buffer(infos, dones)
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            if not go_on:
                return None
            rollout.rewards[step] = rewards
            if any_done:
                rollout.dones[step] = dones
                for index, final in time_limit_observations(dones, infos).items():
                    rollout.truncations[step, index] = adapter.observations(final)

        rollout.last_observations = adapter.observations(self._last_obs)
        if not np.isfinite(rollout.parameters).all():
            raise ValueError(f"the policy's outputs are not finite at timestep {self.num_timesteps}; check its weights")
        return rollout

    @staticmethod
    def _notify(
        callback: BaseCallback,
        actions: np.ndarray,
        clipped_actions: np.ndarray,
        new_obs: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
        n_steps: int | None = None,
    ) -> bool:
        """Tell the callback of a step, under SB3's names for the locals. Return whether to go on."""
        actions = actions.reshape(clipped_actions.shape)
        callback.update_locals(locals())
        return callback.on_step()

    def _before_step(self, step: int) -> None:
        """Called just before the env takes step number ``step`` of a rollout."""

    def _after_step(self, step: int, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Called just after that step has passed the input checks, before the callback."""

    def _finish_rollout(self, rollout: Rollout, buffer: RolloutBuffer, callback: BaseCallback) -> bool:
        """Fill ``buffer`` and compute its advantages. Return False to stop training."""
        shape = rollout.rewards.shape
        values = self._state_values(map_observations(merge_leading, rollout.observations)).reshape(shape)
        rewards = rollout.rewards.copy()
        if rollout.truncations:
            steps, envs = zip(*rollout.truncations, strict=True)
            rewards[steps, envs] += self.gamma * self._state_values(stack(list(rollout.truncations.values())))
        self._behaviour = merge_leading(rollout.parameters)
        log_probs = self._family(self._behaviour).log_prob(merge_leading(rollout.actions)).reshape(shape)
        rollout.write_to(buffer, rewards, values, log_probs)
        last_values = th.as_tensor(self._state_values(rollout.last_observations))
        buffer.compute_returns_and_advantage(last_values=last_values, dones=rollout.dones[-1])
        return True

    def _state_values(self, observations: Any) -> np.ndarray:
        """V for a batch of observations of any size."""
        return self._bound_networks().critic(observations)[:, 0]

    def _start_update(self) -> tuple[Networks, Batch]:
        """Set the learning rate, and return the networks and the rollout buffer's contents."""
        networks = self._current_networks()
        self._update_learning_rate(self.policy.optimizer)
        rows = buffer_rows(self.rollout_buffer, self._family)
        behaviour, self._behaviour = self._behaviour, None
        self._set_training_mode(False)
        networks.prepare(rows.observations, rows.actions)
        if behaviour is None:  # the caller filled the buffer
            behaviour = networks.actor(rows.observations)
        return networks, Batch(*rows, old=self._family(behaviour))

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        # ``lr_schedule`` and not ``learning_rate``: that is the one that SB3 users replace in mid-run.
        rate = self.argument_rules["learning_rate"].at(
            "learning_rate", self.lr_schedule, self._current_progress_remaining
        )
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _record(self, batch: Batch | None = None, **statistics: float) -> None:
        """Log an update's statistics under ``train/``, with those that all gradient methods share."""
        if batch is not None:
            statistics["explained_variance"] = explained_variance(batch.values, batch.returns)
        if hasattr(self.policy, "log_std"):
            statistics["std"] = self.policy.log_std.detach().exp().mean().item()
        for name, value in statistics.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def learn(
        self: SelfOnPolicy,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfOnPolicy:
        """
        Train, in whole rollouts, until at least ``total_timesteps`` steps are taken.

        :param total_timesteps: The number of env steps, over all envs.
        :param callback: Called once per ``n_envs`` steps.
        :param log_interval: Rollouts between logs, or None for no logs.
        :param tb_log_name: The TensorBoard run's name; by default the algorithm's.
        :param reset_num_timesteps: Whether to count steps, and run schedules, from zero again.
        :param progress_bar: Whether to show a progress bar.
        """
        log_interval = integer(1).or_none().check("log_interval", log_interval)
        name = tb_log_name or self.algorithm_name
        with torch_thread_limit():
            OnPolicyAlgorithm.learn(
                self, total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar
            )
        return self
