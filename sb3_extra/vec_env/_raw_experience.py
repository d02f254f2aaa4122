"""
Keeping replayed experience right under ``VecNormalize``, whose statistics move on after a step is stored.

Experience is stored raw and normalised when it is sampled.
"""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import Observations, map_observations, stack
from sb3_extra.data.rollout import Rollout, merge_leading

#: Arrays by their key in a Dict observation. Any other observation has the one key None.
Parts = dict[Any, np.ndarray]

# VecTransposeImage touches only uint8 images, which normalised observations never are.
_UNDERSTOOD_WRAPPERS = (VecFrameStack, VecTransposeImage, VecMonitor, VecCheckNan)


def _parts(observations: Any) -> Parts:
    return observations if isinstance(observations, dict) else {None: observations}


def _whole(parts: Parts) -> Any:
    return parts.get(None, parts)


def clear_padding(observations: Observations) -> None:
    """Set a frame stack's empty frames, which are stored as NaN, to the zeros that the policy saw."""
    for array in _parts(observations).values():
        if array.dtype.kind == "f":
            array[np.isnan(array)] = 0


class _Stack:
    """How a ``VecFrameStack`` outside the normaliser joins the frames of one key, with or without a batch axis."""

    def __init__(self, n_frames: int = 1, axis: int = -1, dtype: Any = np.float32) -> None:
        self.n_frames, self._axis, self.dtype = n_frames, axis, dtype

    def split(self, stacked: np.ndarray) -> np.ndarray:
        """Return the frames along a new first axis, oldest first."""
        return stacked[None] if self.n_frames == 1 else np.stack(np.split(stacked, self.n_frames, self._axis))

    def join(self, frames: Any) -> np.ndarray:
        return frames[0] if self.n_frames == 1 else np.concatenate(frames, self._axis)

    def push(self, stacked: np.ndarray, frame: np.ndarray, restart: np.ndarray | None = None) -> np.ndarray:
        """Return a new stack that ends in ``frame``, and has nothing before it in the rows to ``restart``."""
        if self.n_frames == 1:
            return np.array(frame)
        # A raw zero is a value like any other, so an empty frame is NaN. float16 holds every uint8 exactly.
        older = self.split(stacked)[1:].astype(np.promote_types(frame.dtype, np.float16))
        if restart is not None:
            older[:, restart] = np.nan
        return self.join([*older, frame])


class _FinalObservationTap:
    """Stands between the normaliser and its env for one step, since the normaliser overwrites final observations."""

    def __init__(self, venv: VecEnv) -> None:
        self.tapped = venv
        self.finals: dict[int, Any] = {}

    def step_async(self, actions: np.ndarray) -> None:
        self.tapped.step_async(actions)

    def step_wait(self) -> Any:
        result = _, _, dones, infos = self.tapped.step_wait()
        self.finals = {env: infos[env].get("terminal_observation") for env in dones.nonzero()[0].tolist()}
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tapped, name)


class RawRecorder:
    """
    Follows a collection, and gives its experience as it would be without the normaliser.

    :param env: The outermost env.
    :param normalizer: The ``VecNormalize`` in it.
    """

    def __init__(self, env: VecEnv, normalizer: VecNormalize) -> None:
        self.env, self._normalizer = env, normalizer
        outside = []
        while env is not normalizer:
            assert isinstance(env, VecEnvWrapper)
            outside.append(env)
            env = env.venv
        stackers = [wrapper for wrapper in outside if isinstance(wrapper, VecFrameStack)]
        self._stacker = stackers[-1] if stackers else None
        self._unknown = [each for each in outside if type(each) not in _UNDERSTOOD_WRAPPERS] + stackers[:-1]
        keys: Any = (normalizer.norm_obs_keys or [None]) if normalizer.norm_obs else []
        self._stacks = {key: self._stack_of(key) for key in keys}
        self._left_at: tuple[Any, Any] = (None, None)

    def _stack_of(self, key: str | None) -> _Stack:
        if self._stacker is None:
            return _Stack()
        stacked: Any = self._stacker.stacked_obs
        if key is not None:
            stacked = stacked.sub_stacked_observations[key]
        axis = -len(stacked.stacked_shape) if stacked.channels_first else -1
        return _Stack(stacked.n_stack, axis, stacked.stacked_obs.dtype)

    def _convert(self, function: Any, observations: Any) -> Parts:
        """Apply one of the normaliser's methods to each frame of the keys that it normalises."""
        parts = _parts(observations)
        if not self._stacks:
            return {}
        frames = _parts(function(_whole({key: each.split(parts[key]) for key, each in self._stacks.items()})))
        return {key: each.join(frames[key]) for key, each in self._stacks.items()}

    def _check_followed(self, seen: Any) -> None:
        """Refuse a wrapper outside the normaliser that does to observations what replay would not."""
        if not self._unknown:
            return
        parts, expected = _parts(seen), _parts(self._normalizer.normalize_obs(self._normalizer.old_obs))
        for key, each in self._stacks.items():
            shape = each.join([expected[key]] * each.n_frames).shape
            if key not in parts or parts[key].shape != shape or np.any(each.split(parts[key])[-1] != expected[key]):
                names = " or ".join(type(wrapper).__name__ for wrapper in self._unknown)
                raise ValueError(
                    f"{names} changes observations after VecNormalize, so ACER cannot normalise them anew for replay; "
                    "make VecNormalize the outermost wrapper"
                )

    def _position(self) -> tuple[Any, Any]:
        """Objects of which a step replaces the first and a reset the second. A reset may reuse the first."""
        return self._normalizer.old_obs, self._normalizer.returns

    def start(self, seen: Any) -> None:
        """Begin a collection at the observations ``seen``."""
        if any(now is not then for now, then in zip(self._position(), self._left_at, strict=True)):
            # The env was reset, or stepped by someone else. Earlier frames are known only as the policy sees them.
            self._check_followed(seen)
            earlier, raw = self._convert(self._normalizer.unnormalize_obs, seen), _parts(self._normalizer.old_obs)
            self._current = {}
            for key, each in self._stacks.items():
                frames = each.split(np.where(_parts(seen)[key] == 0, np.nan, earlier[key]))
                self._current[key] = each.push(each.join(np.roll(frames, 1, axis=0)), raw[key])
        self._observations: list[Parts] = []
        self._finals: dict[tuple[int, int], Parts] = {}
        self._rewards: list[np.ndarray] = []
        self._variances: list[float] = []

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        """Step the env. Between steps its wrappers are as they were, for callbacks that walk them."""
        tap = _FinalObservationTap(self._normalizer.venv)
        self._normalizer.venv = tap  # type: ignore[assignment]
        try:
            result = self.env.step(actions)
        finally:
            self._normalizer.venv = tap.tapped
        self._record(tap.finals, result[2])
        return result

    def _record(self, finals: dict[int, Any], dones: np.ndarray) -> None:
        self._left_at = self._position()
        before, stacks, newest = self._current, self._stacks.items(), _parts(self._normalizer.old_obs)
        for env, final in finals.items():
            if final is not None:
                raw = _parts(final)
                self._finals[len(self._rewards), env] = {
                    key: each.push(before[key][env], np.asarray(raw[key])) for key, each in stacks
                }
        self._current = {key: each.push(before[key], newest[key], dones) for key, each in stacks}
        self._observations.append(before)
        self._rewards.append(self._normalizer.get_original_reward())
        self._variances.append(float(self._normalizer.ret_rms.var))

    def finish(self, rollout: Rollout) -> tuple[Rollout, np.ndarray]:
        """Return the collection with raw observations and rewards, and where a reward is kept as it was seen."""
        self._check_followed(rollout.last.observations)

        def replaced(seen: Inputs, raw: Any) -> Inputs:
            return seen._replace(observations=_whole({**_parts(seen.observations), **raw}))

        finals = [self._finals[step, env] for step, env in np.argwhere(rollout.truncated).tolist()]
        raw = copy.copy(rollout)
        raw.inputs = replaced(rollout.inputs, map_observations(merge_leading, stack(self._observations)))
        raw.last = replaced(rollout.last, self._current)
        # With no rows, but in the raw type.
        raw.finals = replaced(rollout.finals, stack(finals)) if finals else raw.last.take(slice(0))
        changed = self._changed(rollout.rewards)
        raw.rewards = np.where(changed, rollout.rewards, self._rewards).astype(np.float32)
        return raw, changed

    def _changed(self, seen: np.ndarray) -> np.ndarray:
        """Where a callback or an outer wrapper has changed a reward, in a way that is not known."""
        given, limit = np.array(self._rewards), self._normalizer.clip_reward
        if self._normalizer.norm_reward:
            given = np.clip(
                given / np.sqrt(np.array(self._variances) + self._normalizer.epsilon)[:, None], -limit, limit
            )
        return np.abs(seen - given) > 1e-6 * np.abs(seen)

    def normalized(self, observations: Observations, rewards: np.ndarray) -> tuple[Observations, np.ndarray]:
        """Return stored observations and rewards as the policy would see them now."""
        parts = self._convert(self._normalizer.normalize_obs, observations)
        clear_padding(parts)
        # A frame stack holds what it is given in the type of the space, which may be an integer one.
        parts = {key: parts[key].astype(each.dtype, copy=False) for key, each in self._stacks.items()}
        return _whole({**_parts(observations), **parts}), self._normalizer.normalize_reward(rewards)
