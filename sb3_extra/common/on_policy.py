"""The base of the gradient methods. It collects rollouts; a subclass writes ``train``."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import explained_variance, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common import buffers
from sb3_extra.common.algorithm import ExtraAlgorithm, torch_thread_limit
from sb3_extra.common.arguments import FLAG, FRACTION, MAPPING, NON_NEGATIVE, Rule, integer, real
from sb3_extra.common.extra_loss import has_extra_loss
from sb3_extra.common.locals import Locals, step_locals
from sb3_extra.common.policies import POLICY_ALIASES, ExtraPolicy
from sb3_extra.data.actions import NO_BOUND, ActionLayout, choice_sizes, has_norm_action, has_tanh, policy_layout
from sb3_extra.data.batch import Batch, in_sequences
from sb3_extra.data.bounds import bound_penalty
from sb3_extra.data.inputs import Inputs, map_arrays
from sb3_extra.data.normalization import RewardScaler
from sb3_extra.data.rollout import Decision, Rollout
from sb3_extra.networks.autograd import TorchBackend
from sb3_extra.networks.backend import Backend
from sb3_extra.networks.custom import CustomBackend
from sb3_extra.networks.customisation import customisation, overridden
from sb3_extra.networks.fast.backend import FastBackend
from sb3_extra.networks.fast.obstacles import input_obstacle, optimizer_obstacle
from sb3_extra.networks.fast.predictor import Chooser
from sb3_extra.networks.masking import refusing_unmasked_logits, requiring_masks
from sb3_extra.networks.memory import state_shape
from sb3_extra.networks.normalizer import normalizer_of
from sb3_extra.networks.stock import StockBackend
from sb3_extra.networks.tensors import seeded
from sb3_extra.saving.model_file import ModelFile
from sb3_extra.vec_env._copies import quick_copies
from sb3_extra.vec_env._stepper import StepFunction, Stepper

SelfOnPolicy = TypeVar("SelfOnPolicy", bound="ExtraOnPolicyAlgorithm")

#: After this many updates in a row that could take no step, the run is given up.
_MOST_FAILED_UPDATES = 10


class ExtraOnPolicyAlgorithm(ExtraAlgorithm, OnPolicyAlgorithm):
    """
    Alternates between ``collect_rollouts`` and ``train``.

    A subclass's ``train`` opens ``_updating``, reads ``_rollout_batch``, steps the backend, and ends with
    ``_count_update`` and ``_record``. The arguments are the public classes' own, and then ``OnPolicyAlgorithm``'s.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICY_ALIASES
    _policy_substitutes: ClassVar[dict[type, str]] = {
        each: name for theirs in (RecurrentPPO, MaskablePPO) for name, each in theirs.policy_aliases.items()
    }
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraAlgorithm.argument_rules,
        "n_steps": integer(1),
        "gamma": FRACTION,
        "gae_lambda": FRACTION,
        "ent_coef": real(-math.inf, ends="()"),
        "vf_coef": NON_NEGATIVE,
        "max_grad_norm": real(0, ends="(]"),
        "bound_coef": NON_NEGATIVE,
        "use_sde": FLAG,
        "sde_sample_freq": integer(-1),
        "rollout_buffer_kwargs": MAPPING,
        "sequence_length": integer(1).or_none(),
        "norm_reward": FLAG.or_none(),
        "norm_action": FLAG,
    }
    # The plain stream of a seed is env 0's too, and would correlate the actions' noise with that env's.
    _stream_key = (1,)

    #: The record of the rollout that the rollout buffer holds. None if other code has filled that buffer.
    _rollout: Rollout | None = None
    #: A recurrent policy's memory, to go with ``_last_obs``.
    _last_state: np.ndarray | None = None
    #: The masks that came in the infos, to go with ``_last_obs``.
    _last_info_masks: list[Any] | None = None
    _backend: Backend | None = None
    _buffer_writer: buffers.BufferWriter | None = None
    _n_failed_updates = 0

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        *,
        norm_obs: bool | None,
        norm_reward: bool | None,
        norm_action: bool,
        use_masking: bool | None,
        fast_path: bool,
        use_sde: bool,
        sequence_length: int | None = None,
        bound_coef: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # ``use_sde`` is held back from SB3's own check, which does not name the argument.
        checked = self._checked_env(env, kwargs["verbose"])
        super().__init__(policy, checked, use_sde=False, _init_setup_model=False, **kwargs)
        self.use_sde = use_sde
        self.norm_obs = norm_obs
        self.norm_reward = norm_reward
        self.norm_action = norm_action
        self.use_masking = use_masking
        self.fast_path = fast_path
        self.sequence_length = sequence_length
        self.bound_coef = bound_coef
        self._reward_scaler = RewardScaler()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.use_sde and hasattr(self, "action_space") and choice_sizes(self.action_space):
            raise ValueError(f"use_sde=True is not allowed with {self.action_space}: gSDE needs Box actions")
        if getattr(self, "normalize_advantage", False) and self.env is not None and self.n_steps * self.n_envs < 2:
            raise ValueError(
                f"n_steps={self.n_steps} is not allowed with one env and normalize_advantage=True: "
                "n_steps * n_envs must be >= 2"
            )

    def _setup_model(self) -> None:
        self._check_arguments()
        self._reward_scaler = RewardScaler(**vars(self).pop("_reward_statistics", {}))
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = self._new_policy().to(self.device)
        self._adopt_new_policy()
        self._make_rollout_buffer()
        self._maybe_recommend_cpu()
        self._choose_backend()

    def _new_policy(self) -> Any:
        both_spaces = self.observation_space, self.action_space
        return self.policy_class(*both_spaces, self.lr_schedule, use_sde=self.use_sde, **self._policy_arguments())

    def _policy_arguments(self) -> dict[str, Any]:
        """Return ``policy_kwargs``, with ``norm_action`` where there is a range to scale to."""
        layout = ActionLayout(self.action_space)
        if not self.norm_action or layout.is_normalized:
            return self.policy_kwargs
        if layout.is_unbounded:
            raise ValueError(
                f"norm_action=True is not allowed with {self.action_space}: a bound of {NO_BOUND:g} or more gives "
                "no range to scale to. Give the Box the range that actions should have, or pass norm_action=False"
            )
        if not issubclass(self.policy_class, ExtraPolicy):
            raise ValueError(
                f"norm_action=True is not allowed with policy={self.policy_class.__name__}, which cannot scale "
                "its actions. Derive it from a class in sb3_extra.common.policies, or pass norm_action=False"
            )
        return {**self.policy_kwargs, "norm_action": True}

    def _make_rollout_buffer(self) -> None:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        self.rollout_buffer_class = self.rollout_buffer_class or (DictRolloutBuffer if is_dict else RolloutBuffer)
        buffer_class, options = self.rollout_buffer_class, self.rollout_buffer_kwargs
        if self.use_masking and buffer_class in buffers.WITH_MASKS:
            buffer_class = buffers.WITH_MASKS[buffer_class]
            options = {**options, "n_mask_entries": sum(choice_sizes(self.action_space))}
        self.rollout_buffer = buffer_class(
            self.n_steps,
            self.observation_space,
            self.policy.action_space,
            device=self.device,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
            n_envs=self.n_envs,
            **options,
        )

    def _maybe_recommend_cpu(self, mlp_class_name: str = "ActorCriticPolicy") -> None:
        # SB3 recognises an MLP policy by its class's name.
        if input_obstacle(self.policy) is None and state_shape(self.policy) is None:
            mlp_class_name = self.policy_class.__name__
        super()._maybe_recommend_cpu(mlp_class_name)

    def _caches(self) -> list[str]:
        return [*super()._caches(), "_backend", "_buffer_writer"]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rollout", "_reward_scaler", "_n_failed_updates"]

    def _attributes_to_save(self) -> dict[str, Any]:
        return {**super()._attributes_to_save(), "_reward_statistics": asdict(self._reward_scaler)}

    def _set_parameters_from(self, file: ModelFile, exact_match: bool, device: th.device | str) -> None:
        super()._set_parameters_from(file, exact_match, device)
        if (saved := RewardScaler(**file.attributes.get("_reward_statistics", {}))).count:  # the critic's unit
            saved.allow_for(self._reward_scaler.largest_reward)
            self._reward_scaler = saved

    # Learning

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
            while self.num_timesteps < total_timesteps:
                self._rollout = None
                if not self.collect_rollouts(self.env, callback, self.rollout_buffer, n_rollout_steps=self.n_steps):
                    break
                if self._rollout is None:
                    self._check_users_rollout()
                iteration += 1
                self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
                if log_interval is not None and iteration % log_interval == 0:
                    self.dump_logs(iteration)
                with requiring_masks(True), self._refusing_unmasked_policy():  # in a user's own ``train``
                    self.train()
            callback.on_training_end()
        if 0 < iteration <= self._n_failed_updates:
            raise self._no_step_error()
        return self

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._n_failed_updates = 0
        self._choose_backend()
        # Made before the reset, which may already spoil a ``VecNormalize``.
        stepper, observations_before = None if self.env is None else self._stepper(self.env), self._last_obs
        with self._reset_after_failure():
            result = super()._setup_learn(*args, **kwargs)
            assert stepper is not None
            stepper.check_reset(self._last_obs, self.num_timesteps)
        if self._last_obs is not observations_before:
            self._last_info_masks = None
        if buffers.needs_replacing(self.rollout_buffer, bool(self.use_masking)):
            self._make_rollout_buffer()
        return result

    def _refusing_unmasked_policy(self) -> AbstractContextManager[Any]:
        """Our own policies refuse a ``train`` that leaves the masks out. SB3's cannot tell that they are missing."""
        policy = self._plain_policy
        if self.use_masking and not isinstance(policy, ExtraPolicy) and overridden(self, ["train"], ("sb3_extra.",)):
            return refusing_unmasked_logits(policy)
        return nullcontext()

    def _check_users_rollout(self) -> None:
        """Refuse what cannot work after a subclass's own ``collect_rollouts`` has filled the rollout buffer."""
        for name in ("norm_obs", "norm_reward"):
            if getattr(self, name):
                raise ValueError(
                    f"{name}=True cannot be honoured: {type(self).__name__}.collect_rollouts does not call the one "
                    "that it overrides, which keeps the statistics. Call that one, or use VecNormalize"
                )
        if has_norm_action(self._plain_policy):
            raise ValueError(
                f"norm_action=True cannot be honoured: {type(self).__name__}.collect_rollouts does not call the one "
                "that it overrides, which scales the actions. Call that one, or use Gymnasium's RescaleAction"
            )
        if self._penalized_layout() is not None:
            raise ValueError(
                f"bound_coef={self.bound_coef} cannot be honoured: {type(self).__name__}.collect_rollouts does not "
                "call the one that it overrides, which applies the penalty. Call that one, or pass bound_coef=0"
            )

    # Collecting a rollout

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
        with self._reset_after_failure():
            if not self._play(env, callback, rollout_buffer):
                return False
            normalizer, rollout = normalizer_of(self._plain_policy), self._rollout
            assert rollout is not None
            if normalizer is None or not rollout.gave_first_statistics:
                return True
            # They come before the update, or their scale would magnify a step that was sized for unscaled inputs.
            if self.use_sde:  # Its spread follows the features, so the scaled policy would not draw these actions.
                return self._play(env, callback, rollout_buffer)
            normalizer.use_statistics()
            rollout.is_fresh = False
        return True

    def _play(self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer) -> bool:
        """Play one rollout, and add it to the observations' statistics. Return False if a callback stopped it."""
        buffer.reset()
        self._rollout = None
        callback.on_rollout_start()
        # The statistics change here. So a rollout and its update see one function, and the ratio starts at 1.
        self._start_normalizing(self._last_obs)
        if normalizer := self._learning_normalizer():
            normalizer.use_statistics()
        if not (self.fast_path and isinstance(self._backend, FastBackend) and self._backend.acts_as_before()):
            self._choose_backend()
        with quick_copies(env):
            self._rollout = self._collect(env, callback, buffer, self._stepper(env))
        if self._rollout is None:
            return False
        if normalizer := self._learning_normalizer():
            self._rollout.gave_first_statistics = not normalizer.count
            normalizer.observe(self._current_backend().extractor_inputs(self._rollout.inputs))
        callback.on_rollout_end()
        return True

    def _collect(self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer, stepper: Stepper) -> Rollout | None:
        """Return the record of a new rollout, with ``buffer`` filled from it; or None if a callback stopped it."""
        self._check_buffer(buffer)
        assert self._last_episode_starts is not None
        family = self._current_backend().family
        rollout = Rollout(buffer.observations, buffer.buffer_size, self._last_episode_starts, family)
        writer = buffers.BufferWriter(
            buffer, rollout, self._state_values, self._log_probs, self.gamma, self._active_reward_scaler()
        )
        shown = self._step_locals(callback)
        shown.computed["rollout_buffer"] = lambda *_: writer.catch_up()
        callback.update_locals({"env": env, "n_rollout_steps": buffer.buffer_size})
        self._buffer_writer = writer
        try:
            if not self._take_steps(rollout, writer, stepper, callback, shown):
                return None
        finally:
            self._buffer_writer = None

        rollout.finish(stepper.inputs(self._last_obs))
        if not all(np.isfinite(each).all() for each in rollout.decisions if each is not None):
            raise ValueError(f"the policy's outputs are not finite at timestep {self.num_timesteps}; check its weights")
        writer.catch_up()
        rollout.release_steps()
        rollout.last_values = self._state_values(rollout.last)
        buffers.compute_advantages(buffer, rollout.last_values, rollout.dones[-1])
        if (layout := self._penalized_layout()) is not None:  # after the returns, so the critic does not learn it
            penalty = bound_penalty(layout, rollout.decisions.actions, buffer.advantages, self.bound_coef)
            buffer.advantages -= penalty.reshape(buffer.advantages.shape)
        self._show_last_step(rollout, callback, shown)
        return rollout

    def _penalized_layout(self) -> ActionLayout | None:
        """The actions' layout, if ``bound_coef`` applies. Choices and squashed actions cannot leave their bounds."""
        if not self.bound_coef or has_tanh(self.policy):
            return None
        layout = policy_layout(self.policy)
        return layout if layout.n_amounts else None

    def _take_steps(
        self, rollout: Rollout, writer: buffers.BufferWriter, stepper: Stepper, callback: BaseCallback, shown: Locals
    ) -> bool:
        """Act until the rollout is full. Return False if a callback stopped that."""
        n_steps, n_envs = rollout.dones.shape
        backend = self._current_backend()
        self._set_training_mode(False)
        noise = backend.family.noise(self._rng, n_steps, n_envs)
        sde_period = self.sde_sample_freq if self.sde_sample_freq > 0 else n_steps
        # Without a callback, nothing reads the step's locals or changes the policy. SB3 then has an empty stand-in.
        has_callback = type(callback) is not ConvertCallback or callback.callback is not None
        for index, draw in enumerate(noise):
            if has_callback and (latest := self._current_backend()) is not backend:
                if latest.family != backend.family or state_shape(latest.policy) != state_shape(backend.policy):
                    raise ValueError("the policy's kind was changed within a rollout; do that in on_rollout_start")
                backend = latest
                self._set_training_mode(False)
            if self.use_sde and index % sde_period == 0:
                backend.explore(self._rng, n_envs)
            inputs = stepper.inputs(self._last_obs)
            decision = backend.act(inputs, draw, self.use_sde)
            rollout.add_decision(inputs, decision)
            step = stepper.step(decision.actions, self.num_timesteps + n_envs, decision.state)
            self.num_timesteps += n_envs

            go_on = True
            if has_callback:
                shown.show(callback, (inputs, decision), step.as_locals(index))
                go_on = callback.on_step()
            self._update_info_buffer(step.infos, step.dones)
            self._last_obs, self._last_episode_starts, self._last_state = step.new_obs, step.dones, decision.state
            if stepper.masks is not None:
                self._last_info_masks = stepper.masks.info_masks
            if not go_on:
                return False
            rollout.add_ends(step.dones, stepper.cut_short(step) if stepper.ended else None)
            writer.add_rewards(step.rewards)
        return True

    def _show_last_step(self, rollout: Rollout, callback: BaseCallback, shown: Locals) -> None:
        """Set the locals for ``on_rollout_end``. As in SB3, ``values`` are now those that the rollout ends in."""
        rows = slice(-rollout.last.size, None)
        decision = map_arrays(lambda array: array[rows], rollout.decisions)
        decision = decision._replace(values=rollout.last_values, state=self._last_state)
        inputs = rollout.inputs.take(rows)._replace(actions=None)
        shown.show(callback, (inputs, decision), {"n_steps": rollout.n_steps, "actions": decision.actions})

    def _check_buffer(self, buffer: RolloutBuffer) -> None:
        if not (method := buffers.samples_itself(buffer)):
            return
        if state_shape(self._plain_policy):
            raise ValueError(f"{method} cannot be honoured with memory, which its samples would lack")
        if self.use_masking and not buffers.carries_masks(buffer):
            raise ValueError(
                f"{method} cannot be honoured with masks, which its samples would lack. Subclass sb3-contrib's "
                "MaskableRolloutBuffer or MaskableDictRolloutBuffer"
            )

    @property  # type: ignore[override]
    def rollout_buffer(self) -> RolloutBuffer:
        """SB3's rollout buffer. Within a rollout, reading this completes the steps taken so far."""
        if self._buffer_writer is not None:
            self._buffer_writer.catch_up()
        if "rollout_buffer" not in vars(self):
            raise AttributeError("rollout_buffer")
        return vars(self)["rollout_buffer"]

    @rollout_buffer.setter
    def rollout_buffer(self, buffer: RolloutBuffer) -> None:
        vars(self)["rollout_buffer"] = buffer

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
        stepper = Stepper(env, self.policy.squash_output, step, bool(self.use_masking))
        stepper.timestep = self.num_timesteps
        if stepper.masks is not None:
            stepper.masks.info_masks = self._last_info_masks
        if (shape := state_shape(self._plain_policy)) is not None:
            fresh = np.zeros((env.num_envs, *shape), dtype=np.float32)
            is_kept = self._last_state is not None and self._last_state.shape == fresh.shape
            stepper.state = self._last_state if is_kept else fresh
            stepper.starts = np.array(self._last_episode_starts, dtype=bool)
        return stepper

    def _step_locals(self, callback: BaseCallback) -> Locals:
        is_recurrent = state_shape(self._plain_policy) is not None
        return step_locals(
            callback, self.device, self._state_values, self._log_probs, bool(self.use_masking), is_recurrent
        )

    def _state_values(self, inputs: Inputs) -> np.ndarray:
        """V for a batch of any size."""
        return self._current_backend().values(inputs)

    def _log_probs(self, decision: Decision) -> np.ndarray:
        return self._current_backend().log_probs(decision)

    def _active_reward_scaler(self) -> RewardScaler | None:
        is_on = self._vec_normalize_env is None if self.norm_reward is None else self.norm_reward
        return self._reward_scaler if is_on else None

    # The frame of an update

    @contextmanager
    def _updating(self) -> Iterator[Backend]:
        """Set the learning rate, and yield the backend, in evaluation mode, for one call of ``train``."""
        backend = self._choose_backend()
        self._update_learning_rate(self.policy.optimizer)
        self._set_training_mode(False)
        # An overflow shows as a step that is not finite, which is skipped and counted.
        with np.errstate(all="ignore"), th.inference_mode(False), th.enable_grad(), ExitStack() as stack:
            stack.callback(self._set_training_mode, False)
            stack.enter_context(requiring_masks(False))
            if isinstance(backend, TorchBackend):
                # For dropout and the like. Read and not drawn, so that both paths use the model's stream alike.
                stack.enter_context(seeded(self._rng.bit_generator.state["state"]["state"] % 2**63, self.device))
            yield backend
            backend.show_gradients()

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        # ``lr_schedule`` and not ``learning_rate``: that is the one that SB3 users replace in mid-run.
        rule = self.argument_rules["learning_rate"]
        rate = rule.at("learning_rate", self.lr_schedule, self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _read_buffer(self, action_dtype: type) -> Batch:
        """Return the whole rollout buffer, through a subclass's own ``get`` if it has one."""
        if buffers.samples_itself(self.rollout_buffer):
            return next(buffers.samples(self.rollout_buffer, None, action_dtype))
        return buffers.contents(self.rollout_buffer, action_dtype)

    def _rollout_batch(self, backend: Backend, *, with_old: bool = False, for_kl: bool = True) -> Batch:
        """
        Return the rollout as an update reads it.

        :param with_old: Whether to add the distributions that chose the actions, as ``batch.old``.
        :param for_kl: Whether the update measures an exact KL.
        """
        batch, rollout = self._read_buffer(backend.family.action_dtype), self._rollout
        is_recurrent = state_shape(backend.policy) is not None
        if is_recurrent or (self.use_masking and batch.inputs.masks is None):
            if rollout is None:
                raise RuntimeError("train() needs the masks and states that this model's collect_rollouts() keeps")
            stored = rollout.inputs
            batch.inputs = batch.inputs._replace(masks=stored.masks, state=stored.state, starts=stored.starts)
        if rollout is not None:
            has_outputs = (
                rollout.is_fresh and rollout.family == backend.family and rollout.decisions.outputs is not None
            )
            if with_old and has_outputs and not buffers.samples_itself(self.rollout_buffer):
                batch.old = backend.family(rollout.decisions.outputs)
            rollout.is_fresh = False
        if is_recurrent:
            batch = in_sequences(batch, self.rollout_buffer.n_envs, self.sequence_length)
        backend.prepare(batch.inputs, for_kl)
        batch.inputs = backend.with_features(batch.inputs)
        if with_old and batch.old is None:
            batch.old = backend.family(backend.actor(batch.inputs))
        return batch

    def _count_update(self, has_failed: bool) -> None:
        """Note whether numbers that are not finite have kept an update from stepping. A run of those is an error."""
        self._n_failed_updates = self._n_failed_updates + 1 if has_failed else 0
        if self._n_failed_updates >= _MOST_FAILED_UPDATES:
            raise self._no_step_error()

    def _no_step_error(self) -> ValueError:
        largest = np.abs(self.rollout_buffer.rewards).max()
        return ValueError(
            f"the last {self._n_failed_updates} update(s), up to timestep {self.num_timesteps}, could take no step, "
            f"because their gradients were not finite. The largest reward of the last rollout is ±{largest:g}. "
            "Pass norm_reward=True for huge rewards and norm_obs=True for huge observations, or check your own layers "
            "and loss terms"
        )

    def _record(self, batch: Batch | None = None, **statistics: float) -> None:
        """Log an update's statistics under ``train/``, with those that all gradient methods share."""
        if batch is not None:
            with np.errstate(all="ignore"):
                statistics["explained_variance"] = explained_variance(batch.values, batch.returns)
        if hasattr(self.policy, "log_std"):
            statistics["std"] = self.policy.log_std.detach().exp().mean().item()
        for name, value in statistics.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    # The backend

    def _choose_backend(self) -> Backend:
        """Choose the backend for the policy as it is now: a user may have frozen, hooked or replaced parts of it."""
        policy = self._plain_policy
        self._check_policy(policy)
        self._report_path(obstacle := self._fast_path_obstacle())
        if obstacle is not None:
            self._backend = self._torch_backend(policy)
        elif not (isinstance(self._backend, FastBackend) and self._backend.refresh(policy)):
            self._backend = FastBackend(policy)
        self._backend.chosen_for = self.policy
        return self._backend

    def _current_backend(self) -> Backend:
        """The backend in use, unless a callback has just replaced the policy or given it new arrays."""
        backend = self._backend
        if backend is None or backend.chosen_for is not self.policy or not backend.is_bound():
            return self._choose_backend()
        return backend

    def _check_policy(self, policy: ActorCriticPolicy) -> None:
        """Refuse a policy that the algorithm cannot train. By default it trains any."""

    def _own_method(self, policy: ActorCriticPolicy) -> str | None:
        """Name a method that the user has written for the policy, if there is one."""
        return customisation(policy)

    def _torch_backend(self, policy: ActorCriticPolicy) -> TorchBackend:
        return CustomBackend(policy) if self._own_method(policy) else StockBackend(policy)

    def _fast_path_obstacle(self) -> str | None:
        if has_extra_loss(self):
            return "extra_loss is overridden"
        return self._acting_obstacle() or optimizer_obstacle(self._plain_policy)

    def _acting_obstacle(self) -> str | None:
        """Return why NumPy cannot run the policy's layers, or None."""
        if not self.fast_path:
            return "fast_path=False"
        if method := self._own_method(self._plain_policy):
            return f"the policy has its own {method}"
        return FastBackend.obstacle(self._plain_policy)

    def _fast_chooser(self) -> Chooser | None:
        backend = None if self._fast_path_obstacle() else self._choose_backend()
        return backend.choose if isinstance(backend, FastBackend) else None

    def _set_training_mode(self, mode: bool) -> None:
        # The fast path has no layer that cares, and walking the modules costs as much as several env steps.
        if not isinstance(self._backend, FastBackend):
            self.policy.set_training_mode(mode)
