"""
Replay under ``VecNormalize``, whose statistics move on after a step is stored.

Rewards are stored raw and normalised when they are sampled. So are observations, if that wrapper is the outermost one
that changes them. Under any other stack they are stored as the policy saw them.
"""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_extra.acer._replay import AS_SEEN, RAW, SequenceReplayBuffer
from sb3_extra.acer._transitions import Transitions
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import Observations, by_key, map_observations, with_parts
from sb3_extra.data.spaces import space_parts
from sb3_extra.saving import migrations
from sb3_extra.vec_env._stepper import Stepper
from sb3_extra.vec_env._vec_normalize import RawRecorder, is_outermost, normalized_observations, statistics_of


def _stored_form(env: Any, normalizer: VecNormalize | None) -> str:
    return RAW if normalizer is None or not normalizer.norm_obs or is_outermost(normalizer, env) else AS_SEEN


def record_steps(stepper: Stepper, env: VecEnv, normalizer: VecNormalize | None) -> RawRecorder | None:
    """Have the stepper's steps recorded raw, if the env has a normaliser."""
    if normalizer is None:
        return None
    recorder = RawRecorder(env, normalizer, with_observations=_stored_form(env, normalizer) == RAW)
    stepper.step_env = recorder.step
    return recorder


def match_stored_form(buffer: SequenceReplayBuffer, env: Any, normalizer: VecNormalize | None) -> None:
    """Convert a buffer that was filled under other wrappers than ``env`` has, or refuse it."""
    wanted = _stored_form(env, normalizer)
    if buffer.observation_form == wanted:
        return
    if buffer.observation_form == AS_SEEN and len(buffer):
        raise ValueError(
            "the replay buffer holds observations that went through VecNormalize and then through another wrapper, "
            "and they cannot be made raw again. Wrap the env as it was wrapped then"
        )
    if normalizer is not None and wanted == AS_SEEN:
        buffer.convert_observations(lambda raw: _seen_through_stack(raw, env, normalizer))
    buffer.convert_observations(lambda observations: map_observations(migrations.without_padding, observations))
    buffer.observation_form = wanted


def _seen_through_stack(raw: Observations, env: VecEnv, normalizer: VecNormalize) -> Observations:
    parts, settings = space_parts(env.observation_space), (normalizer.clip_obs, normalizer.epsilon)
    seen = {
        key: migrations.normalized_frames(by_key(raw)[key], statistics, *settings).astype(parts[key].dtype)
        for key, statistics in statistics_of(normalizer).items()
    }
    return with_parts(raw, seen)


def normalized(segments: Transitions, buffer: SequenceReplayBuffer, normalizer: VecNormalize) -> Transitions:
    """Return segments from the buffer as the policy would see them now."""
    rewards = np.where(segments.as_seen, segments.rewards, normalizer.normalize_reward(segments.rewards))
    if buffer.observation_form == AS_SEEN:
        return segments._replace(rewards=rewards)

    def now(inputs: Inputs) -> Inputs:
        return inputs._replace(observations=normalized_observations(normalizer, inputs.observations))

    return segments._replace(inputs=now(segments.inputs), finals=now(segments.finals), rewards=rewards)
