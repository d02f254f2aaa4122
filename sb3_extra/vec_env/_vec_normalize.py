"""
The adapter for SB3's ``VecNormalize``, whose statistics live in the env and not in the policy.

It saves them with a model and hands them back, freezes them for a generation of the GA, and keeps ACER's replayed
experience in step with them.
"""

import copy
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import WHOLE, Observations, by_key, map_observations, stack, with_parts
from sb3_extra.data.rollout import Rollout, merge_leading

#: Running statistics by the key of a Dict observation, or under ``WHOLE``. Empty where nothing is normalised.
ObservationMoments: TypeAlias = dict[Any, RunningMeanStd]
#: One wrapper's statistics, as JSON.
Saved: TypeAlias = dict[str, Any]

_FIRST_COUNT = RunningMeanStd().count
#: What each wrapper was last given from a model.
_HANDED_OVER: WeakKeyDictionary[VecNormalize, Saved] = WeakKeyDictionary()
# VecTransposeImage touches only uint8 images, which normalised observations never are.
_LEAVE_OBSERVATIONS_ALONE = (VecMonitor, VecCheckNan, VecTransposeImage)


def running_moments(mean: Any, variance: Any, count: float) -> RunningMeanStd:
    running = RunningMeanStd()
    running.mean, running.var, running.count = np.array(mean, np.float64), np.array(variance, np.float64), count
    return running


def plain_moments(running: RunningMeanStd) -> list[Any]:
    """Return the arguments of ``running_moments``, as JSON."""
    return [np.asarray(running.mean).tolist(), np.asarray(running.var).tolist(), float(running.count)]


def statistics_of(normalizer: VecNormalize | None) -> ObservationMoments:
    """Return the wrapper's own objects, not copies."""
    return by_key(normalizer.obs_rms) if normalizer is not None and normalizer.norm_obs else {}


def _wrappers(env: Any) -> list[VecEnvWrapper]:
    """Return the VecEnv wrappers, from the outside in."""
    return [env, *_wrappers(env.venv)] if isinstance(env, VecEnvWrapper) else []


def _normalizers(env: Any) -> list[VecNormalize]:
    return [wrapper for wrapper in _wrappers(env) if isinstance(wrapper, VecNormalize)]


def _as_obs_rms(normalizer: VecNormalize, statistics: ObservationMoments) -> Any:
    keys = statistics_of(normalizer)
    return {key: statistics[key] for key in keys} if isinstance(normalizer.obs_rms, dict) else statistics[WHOLE]


# With a saved model


def saved_statistics(env: VecEnv | None) -> list[Saved]:
    """Return the statistics of each ``VecNormalize`` in ``env``, from the outside in."""
    return list(map(_as_saved, _normalizers(env)))


def _as_saved(normalizer: VecNormalize) -> Saved:
    return {
        "observations": [[key, *plain_moments(each)] for key, each in statistics_of(normalizer).items()],
        "returns": plain_moments(normalizer.ret_rms),
        "settings": {name: float(getattr(normalizer, name)) for name in ("clip_obs", "clip_reward", "epsilon")},
    }


def has_statistics(env: VecEnv | None) -> bool:
    """Tell whether a ``VecNormalize`` in ``env`` has seen an observation."""
    return any(each.count > _FIRST_COUNT for wrapper in _normalizers(env) for each in statistics_of(wrapper).values())


def normalizes_observations(saved: Iterable[Saved]) -> bool:
    return any(each["observations"] for each in saved)


def _shapes(normalizer: VecNormalize) -> dict[Any, tuple[int, ...]]:
    return {key: each.mean.shape for key, each in statistics_of(normalizer).items()}


def require_same_normalization(saved: list[Saved], env: Any, policy_normalizes: bool) -> None:
    """
    Refuse an env in which a trained policy would get other inputs than it was trained on.

    :param saved: The wrappers that the policy was trained under.
    :param policy_normalizes: Whether the policy has statistics of its own.
    """
    needed = [{key: np.shape(mean) for key, mean, *_ in each["observations"]} for each in saved if each["observations"]]
    found = [_shapes(each) for each in _normalizers(env) if each.norm_obs]
    if needed and not found:
        raise ValueError(
            "the policy was trained under VecNormalize, and would act wrongly on this env's raw observations. Wrap the "
            "env in VecNormalize: a new one is given the saved statistics"
        )
    if saved and needed != found:
        raise ValueError(
            f"the policy was trained under VecNormalize wrappers for the observation keys and shapes {needed}, but "
            f"this env has them for {found}. Wrap the env as it was wrapped in training"
        )
    if found and not needed and policy_normalizes:
        raise ValueError(
            "the policy normalises raw observations by itself, so this env's VecNormalize would normalise them twice. "
            "Remove that wrapper, or give it norm_obs=False"
        )


def hand_over(saved: list[Saved], env: VecEnv) -> None:
    """Give saved statistics to each matching wrapper, unless it has statistics of its own."""
    for for_observations in (True, False):
        states = [each for each in saved if bool(each["observations"]) == for_observations]
        normalizers = [each for each in _normalizers(env) if bool(each.norm_obs) == for_observations]
        for state, normalizer in zip(states, normalizers, strict=False):
            if not _has_own_statistics(normalizer):
                _restore(normalizer, state)
            elif _as_saved(normalizer)["observations"] != state["observations"]:
                warnings.warn(
                    "the env's VecNormalize keeps its own statistics, which are not those that the model was saved "
                    "with. A new VecNormalize would be given the saved ones",
                    stacklevel=2,
                )


def _has_own_statistics(normalizer: VecNormalize) -> bool:
    """Tell whether the wrapper was stepped or loaded, and does not just hold what another model has given it."""
    is_new = not normalizer.old_reward.size and normalizer.ret_rms.count <= _FIRST_COUNT
    return not is_new and _HANDED_OVER.get(normalizer) != _as_saved(normalizer)


def _restore(normalizer: VecNormalize, state: Saved) -> None:
    vars(normalizer).update(state["settings"], ret_rms=running_moments(*state["returns"]))
    if state["observations"]:
        statistics = {key: running_moments(*moments) for key, *moments in state["observations"]}
        normalizer.obs_rms = _as_obs_rms(normalizer, statistics)
    _HANDED_OVER[normalizer] = _as_saved(normalizer)


# While an algorithm steps the env


def statistics_restorer(normalizer: VecNormalize | None) -> Callable[[], None]:
    """Return a function that puts the wrapper's present statistics back."""
    running = [] if normalizer is None else [normalizer.ret_rms, *statistics_of(normalizer).values()]
    # An update replaces the arrays, so holding on to them is a snapshot.
    snapshots = [(each, dict(vars(each))) for each in running]

    def restore() -> None:
        for each, snapshot in snapshots:
            vars(each).update(snapshot)

    return restore


def frozen_settings(normalizer: VecNormalize | None, statistics: ObservationMoments) -> dict[str, Any]:
    """Return attributes under which any ``VecNormalize`` acts as this one would with ``statistics``, on raw rewards."""
    if normalizer is None:
        return {}
    settings = {name: getattr(normalizer, name) for name in ("norm_obs", "norm_obs_keys", "clip_obs", "epsilon")}
    if normalizer.norm_obs:
        settings["obs_rms"] = _as_obs_rms(normalizer, statistics)
    return {**settings, "training": False, "norm_reward": False}


# For replay. The statistics move on after a step is stored, so it is stored raw and normalised when it is sampled.


def is_outermost(normalizer: VecNormalize, env: VecEnv) -> bool:
    """Tell whether the policy gets the observations just as ``normalizer`` gives them."""
    wrappers = _wrappers(env)
    return all(type(each) in _LEAVE_OBSERVATIONS_ALONE for each in wrappers[: wrappers.index(normalizer)])


def normalized_observations(normalizer: VecNormalize, observations: Observations) -> Observations:
    """Return a raw batch as the policy would see it now. Other parts of a Dict, such as images, are not copied."""
    if not isinstance(observations, dict):
        return normalizer.normalize_obs(observations) if normalizer.norm_obs else observations
    return {**observations, **normalizer.normalize_obs({key: observations[key] for key in statistics_of(normalizer)})}  # type: ignore[dict-item]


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
    Follows one rollout, and gives its experience as it would be without the normaliser.

    :param env: The outermost env.
    :param normalizer: The ``VecNormalize`` in it.
    :param with_observations: Whether to record raw observations too, or only raw rewards.
    """

    def __init__(self, env: VecEnv, normalizer: VecNormalize, with_observations: bool) -> None:
        self._env, self._normalizer = env, normalizer
        self._keys = list(statistics_of(normalizer)) if with_observations else []
        self._observations: list[Any] = []
        self._finals: dict[tuple[int, int], Any] = {}
        self._rewards: list[np.ndarray] = []
        self._variances: list[float] = []

    def _recorded_parts(self, observations: Any) -> dict[Any, np.ndarray]:
        return {key: np.array(by_key(observations)[key]) for key in self._keys}

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        """Step the env. Between steps its wrappers are as they were, for callbacks that walk them."""
        normalizer, step = self._normalizer, len(self._rewards)
        self._observations.append(self._recorded_parts(vars(normalizer).get("old_obs")))
        tap = _FinalObservationTap(normalizer.venv)
        normalizer.venv = tap  # type: ignore[assignment]
        try:
            result = self._env.step(actions)
        finally:
            normalizer.venv = tap.tapped
        for env, final in tap.finals.items():
            if final is not None:
                self._finals[step, env] = self._recorded_parts(final)
        self._rewards.append(normalizer.get_original_reward())
        self._variances.append(float(normalizer.ret_rms.var))
        return result

    def finish(self, rollout: Rollout) -> tuple[Rollout, np.ndarray]:
        """Return a raw copy of the rollout, and where a reward in it had to be kept as it was seen."""

        def replaced(seen: Inputs, raw: Any) -> Inputs:
            return seen._replace(observations=with_parts(seen.observations, raw))

        finals = [self._finals[step, env] for step, env in np.argwhere(rollout.truncated).tolist()]
        raw = copy.copy(rollout)
        raw.inputs = replaced(rollout.inputs, map_observations(merge_leading, stack(self._observations)))
        raw.last = replaced(rollout.last, self._recorded_parts(self._normalizer.old_obs))
        # With no rows, but in the raw type.
        raw.finals = replaced(rollout.finals, stack(finals)) if finals else raw.last.take(slice(0))
        changed = self._changed(rollout.rewards)
        raw.rewards = np.where(changed, rollout.rewards, self._rewards).astype(np.float32)
        return raw, changed

    def _changed(self, seen: np.ndarray) -> np.ndarray:
        """Return where a callback or an outer wrapper has changed a reward, in a way that is not known."""
        given, normalizer = np.array(self._rewards), self._normalizer
        if normalizer.norm_reward:
            deviations = np.sqrt(np.array(self._variances) + normalizer.epsilon)
            given = np.clip(given / deviations[:, None], -normalizer.clip_reward, normalizer.clip_reward)
        return np.abs(seen - given) > 1e-6 * np.abs(seen)
