"""Reading a VecEnv's action masks: from ``action_masks()``, from the observation, or from the info."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_extra.data.actions import choice_sizes
from sb3_extra.data.masks import INFO, MASK_KEY, METHOD, OBSERVATION, MaskLayout
from sb3_extra.data.spaces import space_parts
from sb3_extra.vec_env._access import uses_methods_of
from sb3_extra.vec_env._layers import vec_layers, visit
from sb3_extra.vec_env._taps import FINAL_MASK_KEY, MASK_METHOD, report_final_masks, stop_reporting_final_masks


def mask_source_of(env: VecEnv) -> str | None:
    """Return where ``env`` offers masks, as far as that can be told without a reset."""
    if not choice_sizes(env.action_space):
        return None
    has_method: list[bool] = []
    with suppress(Exception):  # other libraries' VecEnvs fail to look an attribute up in many ways
        if env.has_attr(MASK_METHOD):
            return METHOD
        has_method = visit(env, _has_masks)
    if any(has_method) and not all(has_method):
        raise ValueError(
            f"env {has_method.index(False)} has no action_masks(), but env {has_method.index(True)} has. Give every "
            "env that method, or pass use_masking=False"
        )
    return OBSERVATION if MASK_KEY in space_parts(env.observation_space) else None


def _has_masks(env: gym.Env) -> bool:
    with suppress(AttributeError):
        return callable(env.get_wrapper_attr(MASK_METHOD))
    return False


class MaskReader:
    """Gets the envs' masks, and names an env that has none, a wrong one, or one without a legal action."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self._layout, self._source = env, MaskLayout(env.action_space), mask_source_of(env) or INFO
        #: The masks in the infos of the present states. None if the envs have not been stepped since their reset.
        self.info_masks: list[Any] | None = None
        #: For each final state so far, whether its mask could be read.
        self.are_finals_known: list[bool] = []
        self._noted_infos: Any = None
        self._wants_finals = False

    def note_step(self, infos: Sequence[dict[str, Any]], dones: np.ndarray) -> None:
        if self._source == INFO and infos is not self._noted_infos:
            # The info of a step that ends an episode is the final state's, and the env has been reset since.
            firsts, self._noted_infos = vec_layers(self._env)[-1].reset_infos, infos
            present = [firsts[env] if done else infos[env] for env, done in enumerate(dones)]
            self.info_masks = [deepcopy(info.get(MASK_KEY)) for info in present]

    def read(self, observations: Any, timestep: int) -> np.ndarray:
        """Return the masks of the envs' present states, which show ``observations``."""
        if self._source == METHOD:
            masks = self._env.env_method(MASK_METHOD)
        elif self._source == OBSERVATION:
            masks = observations[MASK_KEY]
        else:
            masks = self._from_infos(timestep)
        return self._layout.rows(masks, lambda env: f"the action mask of env {env} at timestep {timestep}")

    def _from_infos(self, timestep: int) -> list[Any]:
        masks = self.info_masks or [info.get(MASK_KEY) for info in vec_layers(self._env)[-1].reset_infos]
        if lacking := [env for env, mask in enumerate(masks) if mask is None]:
            raise ValueError(
                f"env {lacking[0]} has no action_masks() at timestep {timestep}, and no {MASK_KEY!r} in its "
                "observation or its info. A model with use_masking=True needs one of these: add the method, or wrap "
                "the env in sb3-contrib's ActionMasker"
            )
        return masks

    @contextmanager
    def catching_finals(self) -> Iterator[None]:
        """Within the block, have the envs report the mask of the state in which a time limit ends an episode."""
        self._wants_finals, wrappers = True, vec_layers(self._env)[:-1]
        # A wrapper with an ``env_method`` of its own may make the masks, or change those of the envs.
        if self._source != METHOD or not all(uses_methods_of(each, VecEnvWrapper, "env_method") for each in wrappers):
            yield
            return
        visit(self._env, report_final_masks)
        try:
            yield
        finally:
            # If a worker has died, its own error is on the way.
            with suppress(EOFError, BrokenPipeError, ChildProcessError):
                visit(self._env, stop_reporting_final_masks)

    def finals(self, envs: list[int], infos: Sequence[dict[str, Any]], timestep: int) -> np.ndarray:
        """Return the masks of these envs' final states. One that cannot be read allows everything."""
        masks = [self._final_mask(infos[env]) for env in envs]
        self.are_finals_known += [mask is not None for mask in masks]
        if self._wants_finals and not all(self.are_finals_known):
            warnings.warn(
                "the action mask of a state in which a time limit ends an episode cannot be read in this VecEnv, so "
                f"the step into that state is not learned from. Have the env put it into info[{FINAL_MASK_KEY!r}]",
                stacklevel=2,
            )
        masks = [np.ones(self._layout.size, bool) if mask is None else mask for mask in masks]
        return self._layout.rows(masks, lambda row: f"the final mask of env {envs[row]} at timestep {timestep}", True)

    def _final_mask(self, info: dict[str, Any]) -> Any:
        if self._source == OBSERVATION:
            return info["terminal_observation"][MASK_KEY]
        return info.get(MASK_KEY if self._source == INFO else FINAL_MASK_KEY)
