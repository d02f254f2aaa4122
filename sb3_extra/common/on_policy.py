"""Collecting rollouts, for all gradient methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common import buffers
from sb3_extra.common.actor_critic import ActorCriticAlgorithm
from sb3_extra.common.algorithm import torch_thread_limit
from sb3_extra.common.arguments import integer
from sb3_extra.common.locals import Locals
from sb3_extra.data.batch import Batch, in_sequences
from sb3_extra.data.inputs import Inputs, map_arrays
from sb3_extra.data.rollout import Decision, Ends, Rollout
from sb3_extra.networks.backend import Backend
from sb3_extra.networks.customisation import overridden
from sb3_extra.networks.distributions import Family
from sb3_extra.networks.memory import state_shape
from sb3_extra.networks.tensors import to_tensors
from sb3_extra.vec_env._copies import quick_copies
from sb3_extra.vec_env._stepper import StepFunction, Stepper

SelfOnPolicy = TypeVar("SelfOnPolicy", bound="ExtraOnPolicyAlgorithm")


class ExtraOnPolicyAlgorithm(ActorCriticAlgorithm):
    """Alternates between collection and ``train``, which a subclass writes."""

    #: Whether ``train`` needs the KL in closed form.
    _measures_kl: ClassVar[bool] = True

    #: The family and the actor's outputs of the last collection, until an update has used them.
    _behaviour: tuple[Family, np.ndarray] | None = None

    #: The masks and states of the rollout buffer's rows, for which it has no place.
    _context: Inputs | None = None
    #: The states that the rollout buffer's returns bootstrap from.
    _ends: Ends | None = None
    #: A recurrent policy's memory, to go with ``_last_obs``.
    _last_state: np.ndarray | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_behaviour", "_context", "_ends"]

    @contextmanager
    def _reset_after_failure(self) -> Iterator[None]:
        """An exception may leave some envs a step ahead of ``_last_obs``, so the next ``learn`` must reset them."""
        try:
            yield
        except BaseException:
            self._last_obs = None
            raise

    def _stepper(self, env: VecEnv, step: StepFunction | None = None) -> Stepper:
        if self.policy.squash_output and (method := overridden(self.policy, ["unscale_action"])):
            raise ValueError(f"{method} cannot be honoured: actions are scaled to their space. Use an ActionWrapper")
        stepper = Stepper(env, self.policy.squash_output, step, self.use_masking)
        stepper.timestep = self.num_timesteps
        if (shape := state_shape(self._current_backend().policy)) is not None:
            fresh = np.zeros((env.num_envs, *shape), dtype=np.float32)
            is_kept = self._last_state is not None and self._last_state.shape == fresh.shape
            stepper.state = self._last_state if is_kept else fresh
            stepper.starts = np.array(self._last_episode_starts, dtype=bool)
        return stepper

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        # Made before the reset, which updates the statistics too.
        stepper = None if self.env is None else self._stepper(self.env)
        with self._reset_after_failure():
            result = super()._setup_learn(*args, **kwargs)
            assert stepper is not None
            stepper.check_reset(self._last_obs, self.num_timesteps)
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
        self._behaviour = self._context = self._ends = None
        with self._reset_after_failure():
            callback.on_rollout_start()
            self._choose_backend()
            with quick_copies(env):
                rollout = self._collect(env, callback, rollout_buffer)
            if rollout is None or not self._finish_rollout(rollout, rollout_buffer, callback):
                return False
            callback.on_rollout_end()
        return True

    def _collect(
        self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer, stepper: Stepper | None = None
    ) -> Rollout | None:
        """
        Act in ``env``. A stock policy's values and log-probabilities are left for later, when one batch gives them all.

        :param stepper: For a subclass that has something to do around each step.
        """
        assert self._last_episode_starts is not None
        backend, stepper = self._current_backend(), stepper or self._stepper(env)
        if (stepper.masks or stepper.state is not None) and (method := buffers.samples_itself(buffer)):
            raise ValueError(f"{method} cannot be honoured with masks or memory, which its samples would lack")
        self._set_training_mode(False)
        rollout = Rollout(buffer.observations, buffer.rewards, self._last_episode_starts)
        noise = backend.family.noise(self._rng, buffer.buffer_size, env.num_envs)
        callback.update_locals({"env": env, "rollout_buffer": buffer, "n_rollout_steps": len(noise)})
        shown = self._step_locals(callback)
        sde_period = self.sde_sample_freq if self.sde_sample_freq > 0 else len(noise)

        for index, draw in enumerate(noise):
            if (latest := self._current_backend()) is not backend:
                if latest.family != backend.family or state_shape(latest.policy) != state_shape(backend.policy):
                    raise ValueError("the policy's kind was changed within a rollout; do that in on_rollout_start")
                backend = latest
                self._set_training_mode(False)
            if self.use_sde and index % sde_period == 0:
                backend.explore(self._rng, env.num_envs)
            inputs = stepper.inputs(self._last_obs)
            decision = backend.act(inputs, draw, self.use_sde)
            rollout.add_decision(inputs, decision)
            step = stepper.step(decision.actions, self.num_timesteps + env.num_envs, decision.state)
            self.num_timesteps += env.num_envs

            shown.show(callback, (inputs, decision), step.as_locals(index))
            go_on = callback.on_step()
            self._update_info_buffer(step.infos, step.dones)
            self._last_obs, self._last_episode_starts, self._last_state = step.new_obs, step.dones, decision.state
            if not go_on:
                return None
            rollout.rewards[index], rollout.dones[index], buffer.pos = step.rewards, step.dones, index + 1
            if stepper.ended and (truncations := stepper.cut_short(inputs, step)):
                rollout.add_truncations(index, *truncations)

        rollout.finish(stepper.inputs(self._last_obs))
        if not all(np.isfinite(each).all() for each in rollout.decisions if each is not None):
            raise ValueError(f"the policy's outputs are not finite at timestep {self.num_timesteps}; check its weights")
        return rollout

    def _step_locals(self, callback: BaseCallback) -> Locals:
        """Return the callback's locals, which give SB3's tensors for a moment of (inputs, decision)."""

        def values(inputs: Inputs, decision: Decision) -> th.Tensor:
            known = decision.values
            return to_tensors(self._state_values(inputs) if known is None else known, self.device)[:, None]

        shown = callback.locals if isinstance(callback.locals, Locals) else Locals()
        shown.computed = {
            "obs_tensor": lambda inputs, _: to_tensors(inputs.observations, self.device),
            "log_probs": lambda _, decision: to_tensors(self._current_backend().log_probs(decision), self.device),
            "values": values,
        }
        if self.use_masking:
            shown.computed["action_masks"] = lambda inputs, _: inputs.masks
        return shown

    def _finish_rollout(self, rollout: Rollout, buffer: RolloutBuffer, callback: BaseCallback) -> bool:
        """Fill ``buffer`` and compute its advantages. Return False to stop training."""
        backend, values = self._current_backend(), rollout.decisions.values
        if values is None:
            self._behaviour, values = (backend.family, rollout.decisions.outputs), self._state_values(rollout.inputs)
        self._context, rewards = rollout.inputs, rollout.rewards.copy()
        final_values = self._state_values(rollout.finals) if rollout.finals.size else np.empty(0)
        rewards[rollout.truncated] += self.gamma * final_values
        buffers.fill(buffer, rollout, rewards, values, backend.log_probs(rollout.decisions))
        last_values = self._state_values(rollout.last)
        self._ends = Ends(rollout.truncated, rollout.finals, final_values, rollout.last, last_values, rollout.dones[-1])
        buffers.compute_advantages(buffer, last_values, rollout.dones[-1])
        # As in SB3, ``values`` are now those that the rollout ends in.
        shown, last = self._step_locals(callback), slice(-buffer.n_envs, None)
        decision = map_arrays(lambda array: array[last], rollout.decisions)._replace(values=last_values)
        inputs = rollout.inputs.take(last)._replace(actions=None)
        shown.show(callback, (inputs, decision), {"n_steps": buffer.buffer_size, "actions": decision.actions})
        return True

    def _state_values(self, inputs: Inputs) -> np.ndarray:
        """V for a batch of any size."""
        return self._current_backend().values(inputs)

    def _rollout_batch(self, backend: Backend, with_old: bool = True) -> Batch:
        """Return the rollout buffer's contents, ``with_old`` the distributions that chose the actions."""
        batch = buffers.contents(self.rollout_buffer, backend.family.action_dtype)
        is_recurrent = state_shape(backend.policy) is not None
        if self.use_masking or is_recurrent:
            if (context := self._context) is None:
                raise RuntimeError("train() needs the masks and states that this model's collect_rollouts() keeps")
            batch.inputs = batch.inputs._replace(masks=context.masks, state=context.state, starts=context.starts)
        behaviour, self._behaviour = self._behaviour, None
        if (
            with_old
            and behaviour
            and behaviour[0] == backend.family
            and not buffers.samples_itself(self.rollout_buffer)
        ):
            batch.old = backend.family(behaviour[1])
        if is_recurrent:
            batch = in_sequences(batch, self.rollout_buffer.n_envs, self.sequence_length)
        backend.prepare(batch.inputs, self._measures_kl)
        if with_old and batch.old is None:
            batch.old = backend.family(backend.actor(batch.inputs))
        return batch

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
        tb_log_name, iteration = tb_log_name or self.algorithm_name, 0
        with torch_thread_limit():
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            callback.on_training_start(Locals(locals()), globals())
            assert self.env is not None
            while self.num_timesteps < total_timesteps and self.collect_rollouts(
                self.env, callback, self.rollout_buffer, n_rollout_steps=self.n_steps
            ):
                iteration += 1
                self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
                if log_interval is not None and iteration % log_interval == 0:
                    self.dump_logs(iteration)
                self.train()
            callback.on_training_end()
        return self
