"""Returning a whole VecEnv to an earlier step, and taking detours that leave no trace."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_extra.vec_env._batched import BatchedVecEnv
from sb3_extra.vec_env._copies import quick_copies
from sb3_extra.vec_env._layers import visit
from sb3_extra.vec_env._snapshots import Restore, has_own_snapshots, save_attributes, save_wrapper, simulator_saver
from sb3_extra.vec_env._taps import env_layers

_KEEPER = "_sb3_extra_keeper"


class _Keeper:
    """Holds snapshots of a stack of layers, beside them: in the worker, if that is where they are."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        self._snapshots: dict[Hashable, list[Restore]] = {}
        self._monitors = [layer for layer in layers if isinstance(layer, Monitor | VecMonitor)]
        self._muted: list[dict[str, Any]] = []

    def __call__(self, method: str, *args: Any) -> str | None:
        """Call a method, and return its complaint if any: an exception would kill a ``SubprocVecEnv``'s worker."""
        try:
            getattr(self, method)(*args)
        except ValueError as error:
            return str(error)
        return None

    def check(self) -> None:
        """Raise what ``save`` would. A simulator may have no state before its first reset, so none is asked for it."""
        for layer in self._layers:
            if not isinstance(layer, gym.Wrapper | VecEnvWrapper):
                simulator_saver(layer)
            elif layer not in self._monitors and not has_own_snapshots(layer):
                self._save_layer(layer)

    def save(self, key: Hashable, by_reference: bool = False) -> None:
        layers = [layer for layer in self._layers if layer not in self._monitors]
        self._snapshots[key] = [self._save_layer(layer, by_reference) for layer in layers]

    def _save_layer(self, layer: Any, by_reference: bool = False) -> Restore:
        uncopied = [self, *self._layers, vars(layer).get("venv"), *(vars(layer).values() if by_reference else ())]
        if isinstance(layer, VecNormalize):  # its statistics go on
            return save_attributes(layer, uncopied, skip=vars(layer).keys() - {"returns", "old_obs", "old_reward"})
        if isinstance(layer, gym.Wrapper | VecEnvWrapper):
            return save_wrapper(layer, uncopied)
        return simulator_saver(layer)(layer, uncopied)

    def restore(self, key: Hashable) -> None:
        for restore in self._snapshots[key]:
            restore()

    def forget(self) -> None:
        self._snapshots.clear()

    def mute(self) -> None:
        """Give the monitors scratch records and no file."""
        self._muted = [dict(vars(monitor)) for monitor in self._monitors]
        for monitor in self._monitors:
            monitor.results_writer = None
            for name, value in vars(monitor).items():
                if name == "rewards" or name.startswith("episode_"):
                    vars(monitor)[name] = [] if isinstance(value, list) else np.copy(value)

    def unmute(self) -> None:
        for monitor, attributes in zip(self._monitors, self._muted, strict=True):
            vars(monitor).update(attributes)


def _give_keeper(env: gym.Env) -> bool:
    setattr(env, _KEEPER, _Keeper(env_layers(env)))
    return True


class TimeTraveller:
    """
    Snapshots all envs of a VecEnv at once, with their wrappers.

    ``check`` raises if a part of it cannot be restored, with a message that says what to implement.
    """

    def __init__(self, env: VecEnv) -> None:
        self.env = env
        wrappers = []
        while isinstance(env, VecEnvWrapper):
            wrappers.append(env)
            env = env.venv
        if any(isinstance(wrapper, BatchedVecEnv) for wrapper in wrappers):
            raise ValueError("VineTRPO cannot restore the envs in a BatchedVecEnv. Use make_vec_env, or TRPO")
        self._inner, self._keeper = env, _Keeper(wrappers)
        self._normalizers = [wrapper for wrapper in wrappers if isinstance(wrapper, VecNormalize)]
        if not all(visit(env, _give_keeper)):
            raise ValueError(
                f"VineTRPO cannot reach the envs in {type(env).__name__}. "
                "Wrap each in Monitor, as make_vec_env does, or use ParallelVecEnv"
            )

    def _everywhere(self, method: str, *args: Any) -> None:
        for complaint in (self._keeper(method, *args), *self._inner.env_method(_KEEPER, method, *args)):
            if complaint is not None:
                raise ValueError(complaint)

    def check(self) -> None:
        """Raise now what ``save`` would raise later."""
        self._everywhere("check")

    def save(self, key: Hashable) -> None:
        self._everywhere("save", key)

    def restore(self, key: Hashable) -> None:
        self._everywhere("restore", key)

    def forget(self) -> None:
        self._everywhere("forget")

    @contextmanager
    def detour(self) -> Iterator[Callable[[np.ndarray], VecEnvStepReturn]]:
        """
        Yield a ``step`` that no statistics see, for use after a ``restore``. Afterwards the envs are as they were, and
        all snapshots are dropped.
        """
        # Restored layers work on copies. So the originals, which other code may share, stay untouched and come back.
        self._everywhere("save", "present", True)
        self._everywhere("mute")
        try:
            with quick_copies(self.env):
                yield self._unrecorded_step
        finally:
            self._everywhere("unmute")
            self.restore("present")
            self.forget()

    def _unrecorded_step(self, actions: np.ndarray) -> VecEnvStepReturn:
        # Frozen for this step only: a callback may save the normaliser between two steps.
        training = [normalizer for normalizer in self._normalizers if normalizer.training]
        for normalizer in training:
            normalizer.training = False
        try:
            observations, rewards, dones, infos = self.env.step(actions)
        finally:
            for normalizer in training:
                normalizer.training = True
        for info in infos:
            info.pop("episode", None)
        return observations, rewards, dones, infos
