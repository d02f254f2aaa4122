"""TRPO with the vine sampler."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_extra.common.arguments import Rule, extends_signature, integer
from sb3_extra.common.rollout import Batch, Rollout, time_limit_observations
from sb3_extra.data.observations import stack
from sb3_extra.trpo._surrogates import Surrogate, Vine
from sb3_extra.trpo._trpo import TRPO
from sb3_extra.vec_env._finite import InputGuard
from sb3_extra.vec_env._time_travel import TimeTraveller

Step = Callable[[np.ndarray], VecEnvStepReturn]


class _StopRequestedError(Exception):
    """A callback returned False in the middle of a branch."""


class VineTRPO(TRPO):
    """
    TRPO with the paper's second sampler (Schulman et al. 2015, section 5.2).

    From some states of each rollout it restores the env and tries several actions, each followed by a short branch
    with the same random numbers. Branch steps count as timesteps, and stay out of the episode statistics.

    Classic control, MuJoCo, Atari and LunarLander can be restored as they are. Any other env needs two methods:
    ``get_snapshot()``, which returns a copy of its state, and ``restore_snapshot(snapshot)``, which may be given the
    same snapshot many times. Its ``np_random``, its time limit and its wrappers are restored for it.

    :param n_branch_states: States to branch from in each rollout, rounded up to a multiple of the number of envs. At
        most all states are used.
    :param n_branches: Actions to try in each. Of a Discrete space with no more than this, each is tried once.
    :param branch_length: The most steps in a branch, after which the critic estimates the rest.
    :param kwargs: TRPO's arguments.
    """

    algorithm_name = "VineTRPO"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **TRPO.argument_rules,
        "n_branch_states": integer(1),
        "n_branches": integer(2),
        "branch_length": integer(1),
    }

    _vine: Vine | None = None

    @extends_signature(TRPO.__init__)
    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        *,
        n_branch_states: int = 128,
        n_branches: int = 4,
        branch_length: int = 16,
        **kwargs: Any,
    ) -> None:
        self.n_branch_states = n_branch_states
        self.n_branches = n_branches
        self.branch_length = branch_length
        super().__init__(policy, env, learning_rate, **kwargs)
        # Here and not on ``load``, whose env may be there only to be played in.
        if self.env is not None and kwargs.get("_init_setup_model", True):
            TimeTraveller(self.env).check()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_traveller", "_branch_steps", "_vine"]

    def _collect(self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer) -> Rollout | None:
        self._traveller = TimeTraveller(env)
        self._traveller.check()
        n_times = math.ceil(self.n_branch_states / env.num_envs)
        self._branch_steps = set(self._rng.permutation(rollout_buffer.buffer_size)[:n_times].tolist())
        return super()._collect(env, callback, rollout_buffer)

    def _before_step(self, step: int) -> None:
        if step in self._branch_steps:
            self._traveller.save(step)

    def _finish_rollout(self, rollout: Rollout, buffer: RolloutBuffer, callback: BaseCallback) -> bool:
        super()._finish_rollout(rollout, buffer, callback)
        times = sorted(self._branch_steps)
        try:
            with self._traveller.detour() as step:
                vines = [self._grow(time, rollout.parameters[time], step, callback) for time in times]
        except _StopRequestedError:
            return False
        actions, log_proposal, returns = (np.concatenate(part, axis=1) for part in zip(*vines, strict=True))
        advantages = returns - returns.mean(axis=0)
        if self.normalize_advantage:
            advantages /= advantages.std() + 1e-8
        rows = np.arange(rollout.rewards.size).reshape(rollout.rewards.shape)[times].ravel()
        self._vine = Vine(rows, actions, log_proposal, advantages, rollout.rewards.size)
        return True

    def _surrogate(self, batch: Batch) -> Surrogate:
        if self._vine is None:
            raise RuntimeError("VineTRPO.train() needs the branches that collect_rollouts() makes")
        return self._vine

    def _grow(
        self, time: int, parameters: np.ndarray, step: Step, callback: BaseCallback
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Branch from every env's state at ``time``. Return the first actions, their log q and their returns."""
        family, space = self._family, self.action_space
        if isinstance(space, spaces.Discrete) and space.n <= self.n_branches:
            first_actions = np.stack([np.full((self.n_envs, 1), action) for action in range(space.n)])
            log_proposal = np.zeros(first_actions.shape[:2])
        else:
            draws = family.noise(self._rng, self.n_branches, self.n_envs)
            first_actions = np.stack([family.sample(parameters, draw) for draw in draws])
            log_proposal = np.stack([family(parameters).log_prob(actions) for actions in first_actions])
        # Common random numbers: the policy's noise is shared here, and the env's generator is in the snapshot.
        noise = family.noise(self._rng, self.branch_length - 1, self.n_envs)
        returns = []
        for actions in first_actions:
            self._traveller.restore(time)
            returns.append(self._branch_returns(actions, noise, step, callback))
        return first_actions, log_proposal, np.stack(returns)

    def _branch_returns(self, actions: np.ndarray, noise: np.ndarray, step: Step, callback: BaseCallback) -> np.ndarray:
        """Take ``actions`` and then follow the policy. Return each env's discounted return."""
        guard = InputGuard(self._vec_normalize_env)
        returns, discounts = np.zeros(self.n_envs), np.ones(self.n_envs)
        # Callbacks count episodes by ``dones``, and a branch's end is no episode's.
        no_dones = np.zeros(self.n_envs, dtype=bool)
        for index in range(self.branch_length):
            clipped_actions = self._adapter.actions(actions, self.policy.squash_output)
            new_obs, rewards, dones, infos = step(clipped_actions)
            self.num_timesteps += self.n_envs
            any_done = np.count_nonzero(dones)
            guard.check(self.num_timesteps, new_obs, rewards, infos, dones.nonzero()[0].tolist())
            if not self._notify(callback, actions, clipped_actions, new_obs, rewards, no_dones, infos):
                raise _StopRequestedError

            returns += discounts * rewards.astype(np.float32)  # as the rollout buffer holds them
            discounts *= self.gamma
            if any_done:
                if finals := time_limit_observations(dones, infos):
                    values = self._state_values(self._adapter.observations(stack(list(finals.values()))))
                    returns[list(finals)] += discounts[list(finals)] * values
                discounts[dones] = 0.0
                if not discounts.any():
                    return returns
            observations = self._adapter.observations(new_obs)
            if index < len(noise):
                actions = self._family.sample(self._bound_networks().actor.outputs(observations), noise[index])
        return returns + discounts * self._state_values(observations)
