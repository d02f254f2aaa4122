"""The envs of one process. The caller's process has such a group, and so has each worker."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_extra.vec_env._parallel.memory import Layout
from sb3_extra.vec_env._step_loop import Info, StepArrays, step_envs, write_observation
from sb3_extra.vec_env._taps import MASK_METHOD

#: For each env, the parts of its observation that have no shared array. Empty if there are no such parts.
Unshared = list[dict[Any, Any]]
#: By env index, the masks that do not fit the shared array. None if the masks were not read.
OtherMasks = dict[int, Any] | None


class EnvGroup:
    """Envs that are stepped in turn, and write into the shared arrays. A row is an env's index within the group."""

    def __init__(self) -> None:
        self.envs: list[gym.Env] = []
        self._is_closed = False

    def add(self, env: Any) -> None:
        if not isinstance(env, gym.Env):
            from sb3_extra.vec_env._sb3_state import as_gymnasium  # Only here, since it imports torch.

            env = as_gymnasium(env)
        if any(env.unwrapped is other.unwrapped for other in self.envs):
            raise ValueError(
                "two of env_fns returned the same env object. Each must make a new one: "
                "pass `lambda: gym.make(...)`, not `lambda: env`"
            )
        self.envs.append(env)

    def attach(self, layout: Layout, path: str | None, rows: slice) -> None:
        """Take these rows of the arrays in the file at ``path``."""
        shared = self.shared = layout.arrays(path)
        self._layout, self._rows = layout, rows
        self._unshared: dict[Any, list[Any]] = {}
        observations: dict[Any, Any] = {}
        for key, part in shared.observations.items():
            if part is None:
                observations[key] = self._unshared[key] = [None] * len(self.envs)
            else:
                observations[key] = part[rows]
        self._out = StepArrays(observations, shared.rewards[rows], shared.dones[rows])
        self._actions: Any = None if shared.actions is None else shared.actions[rows]
        self._masks = None if shared.masks is None else shared.masks[rows]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a copy, the group's rows would no longer be views of the whole arrays."""
        vars(self).update(state)
        self.attach(self._layout, None, self._rows)

    def reset(self, seeds: Sequence[int | None], options: Sequence[Info]) -> tuple[list[Info], Unshared]:
        infos = []
        for row, env in enumerate(self.envs):
            observation, info = env.reset(seed=seeds[row], **({"options": options[row]} if options[row] else {}))
            write_observation(self._out.observations, row, observation)
            infos.append(info)
        return infos, self._unshared_parts()

    def step(
        self, actions: Any, reset_ended: bool, read_masks: bool
    ) -> tuple[list[Info], dict[int, Info], Unshared, OtherMasks]:
        """
        Step as ``step_envs`` does. The infos of the resets are by env index.

        :param actions: One for each env, or None if they are in the shared array.
        :param read_masks: Whether to read the action masks of the new states too.
        """
        # Copied, since an env may keep its action.
        actions = self._actions.copy() if actions is None else actions
        infos, reset_infos = step_envs(self.envs, actions, self._out, reset_ended)
        if reset_infos:
            reset_infos = {self._rows.start + row: info for row, info in reset_infos.items()}
        return infos, reset_infos, self._unshared_parts(), self._read_masks() if read_masks else None

    def _unshared_parts(self) -> Unshared:
        if not self._unshared:
            return []
        return [{key: deepcopy(part[row]) for key, part in self._unshared.items()} for row in range(len(self.envs))]

    def _read_masks(self) -> OtherMasks:
        shared, others = self._masks, {}
        shape = None if shared is None else shared.shape[1:]
        for row, env in enumerate(self.envs):
            try:
                mask = env.get_wrapper_attr(MASK_METHOD)()
            except Exception:  # Nobody has asked for this mask yet. If anyone does, that call raises the error.
                return None
            if shared is not None and type(mask) is np.ndarray and mask.dtype == bool and mask.shape == shape:
                shared[row] = mask
            else:
                others[self._rows.start + row] = mask
        return others

    def apply(self, function: Callable[[gym.Env], Any], rows: Sequence[int]) -> list[Any]:
        return [function(self.envs[row]) for row in rows]

    def close(self) -> None:
        """Close every env once, even if some fail, and raise the first failure."""
        if self._is_closed:
            return
        self._is_closed, errors = True, []
        for env in self.envs:
            try:
                env.close()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]


# The functions that ``ParallelVecEnv`` has applied. They are here so that a worker unpickles them without SB3.


def get_attr(name: str, env: gym.Env) -> Any:
    return env.get_wrapper_attr(name)


def has_attr(name: str, env: gym.Env) -> bool:
    try:
        env.get_wrapper_attr(name)
    except AttributeError:
        return False
    return True


def set_attr(name: str, value: Any, env: gym.Env) -> None:
    setattr(env, name, value)


def call_method(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], env: gym.Env) -> Any:
    return env.get_wrapper_attr(name)(*args, **kwargs)


def is_wrapped(wrapper_class: type, env: gym.Env) -> bool:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, wrapper_class):
            return True
        env = env.env
    return False
