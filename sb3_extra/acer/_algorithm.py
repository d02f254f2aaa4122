"""
ACER: collecting segments, and ``train``, which updates on the fresh ones and then on replayed ones.

One update is in ``_updates.py``, and the paper's equations are in ``_equations.py``. ``networks/backend.py`` runs the
policy and steps its weights, in NumPy or in torch.
"""

import math
from contextlib import nullcontext
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TensorDict
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.acer import _average, _replay_file, _under_vec_normalize
from sb3_extra.acer._policies import POLICY_ALIASES, MlpPolicy
from sb3_extra.acer._replay import SequenceReplayBuffer
from sb3_extra.acer._transitions import Transitions, segments_of
from sb3_extra.acer._updates import DiscreteUpdate, DuelingUpdate, Update, mean_statistics
from sb3_extra.common.arguments import FLAG, FRACTION, NON_NEGATIVE, POSITIVE, Rule, integer, real
from sb3_extra.common.extra_loss import ExtraLoss, extra_term, has_extra_loss
from sb3_extra.common.on_policy import ExtraOnPolicyAlgorithm
from sb3_extra.data.actions import policy_layout
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.rollout import Rollout
from sb3_extra.networks.autograd import TorchBackend
from sb3_extra.networks.backend import Backend
from sb3_extra.networks.customisation import KNOWN, RESULTS, customisation, overridden
from sb3_extra.networks.distributions import Categorical, row_sums
from sb3_extra.networks.memory import state_shape
from sb3_extra.networks.stock import SteppedBackend, StockBackend
from sb3_extra.saving.files import PathOrFile
from sb3_extra.vec_env._stepper import Stepper

SelfACER = TypeVar("SelfACER", bound="ACER")

#: Segments per replayed batch by default, where there are fewer envs: one env's segment is too correlated a batch.
_FEWEST_DEFAULT_SEGMENTS = 8
_STOCK_MODULES = (*KNOWN, MlpPolicy.__module__)


def _require_q(policy_class: Any) -> None:
    if not (isinstance(policy_class, type) and issubclass(policy_class, MlpPolicy)):
        raise ValueError(
            f"policy={policy_class!r} is not allowed: it must be a subclass of one of sb3_extra.acer's policies, "
            "which have a critic for Q"
        )


def _has_costly_states(policy: BasePolicy) -> bool:
    """Whether states are images that the policy reads one by one, so that picking some out saves time."""
    return is_image_space(policy.observation_space) and state_shape(policy) is None


class ACER(ExtraLoss, ExtraOnPolicyAlgorithm):
    """
    Actor-critic with experience replay (Wang et al. 2017, arXiv 1611.01224).

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", one of these with "Lstm" before "Policy", or a
        subclass of one of ``sb3_extra.acer``'s.
    :param env: The env to learn from, or its id.
    :param learning_rate: The optimiser's learning rate, or a schedule.
    :param n_steps: The length of a segment: steps per env in each rollout.
    :param gamma: The discount factor.
    :param replay_ratio: The mean number of replayed updates after each update on fresh experience.
    :param buffer_size: The replay buffer's capacity in transitions, over all envs.
    :param learning_starts: Replay starts once the buffer holds this many transitions, or is full.
    :param n_replay_segments: Segments per replayed update; by default the number of envs, but at least 8.
    :param correction_term: The constant c at which importance weights are truncated in the policy's gradient.
    :param trust_region: Whether to project the policy's gradient.
    :param delta: The bound δ on the product of that gradient with the gradient of the KL from the average policy.
    :param alpha: The share of its weights that the average policy keeps at each update.
    :param q_coef: The weight of the critic's loss.
    :param ent_coef: The weight of the entropy bonus, or a schedule.
    :param bound_coef: The weight of a penalty on actions far outside a Box's bounds, which the env would clip.
    :param max_grad_norm: The gradient is clipped to this norm.
    :param use_q_opc: Whether the policy's gradient uses Q_opc and not Retrace. No effect on Discrete actions.
    :param n_sdn_samples: Actions sampled by the stochastic dueling network. No effect on Discrete actions.
    :param learn_std: Whether σ is learned or stays at the policy's ``log_std_init``. For Box actions.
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

    algorithm_name = "ACER"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICY_ALIASES
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraOnPolicyAlgorithm.argument_rules,
        "replay_ratio": NON_NEGATIVE,
        "buffer_size": integer(1),
        "learning_starts": integer(0),
        "n_replay_segments": integer(1).or_none(),
        "correction_term": POSITIVE,
        "trust_region": FLAG,
        "delta": NON_NEGATIVE,
        "alpha": FRACTION,
        "q_coef": NON_NEGATIVE,
        "ent_coef": real(-math.inf, ends="()").or_schedule(),
        "use_q_opc": FLAG,
        "n_sdn_samples": integer(1),
        "learn_std": FLAG,
        "use_sde": Rule("False, as importance weights assume fresh noise at each step", lambda value: not value, bool),
    }

    policy: MlpPolicy
    #: The running average of ``policy`` that the trust region is centred on.
    average_policy: MlpPolicy
    replay_buffer: SequenceReplayBuffer

    _average_backend: Backend | None = None

    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 7e-4,
        *,
        n_steps: int = 20,
        gamma: float = 0.99,
        replay_ratio: float = 4,
        buffer_size: int = 50_000,
        learning_starts: int = 1000,
        n_replay_segments: int | None = None,
        correction_term: float = 10.0,
        trust_region: bool = True,
        delta: float = 1.0,
        alpha: float = 0.99,
        q_coef: float = 0.5,
        ent_coef: float | Schedule = 0.01,
        bound_coef: float = 0.0,
        max_grad_norm: float = 10.0,
        use_q_opc: bool = True,
        n_sdn_samples: int = 5,
        learn_std: bool = False,
        norm_obs: bool | None = None,
        norm_reward: bool | None = None,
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
            gae_lambda=1.0,
            ent_coef=ent_coef,
            bound_coef=bound_coef,
            vf_coef=0.0,
            max_grad_norm=max_grad_norm,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
        )
        self.replay_ratio = replay_ratio
        self.buffer_size = buffer_size
        self.learning_starts = learning_starts
        self.n_replay_segments = n_replay_segments
        self.correction_term = correction_term
        self.trust_region = trust_region
        self.delta = delta
        self.alpha = alpha
        self.q_coef = q_coef
        self.use_q_opc = use_q_opc
        self.n_sdn_samples = n_sdn_samples
        self.learn_std = learn_std
        self._finish_init(_init_setup_model)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        _require_q(self.policy_class)
        if self.replay_ratio > 0:
            integer(self.n_steps).check(f"with n_steps={self.n_steps}, buffer_size", self.buffer_size)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.average_policy = type(self.policy)(
            self.observation_space, self.action_space, self.lr_schedule, use_sde=False, **self._policy_arguments()
        ).to(self.device)
        self._start_average()
        if not hasattr(self, "replay_buffer"):
            self.replay_buffer = SequenceReplayBuffer(self.buffer_size)

    # The update

    def train(self) -> None:
        """Update on the last rollout, then Poisson(``replay_ratio``) times on replayed segments."""
        with self._updating() as backend:
            update, fresh = self._make_update(backend), self._take_fresh_segments()
            self._set_training_mode(True)
            on_policy = [] if fresh is None else [update(self._for_update(fresh))]
            skips_average = _has_costly_states(backend.policy)
            replayed = [
                update(self._for_update(self._sample_replay()), skips_average) for _ in range(self._n_replays())
            ]
        self._n_updates += len(on_policy) + len(replayed)
        statistics = mean_statistics(on_policy, replayed)
        self._record(None, replay_buffer_size=len(self.replay_buffer), **statistics)
        self._count_update(has_failed=statistics.get("skipped_fraction") == 1)

    def _make_update(self, backend: Backend) -> Update:
        """Return the function that takes one gradient step on some segments, with the settings as they are now."""
        shared: dict[str, Any] = {
            "backend": backend,
            "average": self._average_like(backend),
            "gamma": self.gamma,
            "correction_term": self.correction_term,
            "delta": self.delta if self.trust_region else math.inf,
            "alpha": self.alpha,
            "q_coef": self.q_coef,
            "ent_coef": self._scheduled("ent_coef"),
            "max_grad_norm": self.max_grad_norm,
            "extra_loss": self._extra_term,
        }
        if isinstance(self.action_space, spaces.Discrete):
            return DiscreteUpdate(**shared)
        layout = policy_layout(self.policy)
        log_std = self.policy.log_std if layout.n_amounts else None
        return DuelingUpdate(
            **shared,
            layout=layout,
            rng=self._rng,
            n_sdn_samples=self.n_sdn_samples,
            use_q_opc=self.use_q_opc,
            bound_coef=0.0 if self._penalized_layout() is None else self.bound_coef,
            log_std=None if log_std is None else log_std.data,
            learn_std=self.learn_std and log_std is not None and log_std.requires_grad,
        )

    def _take_fresh_segments(self) -> Transitions | None:
        """Return the last rollout's segments, unless an update has used them."""
        if self._rollout is None:
            return None
        segments, self._rollout.extra = self._rollout.extra, None  # ``_collect`` has put them there
        return segments

    def _n_replays(self) -> int:
        needed = max(1, min(self.learning_starts, self.replay_buffer.buffer_size))
        return int(self._rng.poisson(self.replay_ratio)) if len(self.replay_buffer) >= needed else 0

    def _sample_replay(self) -> Transitions:
        n_segments = self.n_replay_segments or max(self.n_envs, _FEWEST_DEFAULT_SEGMENTS)
        _under_vec_normalize.match_stored_form(self.replay_buffer, self.env, self._vec_normalize_env)
        segments = self.replay_buffer.sample(n_segments, self.n_steps, self._rng)
        if self._vec_normalize_env is None:
            return segments
        return _under_vec_normalize.normalized(segments, self.replay_buffer, self._vec_normalize_env)

    def _for_update(self, segments: Transitions) -> Transitions:
        """Put the rewards on today's scale under ``norm_reward``, and cut sequences for a recurrent policy."""
        if (scaler := self._active_reward_scaler()) is not None:
            segments = segments._replace(rewards=scaler.scale(segments.rewards))
        return segments.in_sequences(self.sequence_length)

    def _extra_term(self, segments: Transitions, returns: np.ndarray) -> th.Tensor | None:
        if not has_extra_loss(self):
            return None
        return extra_term(self, segments.inputs, rewards=segments.rewards, dones=segments.terminated, returns=returns)

    # The average policy

    def _average_like(self, backend: Backend) -> Backend:
        """Return a backend of the same kind for the average policy."""
        self._follow_policy()
        if self._n_updates == 0:
            self._start_average()  # the user may have put pretrained weights into the policy
        average = self._average_backend
        if average is None or type(average) is not type(backend) or not average.is_bound():
            average = self._average_backend = type(backend)(self.average_policy)  # type: ignore[call-arg]
        return average

    def _start_average(self) -> None:
        """Make the average equal to the policy."""
        policy = self._plain_policy
        self.average_policy.requires_grad_(False).set_training_mode(False)
        self.average_policy.load_state_dict(policy.state_dict())
        _average.share_normalizer(policy, self.average_policy)
        self._averaged, self._average_backend = (policy, _average.structure(policy)), None

    def _follow_policy(self) -> None:
        """A policy that the user has replaced, pruned, reparametrised or given a further head gets a new average."""
        policy = self._plain_policy
        if self._averaged != (policy, _average.structure(policy)):
            _require_q(type(policy))
            self.average_policy = _average.copy_of(policy)
            self._start_average()
        _average.share_normalizer(policy, self.average_policy)

    # Collecting

    def _collect(self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer, stepper: Stepper) -> Rollout | None:
        if method := overridden(self._plain_policy, RESULTS, _STOCK_MODULES):
            raise ValueError(
                f"{method} cannot be honoured: ACER needs the whole distribution and Q, which it takes from the "
                "policy's layers. Override extract_features or _get_action_dist_from_latent, or use PPO or TRPO"
            )
        recorder = None
        if self.replay_ratio > 0:
            _under_vec_normalize.match_stored_form(self.replay_buffer, env, self._vec_normalize_env)
            recorder = _under_vec_normalize.record_steps(stepper, env, self._vec_normalize_env)
        # V is Σ π·Q over the legal actions, also in a final state.
        masks = stepper.masks if isinstance(self.action_space, spaces.Discrete) else None
        with masks.catching_finals() if masks else nullcontext():
            rollout = super()._collect(env, callback, buffer, stepper)
        if rollout is None:
            return None
        segments = segments_of(rollout)
        stored = segments if recorder is None else segments_of(*recorder.finish(rollout))
        if masks is not None and not all(masks.are_finals_known):
            unknown = np.zeros_like(rollout.truncated)
            unknown[rollout.truncated] = np.logical_not(masks.are_finals_known)
            segments, stored = (each.without_last_steps(unknown.T.ravel()) for each in (segments, stored))
        if len(segments.rewards):
            rollout.extra = segments
            if self.replay_ratio > 0:
                self.replay_buffer.add(stored)
        return rollout

    def _check_users_rollout(self) -> None:
        raise ValueError(
            f"{type(self).__name__}.collect_rollouts cannot be honoured: ACER learns from the distributions that its "
            "own collect_rollouts records, and not from the rollout buffer. Call that one from yours"
        )

    @th.no_grad()
    def _state_values(self, inputs: Inputs) -> np.ndarray:
        if not isinstance(self.action_space, spaces.Discrete):
            return super()._state_values(inputs)
        backend = self._current_backend()
        runs = (backend.run(inputs.take(rows)) for rows in inputs.chunks(backend.actor.chunk_size))
        return np.concatenate([row_sums(Categorical(run.actor).probs * run.critic) for run in runs])

    def _check_policy(self, policy: ActorCriticPolicy) -> None:
        _require_q(type(policy))

    def _own_method(self, policy: ActorCriticPolicy) -> str | None:
        return customisation(policy, _STOCK_MODULES)

    def _torch_backend(self, policy: ActorCriticPolicy) -> TorchBackend:
        return SteppedBackend(policy) if self._own_method(policy) else StockBackend(policy)

    def learn(
        self: SelfACER,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfACER:
        """Train, as any SB3 algorithm does. Rollouts are short, so by default only every tenth is logged."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    # Files

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """
        Save the replay buffer. If that fails or is interrupted, an earlier file at ``path`` stays intact.

        :param path: A path or an open binary file.
        """
        _replay_file.save(self.replay_buffer, path, self._replay_layout())

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """
        Replace the replay buffer with a saved one, from any number of envs and any ``n_steps``.

        No transition is dropped: if there are more than ``buffer_size``, the buffer is made large enough.

        :param path: A path or an open binary file.
        :param truncate_last_traj: Accepted as SB3 does. It has no effect, as every segment is complete in itself.
        """
        self.replay_buffer = _replay_file.load(path, self.buffer_size, self._replay_layout())
        self._reward_scaler.allow_for(self.replay_buffer.largest_reward())

    def _replay_layout(self) -> dict[str, Any]:
        return _replay_file.layout(self._plain_policy, bool(self.use_masking))

    def set_parameters(
        self, load_path_or_dict: str | TensorDict, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Load parameters, as SB3 does. A policy that comes without its average becomes its own average."""
        super().set_parameters(load_path_or_dict, exact_match, device)
        if isinstance(load_path_or_dict, dict) and {"policy", "average_policy"} & set(load_path_or_dict) == {"policy"}:
            self._start_average()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        self._follow_policy()
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "average_policy"], tensors

    def _caches(self) -> list[str]:
        return [*super()._caches(), "_average_backend"]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_averaged"]
