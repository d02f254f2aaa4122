"""The Deep GA algorithm."""

import math
import time
import warnings
from collections import deque
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import configure_logger, get_device

from sb3_extra.common.algorithm import ExtraAlgorithm, torch_thread_limit
from sb3_extra.common.arguments import Rule, integer
from sb3_extra.common.locals import Locals
from sb3_extra.data.actions import env_action_space, require_same_order
from sb3_extra.deep_ga._actor_copy import copy_actor, policy_arguments
from sb3_extra.deep_ga._actors import chooser, fast_path_obstacle
from sb3_extra.deep_ga._arguments import ARGUMENT_RULES, check_selection, resolve_behavior_fn
from sb3_extra.deep_ga._evaluator import BehaviorFn, Evaluator, LocalEvaluator, PlaySettings, StageConditions
from sb3_extra.deep_ga._generation import Generation, GenerationSettings
from sb3_extra.deep_ga._lineage import Lineage
from sb3_extra.deep_ga._parameters import write_weights
from sb3_extra.deep_ga._policies import POLICY_ALIASES, POLICY_SUBSTITUTES, MlpPolicy, check_trainable
from sb3_extra.deep_ga._population import Selection
from sb3_extra.deep_ga._stage import Stage
from sb3_extra.deep_ga._statistics import Normalizers
from sb3_extra.deep_ga._workers.remote import RemoteEvaluator, make_backend
from sb3_extra.deep_ga._workers.worker import EnvFactory, WorkerSetup
from sb3_extra.networks.fast.predictor import Chooser
from sb3_extra.networks.normalizer import normalizer_of
from sb3_extra.saving.files import PathOrFile
from sb3_extra.saving.model_file import ModelFile
from sb3_extra.vec_env._resets import can_seed_each_env, task_of, vec_layers
from sb3_extra.vec_env._vec_normalize import frozen_settings, require_same_normalization, statistics_of

SelfDeepGA = TypeVar("SelfDeepGA", bound="DeepGA")

_ABSENT_LOCALS = {
    "values": "DeepGA has no critic",
    "log_probs": "DeepGA's policies are deterministic, and give no probabilities",
    "obs_tensor": "DeepGA plays another network in each env, on no common tensor; use new_obs",
    **dict.fromkeys(["rollout_buffer", "replay_buffer"], "DeepGA keeps no transitions, only episodes' returns"),
    **dict.fromkeys(["n_steps", "n_rollout_steps"], "DeepGA's rollout is a generation, of no fixed length"),
}


class DeepGA(ExtraAlgorithm):
    """
    The genetic algorithm of Such et al. 2017 (arXiv 1712.06567), with novelty search and optional recombination.

    ``model.policy`` is always the elite of the last finished generation, and ``model.generation`` counts those.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", one with memory ("MlpLstmPolicy" and so on), or a
        subclass of one of them.
    :param env: The env to learn from, or its id. Without workers, each of a VecEnv's envs plays one genome at a time.
    :param population_size: Children per generation.
    :param n_parents: How many of the best, the elite among them, breed the next generation. 0 is random search.
        Under recombination, how many of the best children are averaged.
    :param mutation_std: The standard deviation of the noise added to each parameter, or a schedule.
    :param recombination: Whether children are mirrored pairs around one centre, which moves to a weighted mean of the
        best. That averages noise out, and learns continuous control faster than mutation alone.
    :param n_eval_episodes: Episodes over which a child's return is averaged.
    :param n_elite_candidates: How many play again to decide the elite: the present one and the best children.
    :param n_elite_episodes: New episodes for each of those. With 0, the best score ever seen decides.
    :param n_record_episodes: How many of its latest episodes the elite is judged by, over generations. A challenger
        replaces it only by leading over as many. With 0, each generation's episodes decide alone.
    :param rerank_parents: Whether those episodes choose all the parents, not only the elite. For noisy returns.
    :param common_env_seeds: Whether all who are compared meet the same env seeds, drawn anew each generation.
    :param max_episode_steps: Cut episodes short after this many steps, or a schedule of that.
    :param alive_bonus_offset: Added to each step's reward in selection, and nowhere else. -1 cancels a bonus of 1.
    :param novelty_weight: How far parents are chosen by novelty (1) rather than by return (0).
    :param behavior_fn: ``f(final_observation, final_info)``, which gives the numbers that describe an episode for
        novelty search; or a dotted path to it. By default the final observation. Either way it is the env's own,
        before any VecEnv wrapper.
    :param n_neighbors: How many nearest behaviours novelty is measured against.
    :param archive_probability: The chance of each behaviour to join the archive.
    :param n_workers: Processes that play the episodes during ``learn``. With 0, ``env`` plays them.
    :param backend: Where the workers run: "process" on this machine, or "ray".
    :param env_factory: A cloudpicklable callable that takes no arguments and returns a ``gymnasium.Env`` or a
        ``VecEnv``. Each worker calls it once. What it returns must have ``env``'s wrappers, except that an outermost
        ``VecNormalize`` may be left out; the model's statistics are used either way. It should write no monitor
        file. Workers need it unless ``env`` is an id. It is not saved with the model: pass it to ``load`` again.
    :param worker_timeout: Seconds that a worker may spend on one episode per env before it is replaced, or None.
    :param ray_address: The Ray cluster to join. By default the one that this process is connected to, or that the
        variable ``RAY_ADDRESS`` names, or else a new one on 127.0.0.1.
    :param norm_obs: Whether the policy normalises observations by running statistics, which are saved with it.
        None means yes, unless the env has a ``VecNormalize``.
    :param use_masking: Whether to choose only legal actions. None means yes if the env has ``action_masks()``, or the
        observation an "action_mask". True also reads ``info["action_mask"]``.
    :param fast_path: Whether to run plain MLP and LSTM policies in NumPy. False forces torch.
    :param stats_window_size: Episodes over which the logged return is averaged.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for the policy.
    :param verbose: 0 for silence, 1 for logs and the choice of path.
    :param seed: The seed of the weights, the mutations and the episodes.
    :param device: The device to run on. Workers use the CPU.
    """

    algorithm_name = "DeepGA"
    policy_aliases = POLICY_ALIASES
    _policy_substitutes = POLICY_SUBSTITUTES
    argument_rules: ClassVar[dict[str, Rule]] = {**ExtraAlgorithm.argument_rules, **ARGUMENT_RULES}

    policy: MlpPolicy
    _lineage: Lineage

    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: GymEnv | str | None,
        *,
        population_size: int = 64,
        n_parents: int = 4,
        mutation_std: float | Schedule = 0.02,
        recombination: bool = False,
        n_eval_episodes: int = 1,
        n_elite_candidates: int = 4,
        n_elite_episodes: int = 4,
        n_record_episodes: int = 0,
        rerank_parents: bool = False,
        common_env_seeds: bool = False,
        max_episode_steps: int | Schedule | None = None,
        alive_bonus_offset: float = 0.0,
        novelty_weight: float = 0.0,
        behavior_fn: BehaviorFn | str | None = None,
        n_neighbors: int = 25,
        archive_probability: float = 0.01,
        n_workers: int = 0,
        backend: str = "process",
        env_factory: EnvFactory | None = None,
        worker_timeout: float | None = 600.0,
        ray_address: str | None = None,
        norm_obs: bool | None = None,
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
        made = self._checked_env(env, verbose)
        super().__init__(
            policy,
            made,
            learning_rate=0.0,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
        )
        self.population_size = population_size
        self.n_parents = n_parents
        self.mutation_std = mutation_std
        self.recombination = recombination
        self.n_eval_episodes = n_eval_episodes
        self.n_elite_candidates = n_elite_candidates
        self.n_elite_episodes = n_elite_episodes
        self.n_record_episodes = n_record_episodes
        self.rerank_parents = rerank_parents
        self.common_env_seeds = common_env_seeds
        self.max_episode_steps = max_episode_steps
        self.alive_bonus_offset = alive_bonus_offset
        self.novelty_weight = novelty_weight
        self.behavior_fn = behavior_fn
        self.n_neighbors = n_neighbors
        self.archive_probability = archive_probability
        self.n_workers = n_workers
        self.backend = backend
        # By its spec, since a worker's registry may lack the id.
        self.env_factory = partial(gym.make, made.spec) if env_factory is None and isinstance(env, str) else env_factory
        self.worker_timeout = worker_timeout
        self.ray_address = ray_address
        self.norm_obs = norm_obs
        self.use_masking = use_masking
        self.fast_path = fast_path
        self.generation = self._first_generation = 0
        self._unfinished: Generation | None = None
        self._records_expired = False
        # The factory that goes with the present env.
        self._paired_factory = self.env_factory
        self._finish_init(_init_setup_model)
        resolve_behavior_fn(behavior_fn)

    @classmethod
    def from_policy(cls: type[SelfDeepGA], policy: BasePolicy, env: GymEnv | str, **kwargs: Any) -> SelfDeepGA:
        """
        Return a GA whose elite is a copy of another algorithm's deterministic actor, and which breeds from that.

        :param policy: An actor-critic policy, ours, SB3's or sb3-contrib's, or that of SAC, TD3, DQN or another GA.
        :param env: The env to learn from, with the wrappers that the policy was trained under, ``VecNormalize`` too.
        :param kwargs: The constructor's other arguments, except ``policy_kwargs``.
        """
        if env is None or kwargs.pop("policy_kwargs", None):
            raise ValueError("from_policy needs an env, and takes no policy_kwargs: the network is the policy's")
        name, policy_kwargs = policy_arguments(policy)
        if getattr(policy, "mask_source", None):  # The default would not find masks that come in the infos.
            kwargs.setdefault("use_masking", True)
        model = cls(name, env, policy_kwargs=policy_kwargs, **kwargs)
        require_same_order(env_action_space(policy), model.action_space)
        copy_actor(policy, model.policy)
        require_same_normalization([], model.env, normalizer_of(policy) is not None)
        model._initial_weights = None
        model._lineage = model._lineage.adopting(model.policy, model._draw_seed(), is_incumbent=True)
        return model

    @property
    def archive(self) -> np.ndarray:
        """Novelty search's past behaviours, one a row."""
        return self._lineage.population.archive

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, MlpPolicy)):
            raise ValueError(f"policy={self.policy_class!r} is not allowed: it must be one of sb3_extra.deep_ga's")
        check_selection(self._selection())
        if self.backend == "ray":
            integer(1).check("with backend='ray', n_workers", self.n_workers)

    def _setup_model(self) -> None:
        self._check_arguments()
        self._setup_lr_schedule()
        is_loading = "_saved_population" in vars(self)
        self.set_random_seed(self.seed)
        policy: Any = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs)
        if self.device.type != "cpu" and fast_path_obstacle(policy, self.fast_path) is None:
            warnings.warn(
                f"DeepGA runs this MLP on {self.device}, which is slower than its fast path on the CPU; "
                "pass device='cpu'",
                stacklevel=2,
            )
        self.policy = policy.to(self.device)
        if is_loading:
            # SB3 fills these in after this method, and then ``load`` reads them.
            self._saved_parents, self._saved_archive = th.empty(0), th.empty(0, dtype=th.float64)
            return
        self._lineage = Lineage.found(self.policy, self._draw_seed())
        write_weights(self.policy, self._lineage.elite_weights())
        self._adopt_new_policy()

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**63))

    def learn(
        self: SelfDeepGA,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "DeepGA",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfDeepGA:
        """
        Evolve until the budget is spent, overrunning it by less than ``n_envs`` timesteps.

        That is usually in the middle of a generation. The next call goes on with it, and with its episodes under way.

        :param total_timesteps: The budget of env steps, re-evaluation included.
        :param callback: Called once per ``n_envs`` timesteps. A generation is a rollout.
        :param log_interval: Generations between logs, or None for no logs.
        :param tb_log_name: The run's name in TensorBoard.
        :param reset_num_timesteps: Whether to count timesteps from zero. The population goes on either way.
        :param progress_bar: Whether to show a progress bar.
        """
        log_interval = integer(1).or_none().check("log_interval", log_interval)
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(Locals(locals(), _ABSENT_LOCALS), globals())
        callback.update_locals({"env": self.env})
        going_on = True
        while going_on:
            check_trainable(self.policy)
            self._start_normalizing()
            self._report_path(self._fast_path_obstacle())
            if not self._lineage.has_elite(self.policy):
                self._lineage, self._unfinished = self._lineage.adopting(self.policy, self._draw_seed()), None
            settings = self._play_settings()
            with torch_thread_limit(), closing(self._make_evaluator(settings)) as evaluator:
                going_on = self._evolve(evaluator, settings, callback, log_interval)
        if self.generation == self._first_generation and 0 < total_timesteps <= self.num_timesteps:
            warnings.warn(
                f"{self.num_timesteps - self._num_timesteps_at_start} timesteps did not finish one generation, so the "
                "policy is unchanged. The next call of learn goes on with that generation, but a saved model does "
                "not: raise total_timesteps, or lower population_size or max_episode_steps",
                stacklevel=2,
            )
        callback.on_training_end()
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._check_arguments()
        if self.n_workers and self.env_factory is None:
            raise ValueError(
                f"n_workers={self.n_workers} needs env_factory, a callable that builds a worker's env; "
                "it is not saved with a model, so pass it to load() too, and set it anew after set_env()"
            )
        if self.common_env_seeds and not self.n_workers and self.env is not None and not can_seed_each_env(self.env):
            kind = type(vec_layers(self.env)[-1]).__name__
            raise ValueError(f"common_env_seeds=True needs a ParallelVecEnv, DummyVecEnv or SubprocVecEnv, not {kind}")
        total_timesteps = self._start_counting(self._prepare_learning(total_timesteps), reset_num_timesteps)
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, reset_num_timesteps)
        # A new run may be on an env that was changed in place.
        self._records_expired |= reset_num_timesteps
        if self.n_workers and self._paired_factory not in (None, self.env_factory):
            # To workers, another factory is what another env is to the model.
            self._unfinished, self._records_expired = None, True
        self._paired_factory = self.env_factory
        return total_timesteps, self._init_callback(callback, progress_bar)

    def _start_counting(self, budget: int, reset_num_timesteps: bool) -> int:
        """
        Set the counters as SB3's ``_setup_learn`` does, and return the timestep at which the budget is spent.

        That method also resets the env, which would end the episodes under way, use up the reset options, and move the
        statistics that the elite was scored under.
        """
        if self.ep_info_buffer is None or reset_num_timesteps:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if reset_num_timesteps:
            self.num_timesteps = self._episode_num = 0
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        self._total_timesteps = self.num_timesteps + budget
        return self._total_timesteps

    def _evolve(
        self, evaluator: Evaluator, play: PlaySettings, callback: BaseCallback, log_interval: int | None
    ) -> bool:
        """Run generations. Return True if a callback has changed what ``evaluator`` was built on, else False."""
        policy, env = self.policy, self.env

        def is_outdated() -> bool:
            return self.policy is not policy or self.env is not env or not self._lineage.has_elite(policy)

        while self.num_timesteps < self._total_timesteps:
            if is_outdated() or self._play_settings() != play:
                return True
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            callback.on_rollout_start()
            # Novelty that this very callback turned on has to wait for an evaluator that gathers behaviours.
            selection = replace(self._selection(), novelty_weight=self.novelty_weight * play.wants_behavior)
            settings = GenerationSettings(play, selection, self.max_episode_steps)
            if self._unfinished is None or self._unfinished.settings != settings:
                self._unfinished = self._breed(settings)
            generation = self._unfinished
            if not all(self._play(stage, generation, evaluator, callback) for stage in generation.stages(self._rng)):
                return False
            self._unfinished = None
            if is_outdated():
                return True
            self._select(generation)
            callback.on_rollout_end()
            if log_interval is not None and self.generation % log_interval == 0:
                self.dump_logs()
        return False

    def _breed(self, settings: GenerationSettings) -> Generation:
        std, population = self._scheduled("mutation_std"), self._lineage.population
        limit = math.inf if self.max_episode_steps is None else self._scheduled("max_episode_steps")
        population = (population.without_records() if self._records_expired else population).under_limit(limit)
        population = population.under_masking(settings.play.use_masking)
        self._lineage, self._records_expired = replace(self._lineage, population=population), False
        normalizers = self._normalizers()
        statistics = normalizers.statistics_with(self._lineage.new_statistics)
        children = population.ask(settings.selection, std, self._rng)
        return Generation(settings, population, std, statistics, normalizers.frozen_at(statistics), children)

    def _play(self, stage: Stage, generation: Generation, evaluator: Evaluator, callback: BaseCallback) -> bool:
        """Return whether all the stage's episodes were played, and learning may go on."""
        jobs, steps_left = stage.unplayed(), self._total_timesteps - self.num_timesteps
        if not jobs or steps_left <= 0:
            return not jobs
        limit = generation.population.episode_limit
        conditions = StageConditions(generation.normalization, limit, self.num_timesteps, steps_left)
        going_on = True
        for step in evaluator.play(jobs, self._lineage.decoder, conditions, stage.progress):
            self.num_timesteps += self.n_envs
            if step["dones"].any():
                self._update_info_buffer(step["infos"], step["dones"])
                stage.gather_statistics()
            callback.update_locals(step)
            going_on = callback.on_step()
            if not going_on or self.num_timesteps >= self._total_timesteps:
                # Not reached after an exception, which may have left the env in any state.
                stage.progress.under_way = evaluator.pause()
                break
        return going_on and not stage.unplayed()

    def _select(self, generation: Generation) -> None:
        """Choose the parents and the elite, and make them the model's."""
        lineage, statistics, log = generation.select(self._lineage, self._rng)
        number = self.generation + 1

        def apply() -> None:
            self._lineage, self.generation = lineage, number
            write_weights(self.policy, lineage.elite_weights())
            self._normalizers().take(statistics)

        try:
            apply()
        except KeyboardInterrupt:
            apply()  # Half of it would leave weights that belong to neither generation.
            raise
        for name, value in log.items():
            self.logger.record(f"train/{name}", value)

    def _selection(self) -> Selection:
        return Selection(*(getattr(self, each.name) for each in fields(Selection)))

    def _play_settings(self) -> PlaySettings:
        return PlaySettings(
            fast_path=self.fast_path,
            wants_behavior=self.novelty_weight > 0,
            behavior_fn=resolve_behavior_fn(self.behavior_fn),
            use_masking=bool(self.use_masking),
            has_normalizer=normalizer_of(self.policy) is not None,
        )

    def _make_evaluator(self, settings: PlaySettings) -> Evaluator:
        assert self.env is not None
        if not self.n_workers:
            return LocalEvaluator(self.env, self.policy, settings)
        assert self.env_factory is not None
        vec_normalize = frozen_settings(self._vec_normalize_env, statistics_of(self._vec_normalize_env))
        setup = WorkerSetup(self.env_factory, self.policy, settings, self._lineage.decoder, vec_normalize)
        backend = make_backend(self.backend, self.ray_address, self.n_workers)
        return RemoteEvaluator(self.env, setup, backend, self.n_workers, self.worker_timeout)

    def _normalizers(self) -> Normalizers:
        learns = self._learning_normalizer() is not None
        return Normalizers(self._vec_normalize_env, normalizer_of(self.policy), module_learns=learns)

    def dump_logs(self) -> None:
        """Write the log, with a generation as an iteration."""
        OnPolicyAlgorithm.dump_logs(self, self.generation)  # type: ignore[arg-type]

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """
        Learn from another env. An unfinished generation and the elite's record are forgotten.

        Workers play what ``env_factory`` builds, so assign that anew. If ``env`` is of another registered task, the
        old one is dropped.
        """
        old = self.env
        super().set_env(env, force_reset)
        self._unfinished, self._records_expired = None, True
        assert self.env is not None
        is_stale = self.env_factory is not None and self.env_factory is self._paired_factory
        if is_stale and old is not None and vec_layers(old)[-1] is not vec_layers(self.env)[-1]:
            if task_of(old) != task_of(self.env):
                self.env_factory = None
            elif self.n_workers and task_of(old) is None:
                warnings.warn("workers go on with the old env until model.env_factory is set anew", stacklevel=2)
        self._paired_factory = self.env_factory

    def _shows_a_vec_normalize(self) -> bool:
        """The GA keeps no last observation, but it does count statistics for that wrapper."""
        return bool(self._lineage.new_statistics) and normalizer_of(self._plain_policy) is None

    def _fast_chooser(self) -> Chooser | None:
        return chooser(self.policy)

    def _fast_path_obstacle(self) -> str | None:
        return fast_path_obstacle(self.policy, self.fast_path)

    def _excluded_save_params(self) -> list[str]:
        live = ["_lineage", "_unfinished", "_records_expired", "_first_generation", "env_factory", "_paired_factory"]
        # A shared file must not name a cluster, nor send whoever loads it to one.
        return [*super()._excluded_save_params(), *live, "ray_address"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], ["_saved_parents", "_saved_archive"]

    def _attributes_to_save(self) -> dict[str, Any]:
        """A file holds the model as of its last finished generation."""
        return {**super()._attributes_to_save(), **self._lineage.to_attributes()}

    @classmethod
    def _way_to_its_weights(cls, file: ModelFile) -> str:
        return " and then, to start from its actor, DeepGA.from_policy"

    @classmethod
    def load(
        cls: type[SelfDeepGA],
        path: PathOrFile,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        *args: Any,
        **kwargs: Any,
    ) -> SelfDeepGA:
        """Load a model with its parents and archive, as ``ExtraAlgorithm.load`` does. Workers need ``env_factory``."""
        target = get_device(device)
        # SB3 reads every saved tensor onto the device, but the archive is float64, which MPS lacks.
        model = super().load(path, env, "cpu" if target.type == "mps" else target, *args, **kwargs)
        model.device, model.policy = target, model.policy.to(target)
        model._lineage = Lineage.take_from(vars(model), model.policy)
        model._first_generation, model._paired_factory = model.generation, model.env_factory
        return model
