"""Envs for worker processes. Zoo's training env cannot be sent to them: it holds open monitor files."""

import copy

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


class EnvFactory:
    """Builds the manager's env, with all its wrappers and no log, in any process."""

    def __init__(self, manager: ExperimentManager) -> None:
        self._spec = gym.spec(manager.env_name.gym_id)
        self._manager = copy.copy(manager)
        # Leave behind what cannot be pickled, and the files that another machine lacks.
        run_only: dict[str, object] = {
            "args": None,
            "callbacks": [],
            "specified_callbacks": [],
            "custom_hyperparams": None,
        }
        vars(self._manager).update(run_only, _entry=None, _hyperparams={}, _statistics=None, trained_agent="")
        self._manager.verbose, self._manager.vec_env_class = 0, DummyVecEnv

    def __call__(self) -> VecEnv:
        gym.registry.setdefault(self._spec.id, self._spec)  # A worker has not imported --gym-packages.
        return self._manager.create_envs(self._manager.n_envs, no_log=True)

    def __repr__(self) -> str:
        return f"EnvFactory({self._spec.id})"
