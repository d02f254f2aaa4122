"""Reading a VecEnv's action masks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.data.masks import MaskLayout
from sb3_extra.vec_env._layers import visit
from sb3_extra.vec_env._taps import FINAL_MASK_KEY, MASK_METHOD, report_final_masks, stop_reporting_final_masks


def offers_masks(env: VecEnv) -> bool:
    with suppress(Exception):  # other libraries' VecEnvs fail to look an attribute up in many ways
        return env.has_attr(MASK_METHOD)
    return False


def _has_masks(env: gym.Env) -> bool:
    with suppress(AttributeError):
        return callable(env.get_wrapper_attr(MASK_METHOD))
    return False


class MaskReader:
    """Asks the envs for their masks, and names one that has none, a wrong one, or one without a legal action."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self._layout, self._wants_finals = env, MaskLayout(env.action_space), False
        self._is_checked = False

    def read(self, timestep: int) -> np.ndarray:
        """Return the masks of the envs' present states."""
        # Asked first, as an exception would kill a ``SubprocVecEnv``'s worker.
        if not self._is_checked and not offers_masks(self._env):
            index = int(np.argmin(visit(self._env, _has_masks)))
            raise ValueError(
                f"env {index} has no action_masks() at timestep {timestep}, and use_masking=True needs it. "
                "Add the method, or wrap the env in sb3-contrib's ActionMasker"
            )
        self._is_checked, masks = True, self._env.env_method(MASK_METHOD)
        return self._layout.rows(masks, lambda env: f"the action mask of env {env} at timestep {timestep}")

    @contextmanager
    def catching_finals(self) -> Iterator[None]:
        """Within the block, have the envs report the mask of the state in which a time limit ends an episode."""
        self._wants_finals = True
        visit(self._env, report_final_masks)
        try:
            yield
        finally:
            # If a worker has died, its own error is on the way.
            with suppress(EOFError, BrokenPipeError, ChildProcessError):
                visit(self._env, stop_reporting_final_masks)

    def finals(self, envs: list[int], infos: list[dict[str, Any]], before: np.ndarray, timestep: int) -> np.ndarray:
        """Return the masks of these envs' final states. Where one is not reported, the one ``before`` stands in."""
        if self._wants_finals and any(FINAL_MASK_KEY not in infos[env] for env in envs):
            warnings.warn(
                "the action mask of a state in which a time limit ends an episode cannot be read in this VecEnv, so "
                f"that of the state before is used. Have the env put it into info[{FINAL_MASK_KEY!r}]",
                stacklevel=2,
            )
        masks = [infos[env].get(FINAL_MASK_KEY, before[env]) for env in envs]
        return self._layout.rows(masks, lambda row: f"the final mask of env {envs[row]} at timestep {timestep}", True)
