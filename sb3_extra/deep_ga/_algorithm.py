"""The Deep GA algorithm."""

import copy
import pkgutil
import sys
import time
import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import get_device, safe_mean

from sb3_extra.common.algorithm import ExtraAlgorithm, torch_thread_limit
from sb3_extra.common.arguments import FLAG, FRACTION, POSITIVE, Rule, integer, one_of, real
from sb3_extra.common.files import PathOrFile
from sb3_extra.deep_ga._actors import fast_path_obstacle
from sb3_extra.deep_ga._evaluator import BehaviorFn, Conditions, Evaluator, LocalEvaluator, Rules
from sb3_extra.deep_ga._lineage import Lineage
from sb3_extra.deep_ga._parameters import write_weights
from sb3_extra.deep_ga._policies import POLICY_ALIASES, MlpPolicy, check_trainable
from sb3_extra.deep_ga._population import Selection
from sb3_extra.deep_ga._stage import Generation, Stage
from sb3_extra.deep_ga._workers.remote import RemoteEvaluator, make_backend
from sb3_extra.deep_ga._workers.worker import EnvFactory, Setup
from sb3_extra.vec_env._normalizers import (
    frozen_settings,
    merge,
    statistics_of,
)
from sb3_extra.vec_env._slots import can_seed_slots

SelfDeepGA = TypeVar("SelfDeepGA", bound="DeepGA")


class DeepGA(ExtraAlgorithm):
    """
    The genetic algorithm of Such et al. 2017 (arXiv 1712.06567), with novelty search.

    ``model.policy`` is always the elite of the last finished generation, and ``model.generation`` counts those.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a subclass of one of them.
    :param env: The env to learn from, or its id. Without workers, each of its slots plays one genome at a time.
    :param population_size: Children per generation.
    :param n_parents: How many of the best, the elite among them, breed the next generation. 0 is random search.
    :param mutation_std: The standard deviation of the noise added to each parameter, or a schedule.
    :param n_eval_episodes: Episodes over which a child's return is averaged.
    :param n_elite_candidates: How many play again to decide the elite: the present one and the best children.
    :param n_elite_episodes: New episodes for each of those. With 0, the best score ever seen decides.
    :param rerank_parents: Whether those episodes choose all the parents, not only the elite. For noisy returns.
    :param common_env_seeds: Whether all who are compared meet the same env seeds, drawn anew each generation.
    :param max_episode_steps: Cut episodes short after this many steps.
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
    :param worker_timeout: Seconds that a worker may spend on one episode per slot before it is replaced, or None.
    :param ray_address: The Ray cluster to join. By default the one that this process is connected to, or that the
        variable ``RAY_ADDRESS`` names, or else a new one on 127.0.0.1.
    :param fast_path: Whether to run plain MLP policies in NumPy. False forces torch.
    :param stats_window_size: Episodes over which the logged return is averaged.
    :param tensorboard_log: The folder for TensorBoard logs.
    :param policy_kwargs: Arguments for the policy.
    :param verbose: 0 for silence, 1 for logs and the choice of path.
    :param seed: The seed of the weights, the mutations and the episodes.
    :param device: The device to run on. Workers use the CPU.
    """

    algorithm_name = "DeepGA"
    policy_aliases = POLICY_ALIASES
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraAlgorithm.argument_rules,
        "population_size": integer(2),
        "n_parents": integer(0),
        "mutation_std": real(0, 1e6, "()").or_schedule(),
        "n_eval_episodes": integer(1),
        "n_elite_candidates": integer(2),
        "n_elite_episodes": integer(0),
        "rerank_parents": FLAG,
        "common_env_seeds": FLAG,
        "max_episode_steps": integer(1).or_none(),
        "novelty_weight": FRACTION,
        "behavior_fn": Rule("a callable or a dotted path", lambda x: callable(x) or isinstance(x, str)).or_none(),
        "n_neighbors": integer(1),
        "archive_probability": FRACTION,
        "n_workers": integer(0),
        "backend": one_of("process", "ray"),
        "env_factory": Rule("a callable that returns an env", callable).or_none(),
        "worker_timeout": POSITIVE.or_none(),
        "ray_address": Rule("a string", lambda value: isinstance(value, str)).or_none(),
    }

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
        n_eval_episodes: int = 1,
        n_elite_candidates: int = 4,
        n_elite_episodes: int = 4,
        rerank_parents: bool = False,
        common_env_seeds: bool = False,
        max_episode_steps: int | None = None,
        novelty_weight: float = 0.0,
        behavior_fn: BehaviorFn | str | None = None,
        n_neighbors: int = 25,
        archive_probability: float = 0.01,
        n_workers: int = 0,
        backend: str = "process",
        env_factory: EnvFactory | None = None,
        worker_timeout: float | None = 600.0,
        ray_address: str | None = None,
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
        self.n_eval_episodes = n_eval_episodes
        self.n_elite_candidates = n_elite_candidates
        self.n_elite_episodes = n_elite_episodes
        self.rerank_parents = rerank_parents
        self.common_env_seeds = common_env_seeds
        self.max_episode_steps = max_episode_steps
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
        self.fast_path = fast_path
        self.generation = 0
        self._unfinished: Generation | None = None
        self._finish_init(_init_setup_model)
        self._resolved_behavior_fn()

    @property
    def archive(self) -> np.ndarray:
        """Novelty search's past behaviours, one a row."""
        return self._lineage.population.archive

    @archive.setter
    def archive(self, behaviors: np.ndarray) -> None:
        self._lineage = replace(self._lineage, population=replace(self._lineage.population, archive=behaviors))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, MlpPolicy)):
            raise ValueError(f"policy={self.policy_class!r} is not allowed: it must be one of sb3_extra.deep_ga's")
        given = f"with population_size={self.population_size},"
        integer(0, self.population_size).check(f"{given} n_parents", self.n_parents)
        integer(2, self.population_size).check(f"{given} n_elite_candidates", self.n_elite_candidates)
        if self.rerank_parents:
            given = "with rerank_parents=True,"
            integer(1).check(f"{given} n_elite_episodes", self.n_elite_episodes)
            integer(max(self.n_parents, 2)).check(f"{given} n_elite_candidates", self.n_elite_candidates)
            Rule("0", lambda weight: weight == 0).check(f"{given} novelty_weight", self.novelty_weight)
        if self.backend == "ray":
            integer(1).check("with backend='ray', n_workers", self.n_workers)

    def _resolved_behavior_fn(self) -> BehaviorFn | None:
        if not isinstance(self.behavior_fn, str):
            return self.behavior_fn
        try:
            function = pkgutil.resolve_name(self.behavior_fn)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"behavior_fn={self.behavior_fn!r} could not be imported: {error}") from error
        if not callable(function):
            raise ValueError(f"behavior_fn={self.behavior_fn!r} is not allowed: it must be the path of a callable")
        return function

    def _setup_model(self) -> None:
        self._check_arguments()
        self._setup_lr_schedule()
        is_loading = "_saved_population" in vars(self)
        self.set_random_seed(self.seed)
        policy = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs)
        self.policy = policy.to(self.device)  # type: ignore[assignment]
        if is_loading:
            # SB3 fills these in after this method, and then ``load`` reads them.
            self._saved_parents, self._saved_archive = th.empty(0), th.empty(0, dtype=th.float64)
            return
        self._lineage = Lineage.found(self.policy, self._draw_seed())
        write_weights(self.policy, self._lineage.elite_weights())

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

        That is usually in the middle of a generation. Its finished episodes are kept for the next call.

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
        callback.on_training_start(locals(), globals())
        going_on = True
        while going_on:
            check_trainable(self.policy)
            self._report_path(fast_path_obstacle(self.policy, self.fast_path))
            if not self._lineage.has_elite(self.policy):
                self._lineage, self._unfinished = self._lineage.adopting(self.policy, self._draw_seed()), None
            rules = self._rules()
            with torch_thread_limit(), closing(self._make_evaluator(rules)) as evaluator:
                going_on = self._evolve(evaluator, rules, callback, log_interval)
        if self.generation == 0 and 0 < total_timesteps <= self.num_timesteps:
            warnings.warn(
                f"{total_timesteps} timesteps did not finish one generation, so the policy is still untrained: "
                "raise total_timesteps, or lower population_size or max_episode_steps",
                stacklevel=2,
            )
        callback.on_training_end()
        return self

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._check_arguments()
        if self.n_workers and self.env_factory is None:
            raise ValueError(
                f"n_workers={self.n_workers} needs env_factory, a callable that builds a worker's env; "
                "it is not saved with a model, so pass it to load() too"
            )
        if self.common_env_seeds and not self.n_workers and self.env is not None and not can_seed_slots(self.env):
            raise ValueError(
                f"common_env_seeds=True needs a DummyVecEnv or SubprocVecEnv, not {type(self.env.unwrapped).__name__}"
            )
        normalizer = self._vec_normalize_env
        if normalizer is None or not normalizer.training:
            return super()._setup_learn(*args, **kwargs)
        # SB3 resets the env here, which would move the statistics that the elite was scored under.
        normalizer.training = False
        try:
            return super()._setup_learn(*args, **kwargs)
        finally:
            normalizer.training = True

    def _evolve(self, evaluator: Evaluator, rules: Rules, callback: BaseCallback, log_interval: int | None) -> bool:
        """Run generations. Return True if a callback has changed what ``evaluator`` was built on, else False."""
        policy = self.policy
        while self.num_timesteps < self._total_timesteps:
            if self.policy is not policy or not self._lineage.has_elite(policy) or self._rules() != rules:
                return True
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            callback.on_rollout_start()
            if self._unfinished is None or self._unfinished.rules != rules:
                self._unfinished = self._breed(rules)
            generation = self._unfinished
            if not self._evaluate(generation, evaluator, callback):
                return False
            if not self._lineage.has_elite(self.policy):
                return True
            self._select(generation)
            callback.on_rollout_end()
            if log_interval is not None and self.generation % log_interval == 0:
                self.dump_logs()
        return False

    def _selection(self) -> Selection:
        return Selection(*(getattr(self, each.name) for each in fields(Selection)))

    def _rules(self) -> Rules:
        return Rules(self.fast_path, self.max_episode_steps, self.novelty_weight > 0, self._resolved_behavior_fn())

    def _make_evaluator(self, rules: Rules) -> Evaluator:
        assert self.env is not None
        if not self.n_workers:
            return LocalEvaluator(self.env, self.policy, rules)
        assert self.env_factory is not None
        normalization = frozen_settings(self._vec_normalize_env, statistics_of(self._vec_normalize_env))
        setup = Setup(self.env_factory, self.policy, rules, self._lineage.decoder, normalization)
        backend = make_backend(self.backend, self.ray_address, self.n_workers)
        return RemoteEvaluator(self.env, setup, backend, self.n_workers, self.worker_timeout)

    def _counted_keys(self) -> tuple[str, ...]:
        """The observation statistics that are being learned."""
        normalizer = self._vec_normalize_env
        return tuple(statistics_of(normalizer)) if normalizer is not None and normalizer.training else ()

    def _breed(self, rules: Rules) -> Generation:
        std = self._scheduled("mutation_std")
        children = self._lineage.population.ask(self._selection(), std, self._rng)
        new = {key: each for key, each in self._lineage.new_statistics.items() if key in self._counted_keys()}
        statistics = merge([statistics_of(self._vec_normalize_env), new])
        stage = Stage.draw(children, self.n_eval_episodes, self.common_env_seeds, self._rng)
        return Generation(rules, std, statistics, stage)

    def _evaluate(self, generation: Generation, evaluator: Evaluator, callback: BaseCallback) -> bool:
        """Play the children, then the candidates. Return whether all were played and learning may go on."""
        children = generation.children
        if not self._play(children, generation, evaluator, callback):
            return False
        if generation.candidates is None and self.n_elite_episodes:
            genomes = self._lineage.population.candidates(self._selection(), children)
            generation.candidates = Stage.draw(genomes, self.n_elite_episodes, self.common_env_seeds, self._rng)
        return generation.candidates is None or self._play(generation.candidates, generation, evaluator, callback)

    def _play(self, stage: Stage, generation: Generation, evaluator: Evaluator, callback: BaseCallback) -> bool:
        jobs, steps_left = stage.unplayed(), self._total_timesteps - self.num_timesteps
        if jobs and steps_left > 0:
            normalization = frozen_settings(self._vec_normalize_env, generation.statistics)
            conditions = Conditions(normalization, self._counted_keys(), self.num_timesteps, steps_left)
            for step in evaluator.play(jobs, self._lineage.decoder, conditions, stage.outcomes):
                self.num_timesteps += self.n_envs
                if step["dones"].any():
                    self._update_info_buffer(step["infos"], step["dones"])
                callback.update_locals(step)
                if not callback.on_step():
                    return False
                if self.num_timesteps >= self._total_timesteps:
                    break
        return not stage.unplayed()

    def _select(self, generation: Generation) -> None:
        """Choose the parents and the elite, and make them the model's."""
        old, number, self._unfinished = self._lineage, self.generation + 1, None
        how = replace(self._selection(), novelty_weight=self.novelty_weight * generation.rules.wants_behavior)
        population, log = old.population.tell(how, generation.children, generation.candidates, self._rng)
        seen = [stage.statistics() for stage in (generation.children, generation.candidates) if stage is not None]
        statistics = generation.statistics
        if generation.candidates is None and population.elite_return == old.population.elite_return:
            # The elite did not play under the new statistics, so the env keeps those that gave its score.
            statistics, seen = {}, [old.new_statistics, *seen]
        lineage = old.succeeded_by(population, merge(seen))

        def apply() -> None:
            self._lineage, self.generation = lineage, number
            write_weights(self.policy, lineage.elite_weights())
            for key, running in statistics_of(self._vec_normalize_env).items():
                vars(running).update(vars(statistics.get(key, running)))

        try:
            apply()
        except KeyboardInterrupt:
            apply()  # Half of it would leave weights that belong to neither generation.
            raise
        for name, value in {**log, "mutation_std": generation.mutation_std}.items():
            self.logger.record(f"train/{name}", value)

    def dump_logs(self) -> None:
        """Write the log."""
        seconds = max((time.time_ns() - self.start_time) / 1e9, sys.float_info.epsilon)
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        self.logger.record("time/iterations", self.generation, exclude="tensorboard")
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Learn from another env, forgetting the episodes of an unfinished generation. Workers use ``env_factory``."""
        super().set_env(env, force_reset)
        self._unfinished = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_lineage", "_unfinished", "env_factory"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], ["_saved_parents", "_saved_archive"]

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model as of its last finished generation. If that fails, an earlier file at ``path`` stays intact.

        :param path: A path or an open binary file.
        :param exclude: Attributes to leave out, beyond the usual ones.
        :param include: Attributes to save that are usually left out.
        """
        plain = copy.copy(self)
        vars(plain).update(self._lineage.to_attributes())
        super(DeepGA, plain).save(path, exclude, include)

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
        return model
