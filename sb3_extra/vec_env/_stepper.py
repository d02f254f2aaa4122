"""The one way in which an algorithm steps a VecEnv."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import stack
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.vec_env._finite import InputGuard
from sb3_extra.vec_env._masks import MaskReader

StepFunction = Callable[[np.ndarray], VecEnvStepReturn]


@dataclass
class Step:
    """One step of all envs, under SB3's names for a callback's locals."""

    actions: np.ndarray
    clipped_actions: np.ndarray
    new_obs: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]

    def as_locals(self, n_steps: int | None) -> dict[str, Any]:
        return {**vars(self), "n_steps": n_steps}


class Stepper:
    """
    Translates between a policy and a VecEnv, and refuses input that is not finite.

    On such input the normaliser gets back the statistics that it had when the stepper was made.

    :param env: The env, with all its wrappers.
    :param squashed: Whether the policy's Box actions lie in [-1, 1], and not in the space's bounds.
    :param step: Steps ``env``, for a caller that has something to do around each step.
    :param use_masking: Whether inputs carry the envs' action masks.
    """

    def __init__(
        self, env: VecEnv, squashed: bool = False, step: StepFunction | None = None, use_masking: bool = False
    ) -> None:
        self._squashed, self.step_env = squashed, step or env.step
        self._adapter = SpaceAdapter(env.observation_space, env.action_space)
        self._guard = InputGuard(unwrap_vec_normalize(env))
        self.masks = MaskReader(env) if use_masking else None
        #: The envs whose episodes ended in the latest step.
        self.ended: list[int] = []
        #: For messages.
        self.timestep = 0
        #: A recurrent policy's memory after the latest step, and where an episode has started since. Set both to begin.
        self.state: Any = None
        self.starts: Any = None

    def check_reset(self, observations: Any, timestep: int) -> None:
        self.timestep = timestep
        self._guard.check(timestep, observations)

    def inputs(self, observations: Any) -> Inputs:
        """Return the policy's inputs in the envs' present states, which show ``observations``."""
        observations = self._adapter.observations(observations)
        masks = None if self.masks is None else self.masks.read(observations, self.timestep)
        if self.state is None:
            return Inputs(observations, None, masks)
        state = self.state.copy()
        state[self.starts] = 0
        return Inputs(observations, None, masks, state, self.starts)

    def step(self, actions: np.ndarray, timestep: int, state: Any = None) -> Step:
        """Take a policy's actions, after which it remembers ``state``. ``timestep`` is the count after this step."""
        clipped_actions = self._adapter.actions(actions, self._squashed)
        new_obs, rewards, dones, infos = self.step_env(clipped_actions)
        self.timestep, self.ended = timestep, dones.nonzero()[0].tolist()
        if state is not None:
            self.state, self.starts = state, dones.astype(bool)
        self._guard.check(timestep, new_obs, rewards, infos, self.ended)
        if self.masks is not None:
            self.masks.note_step(infos, dones)
        if clipped_actions.dtype != object:  # which holds actions with parts
            actions = actions.reshape(clipped_actions.shape)
        return Step(actions, clipped_actions, new_obs, rewards, dones, infos)

    def cut_short(self, step: Step) -> tuple[list[int], Inputs] | None:
        """Return the envs whose episodes a time limit has just ended, and their true final states, if there are any."""
        finals = {
            env: info["terminal_observation"]
            for env in self.ended
            if (info := step.infos[env]).get("TimeLimit.truncated") and info.get("terminal_observation") is not None
        }
        if not (envs := list(finals)):
            return None
        masks = None if self.masks is None else self.masks.finals(envs, step.infos, self.timestep)
        memory = () if self.state is None else (self.state[envs], np.zeros(len(envs), dtype=bool))
        return envs, Inputs(self._adapter.observations(stack(list(finals.values()))), None, masks, *memory)
