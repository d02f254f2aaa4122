"""Playing genomes on a VecEnv, one per slot. The model and its workers both do it this way."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_extra.data.observations import stack
from sb3_extra.deep_ga._actors import make_actors
from sb3_extra.deep_ga._genome import Decoder, Genome
from sb3_extra.deep_ga._policies import MlpPolicy
from sb3_extra.vec_env._finite import check_finite
from sb3_extra.vec_env._monitors import EpisodeLog
from sb3_extra.vec_env._normalizers import ObservationMoments, SlotMoments
from sb3_extra.vec_env._slots import Ending, Slots
from sb3_extra.vec_env._stepper import Stepper

BehaviorFn = Callable[[Any, dict[str, Any]], Any]


class Job(NamedTuple):
    """One episode to play."""

    genome: Genome
    env_seed: int


@dataclass(frozen=True)
class Outcome:
    """What an episode gave: its raw return, its behaviour if one is wanted, and its observations' statistics."""

    total_reward: float
    behavior: np.ndarray | None
    statistics: ObservationMoments


@dataclass(frozen=True)
class Rules:
    """How every episode of one ``learn`` is played. Without a ``behavior_fn``, behaviour is the final observation."""

    fast_path: bool
    max_episode_steps: int | None
    wants_behavior: bool
    behavior_fn: BehaviorFn | None


@dataclass(frozen=True)
class Conditions:
    """
    How one batch of episodes is played.

    :param normalization: The attributes that freeze the env's ``VecNormalize``.
    :param counted: The keys of the observation statistics to gather.
    :param timestep: The model's timestep at the start, for error messages.
    :param steps_left: What remains of the budget.
    """

    normalization: dict[str, Any]
    counted: tuple[str, ...]
    timestep: int
    steps_left: int


class Evaluator(Protocol):
    def play(
        self, jobs: Mapping[int, Job], decoder: Decoder, conditions: Conditions, outcomes: dict[int, Outcome]
    ) -> Iterator[dict[str, Any]]:
        """Yield the callbacks' locals once per ``n_envs`` steps, having put the episodes ended into ``outcomes``."""

    def close(self) -> None:
        """End whatever was started."""


class LocalEvaluator:
    """An ``Evaluator`` in this process."""

    def __init__(self, env: VecEnv, policy: MlpPolicy, rules: Rules) -> None:
        self.env = env
        #: The queued episodes that ended in the latest step.
        self.endings: list[Ending] = []
        self._rules = rules
        self._actors = make_actors(policy, env.num_envs, rules.fast_path)
        self._squashed = policy.squash_output
        self._normalizer = unwrap_vec_normalize(env)
        self._log = EpisodeLog(env)

    def play(
        self, jobs: Mapping[int, Job], decoder: Decoder, conditions: Conditions, outcomes: dict[int, Outcome]
    ) -> Iterator[dict[str, Any]]:
        seeds = {key: job.env_seed for key, job in jobs.items()}
        slots = Slots(self.env, seeds, self._rules.max_episode_steps, conditions.normalization)
        queue, stepper = slots.queue, Stepper(self.env, self._squashed, slots.step)
        timestep, n_slots = conditions.timestep, self.env.num_envs
        # One round does it all, unless the env cannot reset a single slot.
        while queue.waiting:
            observations = slots.reset()
            stepper.check_reset(observations, timestep)
            returns = np.zeros(n_slots)
            moments = SlotMoments(self._raw_observations(), conditions.counted)
            for slot in range(n_slots):
                # A VecEnv steps all its slots, so a spare one plays along with the first, and is ignored.
                self._actors.load(slot, decoder.weights(jobs[queue.jobs.get(slot, queue.jobs[0])].genome))
            while queue.jobs:
                if conditions.counted:
                    moments.add(self._raw_observations())
                timestep += n_slots
                step = stepper.step(self._actors.act(stepper.inputs(observations)), timestep)
                observations = step.new_obs
                returns += step.rewards
                self.endings = queue.endings
                for ending in queue.endings:
                    slot, info = ending.slot, step.infos[ending.slot]
                    check_finite("final observation", stack([ending.observation]), timestep, slot)
                    statistics = moments.take(slot, ending.length, self._raw_observations())
                    outcomes[ending.job] = Outcome(returns[slot].item(), self._behavior(ending, info), statistics)
                    if ending.was_cut and "episode" not in info:
                        info["episode"] = self._log.add({"r": round(returns[slot].item(), 6), "l": ending.length})
                    returns[slot] = 0
                    if slot in queue.jobs:
                        self._actors.load(slot, decoder.weights(jobs[queue.jobs[slot]].genome))
                yield {**step._asdict(), "actions": step.clipped_actions}

    def close(self) -> None:
        """The env belongs to the caller, and stays open."""

    def _raw_observations(self) -> Any:
        return None if self._normalizer is None else self._normalizer.old_obs

    def _behavior(self, ending: Ending, info: dict[str, Any]) -> np.ndarray | None:
        if not self._rules.wants_behavior:
            return None
        if self._rules.behavior_fn is None:
            return np.asarray(spaces.flatten(self.env.unwrapped.observation_space, ending.observation), np.float64)
        value = self._rules.behavior_fn(ending.observation, info)
        try:
            behavior = np.array(value, dtype=np.float64).ravel()
        except (TypeError, ValueError):
            behavior = np.empty(0)
        if not (behavior.size and np.isfinite(behavior).all()):
            raise ValueError(f"behavior_fn returned {value!r}: it must return one or more finite numbers")
        return behavior
