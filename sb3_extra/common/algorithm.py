"""The base of every algorithm: checked arguments, private randomness, normalisation, and safe versioned files."""

import copy
import inspect
import io
import math
import os
import threading
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.patch_gym import _patch_env
from threadpoolctl import ThreadpoolController

from sb3_extra.common.arguments import FLAG, MAPPING, NON_NEGATIVE, Rule, integer, refuse_unknown
from sb3_extra.common.evaluation import check_masked_evaluation
from sb3_extra.common.extra_loss import ExtraLoss, has_extra_loss
from sb3_extra.common.policies import ExtraPolicy, State
from sb3_extra.data.actions import choice_sizes, has_norm_action, require_same_order, subspaces
from sb3_extra.data.masks import INFO, METHOD, MaskLayout, masks_for_predict
from sb3_extra.data.observations import Observations
from sb3_extra.data.spaces import SpaceAdapter, batch_size, check_spaces
from sb3_extra.exporting import export_model
from sb3_extra.networks import normalizer as normalizers
from sb3_extra.networks.customisation import (
    AROUND_PREDICT,
    KNOWN,
    critic_heads,
    may_rely_on_raw_observations,
    overridden,
)
from sb3_extra.networks.fast.predictor import Chooser, Predictor
from sb3_extra.networks.masking import lock_of, masking
from sb3_extra.networks.normalizer import ObservationNormalizer, normalizer_of
from sb3_extra.networks.tensors import copy_without_graph, weight_checksums
from sb3_extra.saving import model_file, transfer
from sb3_extra.saving.files import PathOrFile
from sb3_extra.saving.model_file import ModelFile
from sb3_extra.vec_env import _vec_normalize as vec_normalize
from sb3_extra.vec_env._batched import batched_if_vector_env
from sb3_extra.vec_env._infos import envs_with
from sb3_extra.vec_env._masks import mask_source_of
from sb3_extra.vec_env._wrappers import Wrapper, describe_wrappers

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="ExtraAlgorithm")

_PREDICTING = (*AROUND_PREDICT, "_predict")
_thread_pools = cache(ThreadpoolController)


def torch_thread_limit() -> AbstractContextManager[Any]:
    """Hold NumPy's BLAS to torch's thread count, so that ``torch.set_num_threads`` governs both paths."""
    return _thread_pools().limit(limits=th.get_num_threads(), user_api="blas")


@contextmanager
def _restored_on_failure(policy: th.nn.Module) -> Iterator[None]:
    """torch loads the weights that fit before it refuses the others."""
    state = copy.deepcopy(policy.state_dict())
    try:
        yield
    except Exception:
        policy.load_state_dict(state)
        raise


class ExtraAlgorithm(BaseAlgorithm):
    """
    ``BaseAlgorithm`` with the behaviour that all of this package's algorithms promise.

    A subclass names itself, extends ``argument_rules``, passes its env through ``_checked_env``, and ends its
    constructor with ``_finish_init``. Its ``_setup_model``, which is all that ``load`` reaches, starts with
    ``_check_arguments`` and calls ``_adopt_new_policy`` once the policy is built.
    """

    #: Written into saved files. A user's subclass inherits it, so the two open each other's files.
    algorithm_name: ClassVar[str]
    argument_rules: ClassVar[dict[str, Rule]] = {
        "learning_rate": NON_NEGATIVE.or_schedule(),
        "fast_path": FLAG,
        "norm_obs": FLAG.or_none(),
        "use_masking": FLAG.or_none(),
        "policy_kwargs": MAPPING,
        "seed": integer(0, 2**32 - 1).or_none(),
        "stats_window_size": integer(1),
    }
    #: Selects one of the independent streams of a seed.
    _stream_key: ClassVar[tuple[int, ...]] = ()
    #: Other packages' policy classes, and the aliases of the subclasses that stand in for them here.
    _policy_substitutes: ClassVar[dict[type, str]] = {}

    fast_path: bool
    norm_obs: bool | None
    #: None becomes True once an env offers masks.
    use_masking: bool | None
    #: Where the masks come from, if ``use_masking`` is on.
    _mask_source = METHOD
    _rng: np.random.Generator
    #: Checksums of the weights that the constructor drew, until the policy starts to learn or is given other weights.
    _initial_weights: dict[str, int] | None
    #: The ``VecNormalize`` statistics of a file that was loaded without an env to give them to.
    _held_statistics: Sequence[vec_normalize.Saved] = ()
    #: The wrappers of the latest env. None for a file that did not record them, until it is given an env.
    _env_wrappers: list[Wrapper] | None = None
    _path_report: str | None = None
    _env_needs_seed = False
    #: Whether an evaluation has played in the env, so that the masks of ``_last_obs`` no longer hold.
    _env_needs_reset = False
    _warned: frozenset[str] = frozenset()
    #: By thread: the number of envs and the state of the latest masked prediction.
    _predicted_states: Mapping[int, tuple[int, State]] = MappingProxyType({})
    _predictor: Predictor | None = None

    @property
    def stats_window_size(self) -> int:
        return self._stats_window_size

    @stats_window_size.setter
    def stats_window_size(self, size: int) -> None:
        self._stats_window_size = size

    @classmethod
    def _checked_env(cls, env: GymEnv | str | None, verbose: int) -> Any:
        """Make the env if it is a name, and refuse unsupported spaces before SB3's assertions do."""
        if env is not None:
            env = batched_if_vector_env(maybe_make_env(env, verbose))
            env = env if isinstance(env, VecEnv) else _patch_env(env)  # SB3 still takes the envs of OpenAI Gym
            check_spaces(cls.algorithm_name, env.observation_space, env.action_space)
        return env

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        """``load`` and ``set_env`` take a Gymnasium vector env too."""
        return BaseAlgorithm._wrap_env(batched_if_vector_env(env), verbose, monitor_wrapper)

    def _finish_init(self, setup_model: bool) -> None:
        if setup_model and self.env is not None:
            with th.inference_mode(False):  # or the weights could never be trained
                self._setup_model()
        else:
            self._check_arguments()

    def _check_arguments(self) -> None:
        """Check each argument against its rule. Extend this for conditions on several arguments."""
        # ``load`` writes its keywords straight into the instance's dict, past the property.
        self._stats_window_size = vars(self).pop("stats_window_size", self._stats_window_size)
        for name, rule in self.argument_rules.items():
            setattr(self, name, rule.check(name, getattr(self, name)))
        if isinstance(self.policy_class, str):
            self.policy_class = self._get_policy_from_name(self.policy_class)
        elif alias := self._policy_substitutes.get(self.policy_class):
            self.policy_class = self._built_in_policies().get(alias, self.policy_class)
        if isinstance(self.policy_class, type) and issubclass(self.policy_class, MaskableActorCriticPolicy):
            raise ValueError(
                f"policy={self.policy_class.__name__} is not allowed: any ordinary policy takes masks here"
            )
        if hasattr(self, "action_space"):
            self._check_action_space(self.action_space)

    def _check_action_space(self, space: spaces.Space) -> None:
        if self.use_masking and not choice_sizes(space):
            raise ValueError(f"use_masking=True is not allowed with {space}: masks need actions to choose among")
        if (
            subspaces(space) is not None
            and isinstance(self.policy_class, type)
            and not issubclass(self.policy_class, ExtraPolicy)
        ):
            raise ValueError(
                f"policy={self.policy_class.__name__} is not allowed with {type(space).__name__} actions, which SB3's "
                "policies do not know. Derive it from a class in sb3_extra.common.policies"
            )

    def _adopt_new_policy(self) -> None:
        if not isinstance(self.policy, ExtraPolicy):
            self.policy.register_load_state_dict_pre_hook(normalizers.match_loaded_state)
        if "_initial_weights" not in vars(self):  # ``load`` has set it already
            self._initial_weights = weight_checksums(self.policy)
        self._inspect_env()

    def _inspect_env(self) -> None:
        if self.env is not None:
            self._env_wrappers = describe_wrappers(self.env)
        self._find_masks()

    def _find_masks(self) -> None:
        """Turn masking on if it is undecided and the env offers masks, and tell the policy where they come from."""
        if self.env is not None and self.use_masking is not False:
            if (source := mask_source_of(self.env)) is not None:
                self.use_masking = True
            self._mask_source = source or INFO
        self._plain_policy.mask_source = self._mask_source if self.use_masking else None

    @property
    def _plain_policy(self) -> Any:
        """The policy without the wrapper of ``torch.compile``, which changes no result."""
        return self.policy._modules.get("_orig_mod", self.policy)

    def _built_in_policies(self) -> dict[str, Any]:
        """The aliases, without those that a user's subclass has added or changed."""
        return {alias: each for alias, each in self.policy_aliases.items() if each.__module__.startswith("sb3_extra.")}

    def _scheduled(self, name: str) -> float:
        """Return the current value of an argument that may be a schedule. One that may be None stays None."""
        return self.argument_rules[name].at(name, getattr(self, name), self._current_progress_remaining)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout overshoots the budget, which would make a linear learning rate negative.
        self._current_progress_remaining = min(max(1.0 - num_timesteps / max(total_timesteps, 1), 0.0), 1.0)

    def _report_path(self, obstacle: str | None) -> None:
        """With ``verbose``, say which path is in use whenever that changes. ``obstacle`` rules the fast one out."""
        report = "Using the fast path: a plain MLP on the CPU" if obstacle is None else f"Using torch: {obstacle}"
        if self.verbose >= 1 and report != self._path_report:
            print(report)
        self._path_report = report

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned |= {message}
            warnings.warn(message, stacklevel=2)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        # SB3 looks at each env in Python. Only one that reports an episode, or has ended one, has anything to add.
        ended = [] if dones is None else np.asarray(dones).nonzero()[0].tolist()
        if rows := {*envs_with(infos, "episode"), *ended}:
            envs = sorted(rows)
            super()._update_info_buffer([infos[env] for env in envs], None if dones is None else np.take(dones, envs))

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the model's own generator, the env and, as SB3 does, the global generators."""
        if "_rng_state" in vars(self):
            self._resume_random_stream()
            return
        super().set_random_seed(seed)
        if seed is not None:
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=self._stream_key))
            self._env_needs_seed = False
        elif not hasattr(self, "_rng"):
            # Drawn from the global generator, so that SB3's ``set_random_seed`` still makes a script repeatable.
            self._rng = np.random.default_rng(np.random.randint(2**31, size=4))

    def _resume_random_stream(self) -> None:
        """Go on from the saved generator. A new ``seed`` given to ``load`` branches off from it."""
        saved = vars(self).pop("_rng_state")
        if saved["generator"] is not None:
            self._rng = np.random.default_rng()
            self._rng.bit_generator.state = saved["generator"]
        elif self.seed is not None:  # SB3's files hold no generator
            self._rng = np.random.default_rng(self.num_timesteps)
        else:  # Read and not drawn: a script that seeds NumPy stays repeatable, and NumPy's stream stays as it was.
            _, words, position, *_ = np.random.get_state()
            self._rng = np.random.default_rng([*words, position])  # type: ignore[arg-type]
        if self.seed is not None and self.seed != saved["seed"]:
            self._rng = np.random.default_rng([self.seed, *self._rng.integers(2**32, size=4)])
        self._env_needs_seed = self.seed is not None

    # Learning

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        total_timesteps = self._prepare_learning(total_timesteps)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _prepare_learning(self, total_timesteps: int) -> int:
        """Refuse what cannot be learned from, seed the env of a loaded model, and return the budget as an integer."""
        if self.env is None:
            raise ValueError(f"this {self.algorithm_name} has no env to learn from; pass one to load() or set_env()")
        if has_extra_loss(self) and not isinstance(self, ExtraLoss):
            raise ValueError(
                f"{type(self).__name__}.extra_loss cannot be honoured: {self.algorithm_name} minimises no single loss "
                "to add it to. PPO, PPOPenalty and ACER do"
            )
        self._inspect_env()
        if total_timesteps != math.inf:
            total_timesteps = integer(0).check("total_timesteps", np.ceil(total_timesteps).item())
        if self._env_needs_reset:
            self._last_obs, self._env_needs_reset = None, False
        if self._env_needs_seed:
            # Not ``self.seed``: that would replay the first run's episodes.
            self.env.seed(int(self._rng.integers(2**31)))
            self._env_needs_seed = False
        return total_timesteps

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callback = super()._init_callback(callback, progress_bar)
        if self.use_masking and self.env is not None:
            check_masked_evaluation(callback, self.env, self._mask_source)
        return callback

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Learn from another env, as in SB3. A new ``VecNormalize`` takes over the statistics of the old one."""
        require_same_order(self.action_space, env.action_space)
        statistics = self._vec_normalize_statistics()
        vec_normalize.require_same_normalization(statistics, env, normalizer_of(self._plain_policy) is not None)
        super().set_env(env, force_reset)
        self._take_vec_normalize_statistics(statistics)
        self._inspect_env()

    # Normalisation

    def _start_normalizing(self, observations: Observations | None = None) -> None:
        """
        Give the policy its normaliser when it first starts to learn, if ``norm_obs`` asks for one.

        Until then the policy takes observations as they are, so weights that a user loads or trains are for raw ones.

        :param observations: The first batch, if it is known.
        """
        policy, initial, self._initial_weights = self._plain_policy, self._initial_weights, None
        if self.norm_obs is False or (self.norm_obs is None and initial is None):
            return
        if normalizer_of(policy) is not None or not normalizers.normalized_shapes(policy):
            return
        if initial is None:
            raise ValueError(
                "norm_obs=True is not allowed: the policy's weights were trained without statistics, and the first "
                "ones would change how it acts. Pass norm_obs=False"
            )
        if self.norm_obs is None:
            if self._vec_normalize_env is not None or may_rely_on_raw_observations(policy):
                return
            if self._has_changed_weights(initial):
                self._warn_once(
                    "the policy's weights were changed before learn(), so it goes on with raw observations, for which "
                    "they may have been trained. Pass norm_obs=True to normalise, or norm_obs=False to agree"
                )
                return
        normalizer = normalizers.add_normalizer(policy)
        if observations is not None:
            normalizer.center_on(observations)

    def _has_changed_weights(self, checksums: dict[str, int]) -> bool:
        present = weight_checksums(self._plain_policy)
        return any(present.get(name) != checksum for name, checksum in checksums.items())

    def _learning_normalizer(self) -> ObservationNormalizer | None:
        """The policy's normaliser, if its statistics are to be updated. ``norm_obs=False`` freezes them."""
        return None if self.norm_obs is False else normalizer_of(self._plain_policy)

    def _vec_normalize_statistics(self) -> list[vec_normalize.Saved]:
        """Those that the policy was trained under, if it has been trained."""
        if self.env is None:
            return list(self._held_statistics)
        is_trained = self.num_timesteps > 0 or vec_normalize.has_statistics(self.env)
        return vec_normalize.saved_statistics(self.env) if is_trained else []

    def _take_vec_normalize_statistics(self, statistics: list[vec_normalize.Saved]) -> None:
        self._held_statistics = statistics if self.env is None else ()
        if self.env is not None:
            vec_normalize.hand_over(statistics, self.env)

    def _shows_a_vec_normalize(self) -> bool:
        """Tell whether a file that records no wrappers was trained under one. SB3 keeps its last raw observation."""
        return self._last_original_obs is not None

    def _warn_of_raw_observations(self) -> None:
        if vec_normalize.normalizes_observations(self._held_statistics):
            self._warn_once(
                "this model was trained under VecNormalize, so predict needs observations that are normalised as they "
                "were then. load(path, VecNormalize(env)) gives that wrapper the saved statistics"
            )

    # Predicting

    def predict(
        self,
        observation: Observations,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, State]:
        """
        Return the policy's action for an observation, or for a batch of them, and its next state.

        An action with parts has its space's own form, and a batch of those is an array of objects. Several threads may
        call this at once.

        :param observation: As the env gives it. A space's ``start`` is honoured.
        :param state: What a recurrent policy returned the last time, or None at first.
        :param episode_start: Where that state is to be forgotten.
        :param deterministic: Whether to take the most likely action.
        :param action_masks: The legal actions, as ``action_masks()`` gives them: for each observation, or for all.
            A model that has learned with masks needs them, unless they are in the observation.
        """
        if self._held_statistics and self._vec_normalize_env is None:
            self._warn_of_raw_observations()
        source = self._mask_source if self.use_masking else None
        masks = masks_for_predict(action_masks, observation, source, self.observation_space, self.action_space)
        with lock_of(self.policy):
            if action_masks is None or episode_start is None:
                return self._predict(observation, state, episode_start, deterministic, masks)
            # sb3-contrib's masked ``evaluate_policy`` does not pass the LSTM state back, but it does say where episodes
            # go on. So there the state of this thread's previous call is used.
            thread, n_rows = threading.get_ident(), batch_size(self.observation_space, observation)
            n_rows_before, state_before = self._predicted_states.get(thread, (0, None))
            if state is None and n_rows == n_rows_before and not np.all(episode_start):
                state = state_before
            actions, state = self._predict(observation, state, episode_start, deterministic, masks)
            self._predicted_states = {**self._predicted_states, thread: (n_rows, state)}
            return actions, state

    def _predict(
        self, observation: Any, state: State, episode_start: Any, deterministic: bool, masks: np.ndarray | None
    ) -> tuple[Any, State]:
        if self.fast_path:
            if self._predictor is None or not self._predictor.is_for(self.policy):
                is_stock = not overridden(self.policy, _PREDICTING, (*KNOWN, "sb3_extra."))
                self._predictor = Predictor(self.policy, self._fast_chooser() if is_stock else None)
            if (actions := self._predictor(observation, deterministic, masks)) is not None:
                return actions, state
        adapter, policy = SpaceAdapter(self.observation_space, self.action_space), self.policy
        with masking(policy, masks):
            if isinstance(self._plain_policy, ExtraPolicy):
                actions, state = policy.predict(observation, state, episode_start, deterministic)
            else:
                actions, state = policy.predict(adapter.observations(observation), state, episode_start, deterministic)
                actions = adapter.predicted(actions)
        if masks is not None:
            chooser = f"{type(policy).__name__}.predict"
            MaskLayout(self.action_space).require_legal(masks, adapter.flat_rows(actions), chooser)
        return actions, state

    @abstractmethod
    def _fast_chooser(self) -> Chooser | None:
        """Return the policy's ``_predict`` in NumPy, if it is on the fast path."""

    @abstractmethod
    def _fast_path_obstacle(self) -> str | None:
        """Return why the fast path cannot be taken, or None."""

    def export(self, path: str | os.PathLike[str]) -> None:
        """
        Write the deterministic policy as a file that runs without this package or SB3.

        The file takes a batch of the env's own observations, and gives the env's own actions. It is checked against
        ``predict`` before it appears. A warning names the env's wrappers that it cannot hold, such as frame stacking.

        :param path: Its suffix chooses the format: ``.onnx``, or ``.pt2`` for a torch program.
        """
        if left_out := export_model(self, path):
            warnings.warn(left_out.advice(), stacklevel=2)

    # Copying, saving and loading

    def _caches(self) -> list[str]:
        """Name the attributes that view the policy's memory or a live rollout. A copy makes its own anew."""
        return ["_predictor"]

    def __getstate__(self) -> dict[str, Any]:
        caches = self._caches()
        return {name: value for name, value in vars(self).items() if name not in caches}

    def __deepcopy__(self: SelfAlgorithm, memo: dict[int, Any]) -> SelfAlgorithm:
        return copy_without_graph(self, vars(self).get("policy"), memo)

    def _excluded_save_params(self) -> list[str]:
        live = ["_rng", "_path_report", "_env_needs_seed", "_warned", "_predicted_states", "_held_statistics"]
        return [*super()._excluded_save_params(), *self._caches(), *live, "lr_schedule"]

    def _attributes_to_save(self) -> dict[str, Any]:
        """Return what is saved beside the model's attributes, or in their place."""
        policy = self._plain_policy
        return {
            **model_file.stamp(self.algorithm_name, transfer.policy_settings(policy), critic_heads(policy)),
            "_rng_state": {"generator": self._rng.bit_generator.state, "seed": self.seed},
            "policy_class": self._saved_policy_class(),
        }

    def _needs_sb3_extra(self) -> bool:
        """Tell whether plain SB3 would play the policy wrongly: without its statistics, masks, or spaces."""
        needs_adapter = SpaceAdapter(self.observation_space, self.action_space).is_needed
        normalizes = normalizer_of(self._plain_policy) is not None or has_norm_action(self._plain_policy)
        return normalizes or bool(self.use_masking) or needs_adapter

    def _saved_policy_class(self) -> Any:
        """The policy's alias where it has one: a pickled class breaks when it moves."""
        aliases = {policy_class: alias for alias, policy_class in self._built_in_policies().items()}
        return aliases.get(self.policy_class, self.policy_class)

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model. If that fails or is interrupted, an earlier file at ``path`` stays intact.

        :param path: A path or an open binary file.
        :param exclude: Attributes to leave out, beyond the usual ones.
        :param include: Attributes to save that are usually left out.
        """
        stand_in, content = copy.copy(self), io.BytesIO()
        vars(stand_in).update(self._attributes_to_save())
        super(ExtraAlgorithm, stand_in).save(content, exclude, include)
        model_file.write_model(path, content, self._vec_normalize_statistics(), self._needs_sb3_extra())

    @classmethod
    def load(
        cls: type[SelfAlgorithm],
        path: PathOrFile,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfAlgorithm:
        """
        Load a model with all that it had learned. The global random generators are left alone.

        :param path: A path or an open binary file. It holds pickles, so it must be one that you trust.
        :param env: The env to go on learning in, with any number of copies. Not needed for ``predict``. A model
            that was trained under ``VecNormalize`` needs one around ``env``, and gives a new one its statistics.
        :param device: The device to run on.
        :param custom_objects: Values to use in place of saved attributes, which are then not unpickled.
        :param print_system_info: Whether to print the saving and the current system's versions.
        :param force_reset: Whether to reset ``env`` before learning. Another number of envs is always reset.
        :param kwargs: Arguments to change, checked as the constructor's are.
        """
        file = ModelFile.read(path)
        cls._check_file(file)
        refuse_unknown(kwargs, {*cls._argument_names(), *file.attributes}, cls.algorithm_name)
        # Building the networks draws initial weights, which must not disturb a run that is going on.
        with th.random.fork_rng(devices=[]), th.inference_mode(False):
            model = super().load(file.for_sb3(), env, device, custom_objects, print_system_info, force_reset, **kwargs)
        if model.env is not None:
            require_same_order(model.action_space, model.env.action_space)
            policy_normalizes = normalizer_of(model.policy) is not None
            vec_normalize.require_same_normalization(file.vec_normalize, model.env, policy_normalizes)
        model._take_vec_normalize_statistics(file.vec_normalize)
        if model.n_envs != file.attributes.get("n_envs"):
            model._last_obs = None
        return model

    @classmethod
    def _check_file(cls, file: ModelFile) -> None:
        """Refuse the file of another algorithm, and say what can be done with it."""
        name, saver = cls.algorithm_name, file.algorithm
        if saver is None:
            cause = f"was not saved by {name} or any other sb3_extra algorithm; use its own class"
            raise ValueError(f"{file.name} {cause}{cls._way_to_its_weights(file)}")
        if saver != name:
            cause = f"was saved by {saver}, not {name}; use {saver}.load"
            raise ValueError(f"{file.name} {cause}{cls._way_to_its_weights(file)}")

    @classmethod
    def _way_to_its_weights(cls, file: ModelFile) -> str:
        if "policy.optimizer.pth" not in file.members:  # it holds no actor-critic policy
            return ""
        name = cls.algorithm_name
        return f" or, to start from its weights, make a {name} with the same policy and call its set_parameters"

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """
        Load weights, as SB3 does. They act here as they did in their own model, or they are refused.

        Weights bring their observation statistics along, and weights that have none go on with raw observations.

        :param load_path_or_dict: A model's file, or what ``get_parameters`` returns. Of another algorithm's file, the
            actor is taken, and as much of the critic and the optimiser as fits.
        :param exact_match: Whether to refuse weights that are missing or left over.
        :param device: The device to read a file's tensors onto.
        """
        if not isinstance(load_path_or_dict, dict):
            with _restored_on_failure(self._plain_policy):
                self._set_parameters_from(ModelFile.read(load_path_or_dict), exact_match, device)
            return
        weights, policy = load_path_or_dict.get("policy", {}), self._plain_policy
        if "activation_fn" not in self.policy_kwargs:
            transfer.require_same_kind(weights, policy)
        if self.env is not None and normalizers.has_statistics(weights) and self.norm_obs is not True:
            vec_normalize.require_same_normalization([], self.env, normalizer_of(policy) is None)
        with _restored_on_failure(policy):
            super().set_parameters(load_path_or_dict, exact_match, device)
        if self._initial_weights is not None and self._has_changed_weights(self._initial_weights):
            self._initial_weights = None

    def _set_parameters_from(self, file: ModelFile, exact_match: bool, device: th.device | str) -> None:
        policy, own = self._plain_policy, self.get_parameters()
        saved: dict[str, Any] = load_from_zip_file(file.for_sb3(), load_data=False, device=device)[1]
        weights = saved.get("policy", {})
        if weights and weights.keys().isdisjoint(name for name, _ in policy.named_parameters()):
            raise ValueError(f"no weight in {file.name} has a place in {type(policy).__name__}")
        transfer.require_same_settings(file.name, file.policy_settings, policy)
        transfer.require_same_units(transfer.metadata_of(weights), policy)
        if self.env is not None:
            vec_normalize.require_same_normalization(file.vec_normalize, self.env, normalizers.has_statistics(weights))
        if weights and not normalizers.has_statistics(weights):
            normalizers.set_normalizer(policy, None)

        fitting = {
            name: each for name, each in saved.items() if name in own and transfer.is_same_optimizer(each, own[name])
        }
        if weights and not fitting.keys() == saved.keys() == own.keys():  # it is another algorithm's
            misfits = transfer.misfit_heads(weights, own["policy"], [*file.critic_heads, *critic_heads(policy)])
            policy.load_state_dict(transfer.keeping_own(misfits, weights, own["policy"]), strict=exact_match)
            # The optimiser's state fits only if all the weights do.
            fitting, exact_match = {**({} if misfits else fitting), "policy": policy.state_dict()}, False
        self.set_parameters(fitting, exact_match, device)
        self._take_vec_normalize_statistics(file.vec_normalize)

    @classmethod
    def _argument_names(cls) -> set[str]:
        """The constructor's arguments, and those of each parent that its ``**kwargs`` are passed on to."""
        names: set[str] = set()
        for parent in (each for each in cls.__mro__ if "__init__" in vars(each)):
            parameters = inspect.signature(vars(parent)["__init__"]).parameters.values()
            names |= {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
            if all(each.kind is not each.VAR_KEYWORD for each in parameters):
                break
        return names - {"self", "policy", "_init_setup_model"}
