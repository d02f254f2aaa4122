"""The one way in which an algorithm steps a VecEnv."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.observations import stack
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.vec_env._finite import InputGuard

StepFunction = Callable[[np.ndarray], VecEnvStepReturn]


class Step(NamedTuple):
    """One step of all envs, under SB3's names for a callback's locals."""

    actions: np.ndarray
    clipped_actions: np.ndarray
    new_obs: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]

    def as_locals(self, n_steps: int | None) -> dict[str, Any]:
        return dict(zip(_LOCALS, (*self, n_steps), strict=True))


_LOCALS = (*Step._fields, "n_steps")


class Stepper:
    """
    Translates between a policy and a VecEnv, and refuses input that is not finite.

    On such input the normaliser gets back the statistics that it had when the stepper was made.

    :param env: The env, with all its wrappers.
    :param squashed: Whether the policy's Box actions lie in [-1, 1], and not in the space's bounds.
    :param step: Steps ``env``, for a caller that has something to do around each step.
    """

    def __init__(self, env: VecEnv, squashed: bool = False, step: StepFunction | None = None) -> None:
        self._squashed, self._step = squashed, step or env.step
        self._adapter = SpaceAdapter(env.observation_space, env.action_space)
        self._guard = InputGuard(unwrap_vec_normalize(env))
        #: The envs whose episodes ended in the latest step.
        self.ended: list[int] = []

    def check_reset(self, observations: Any, timestep: int) -> None:
        self._guard.check(timestep, observations)

    def inputs(self, observations: Any) -> Inputs:
        """Return the policy's inputs in the envs' present states, which show ``observations``."""
        return Inputs(self._adapter.observations(observations))

    def step(self, actions: np.ndarray, timestep: int) -> Step:
        """Take a policy's actions. ``timestep`` is the count after this step, for messages."""
        clipped_actions = self._adapter.actions(actions, self._squashed)
        new_obs, rewards, dones, infos = self._step(clipped_actions)
        self.ended = ended = dones.nonzero()[0].tolist()
        self._guard.check(timestep, new_obs, rewards, infos, ended)
        return Step(actions.reshape(clipped_actions.shape), clipped_actions, new_obs, rewards, dones, infos)

    def cut_short(self, step: Step) -> tuple[list[int], Inputs] | None:
        """Return the envs whose episodes a time limit has just ended, and their true final states, if there are any."""
        finals = {
            env: info["terminal_observation"]
            for env in self.ended
            if (info := step.infos[env]).get("TimeLimit.truncated") and info.get("terminal_observation") is not None
        }
        return (list(finals), Inputs(self._adapter.observations(stack(list(finals.values()))))) if finals else None
