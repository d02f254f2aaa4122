"""Playing genomes on a VecEnv, one per env. The model and its workers both do it this way."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_extra.data.observations import stack
from sb3_extra.deep_ga._actors import Actors, blank_state, make_actors
from sb3_extra.deep_ga._elite import Score
from sb3_extra.deep_ga._genome import Decoder
from sb3_extra.deep_ga._policies import MlpPolicy
from sb3_extra.deep_ga._stage import Episode, EpisodeResult, Progress
from sb3_extra.deep_ga._statistics import EpisodeMoments, FrozenNormalization
from sb3_extra.vec_env._episode_queue import Ending, QueuedEpisodes
from sb3_extra.vec_env._finite import check_finite
from sb3_extra.vec_env._monitors import EpisodeLog
from sb3_extra.vec_env._resets import Seal, vec_layers
from sb3_extra.vec_env._stepper import Step, Stepper

BehaviorFn = Callable[[Any, dict[str, Any]], Any]
#: A callback's locals, once per ``n_envs`` steps.
Ticks: TypeAlias = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class PlaySettings:
    """How every episode of one ``learn`` is played. Without a ``behavior_fn``, behaviour is the final observation."""

    fast_path: bool
    wants_behavior: bool
    behavior_fn: BehaviorFn | None
    use_masking: bool
    has_normalizer: bool = False


@dataclass(frozen=True)
class StageConditions:
    """
    How one batch of episodes is played.

    :param normalization: The generation's.
    :param episode_limit: Where to cut an episode short.
    :param timestep: The model's timestep at the start, for error messages.
    :param steps_left: What remains of the budget, which may be infinite.
    """

    normalization: FrozenNormalization
    episode_limit: float
    timestep: int
    steps_left: float


class Evaluator(Protocol):
    def play(
        self, jobs: Mapping[int, Episode], decoder: Decoder, conditions: StageConditions, progress: Progress
    ) -> Ticks:
        """Play the jobs, going on with those under way, and enter each into ``progress`` as it ends."""

    def pause(self) -> Any:
        """Return the ``under_way`` with which a later ``play`` goes on after the latest tick."""

    def close(self) -> None:
        """End whatever was started."""


@dataclass
class _Round:
    """Episodes under way in a VecEnv."""

    episodes: QueuedEpisodes
    stepper: Stepper
    observations: Any
    returns: np.ndarray
    moments: EpisodeMoments
    #: How many episodes had been played when it began, if it replaced a round that was lost.
    restarted_at: int | None = None
    seal: Seal | None = None


class LocalEvaluator:
    """An ``Evaluator`` in this process."""

    def __init__(self, env: VecEnv, policy: MlpPolicy, settings: PlaySettings) -> None:
        self.env = env
        #: The queued episodes that ended in the latest step.
        self.endings: list[Ending] = []
        self._settings = settings
        self._actors: Actors = make_actors(policy, env.num_envs, settings.fast_path)
        self._squashed, self._blank_state = policy.squash_output, blank_state(policy, env.num_envs)
        self._normalizer = unwrap_vec_normalize(env)
        self._log = EpisodeLog(env)

    def play(
        self, jobs: Mapping[int, Episode], decoder: Decoder, conditions: StageConditions, progress: Progress
    ) -> Ticks:
        def load(env_index: int, key: int) -> None:
            self._actors.load(env_index, decoder.weights(jobs[key].player.genome))

        timestep, n_envs = conditions.timestep, self.env.num_envs
        self._normalization = conditions.normalization
        self._actors.normalize_by(self._normalization.scaling)
        self._round = self._resume(jobs, conditions, progress)
        queue = self._round.episodes.queue
        while True:
            for env_index in range(n_envs):
                # A VecEnv steps all its envs, so a spare one plays along with another's weights, and is ignored.
                load(env_index, queue.jobs.get(env_index, next(iter(jobs))))
            while queue.jobs:
                timestep += n_envs
                step = self._step(self._round, timestep, progress)
                for ending in self.endings:
                    if ending.env_index in queue.jobs:
                        load(ending.env_index, queue.jobs[ending.env_index])
                yield {**vars(step), "actions": step.clipped_actions}
            if not queue.waiting:
                return
            # One round does it all, unless the VecEnv cannot reset a single env.
            self._round = self._start(self._round.episodes, timestep)

    def pause(self) -> _Round:
        return replace(self._round, seal=Seal(self.env))

    def _resume(self, jobs: Mapping[int, Episode], conditions: StageConditions, progress: Progress) -> _Round:
        """Return the round that an earlier ``learn`` left, if the env is as it was left, or else a new one."""
        left, progress.under_way = progress.under_way, None
        if isinstance(left, _Round) and left.seal is not None and left.seal.is_intact():
            return left
        seeds = {key: job.env_seed for key, job in jobs.items()}
        episodes = QueuedEpisodes(self.env, seeds, conditions.episode_limit, conditions.normalization.vec_normalize)
        new = self._start(episodes, conditions.timestep)
        if isinstance(left, _Round):
            new.restarted_at = len(progress.results)
            if left.restarted_at == new.restarted_at:
                warnings.warn(
                    "DeepGA makes no progress: its env is used between calls of learn, so episodes under way start "
                    "again, and the last call was too short to finish one. Evaluate on another env, or learn longer",
                    stacklevel=2,
                )
        return new

    def _start(self, episodes: QueuedEpisodes, timestep: int) -> _Round:
        stepper = Stepper(self.env, self._squashed, episodes.step, self._settings.use_masking)
        stepper.state, stepper.starts = self._blank_state, np.ones(self.env.num_envs, dtype=bool)
        observations = episodes.reset()
        stepper.check_reset(observations, timestep)
        moments = EpisodeMoments(self._counted_parts(observations))
        return _Round(episodes, stepper, observations, np.zeros(self.env.num_envs), moments)

    def _step(self, current: _Round, timestep: int, progress: Progress) -> Step:
        current.moments.add(self._counted_parts(current.observations))
        actions, state = self._actors.act(current.stepper.inputs(current.observations))
        step = current.stepper.step(actions, timestep, state)
        current.observations, self.endings = step.new_obs, current.episodes.queue.endings
        current.returns += step.rewards
        for ending in self.endings:
            env_index, info = ending.env_index, step.infos[ending.env_index]
            check_finite("final observation", stack([ending.observation]), timestep, env_index)
            score, current.returns[env_index] = Score(current.returns[env_index].item(), ending.length), 0
            statistics = current.moments.take(env_index, ending.length, self._counted_parts(step.new_obs))
            progress.results[ending.job] = EpisodeResult(score, self._behavior(ending, info), statistics)
            if ending.was_cut and "episode" not in info:
                info["episode"] = self._log.add({"r": round(score.total_reward, 6), "l": score.length})
        return step

    def close(self) -> None:
        """The env belongs to the caller, and stays open."""

    def _counted_parts(self, observations: Any) -> dict[Any, np.ndarray]:
        return self._normalization.counted_parts(observations, self._normalizer)

    def _behavior(self, ending: Ending, info: dict[str, Any]) -> np.ndarray | None:
        if not self._settings.wants_behavior:
            return None
        if self._settings.behavior_fn is None:
            space = vec_layers(self.env)[-1].observation_space
            return np.asarray(spaces.flatten(space, ending.observation), np.float64)
        value = self._settings.behavior_fn(ending.observation, info)
        try:
            behavior = np.array(value, dtype=np.float64).ravel()
        except (TypeError, ValueError):
            behavior = np.empty(0)
        if not (behavior.size and np.isfinite(behavior).all()):
            raise ValueError(f"behavior_fn returned {value!r}: it must return one or more finite numbers")
        return behavior
