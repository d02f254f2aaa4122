"""TRPO with the vine sampler."""

import math
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from typing_extensions import Unpack

from sb3_extra.common import buffers
from sb3_extra.common.arguments import Rule, inherits_arguments, integer
from sb3_extra.data.batch import Batch
from sb3_extra.data.bounds import bound_penalty
from sb3_extra.data.inputs import Inputs, join
from sb3_extra.data.rollout import Decision, Rollout, merge_leading
from sb3_extra.networks.custom import CustomBackend
from sb3_extra.networks.memory import refuse_recurrent
from sb3_extra.trpo._natural_gradient import SharedArguments
from sb3_extra.trpo._surrogates import Vine
from sb3_extra.trpo._trpo import TRPO
from sb3_extra.vec_env._stepper import Stepper
from sb3_extra.vec_env._time_travel import TimeTraveller


class _Arguments(SharedArguments, total=False):
    line_search_shrinking_factor: float
    line_search_max_iter: int


class _StopRequestedError(Exception):
    """A callback returned False in the middle of a branch."""


@inherits_arguments
class VineTRPO(TRPO):
    """
    TRPO with the paper's second sampler (Schulman et al. 2015, section 5.2).

    From some states of each rollout it restores the env and tries several actions, each followed by a short branch
    with the same random numbers. Branch steps count as timesteps, and stay out of the episode statistics.

    Classic control, text envs, MuJoCo, Atari and LunarLander are restored as they are. Any other env needs two methods:
    ``get_snapshot()``, which returns a copy of its state, and ``restore_snapshot(snapshot)``, which may be given the
    same snapshot many times. Its ``np_random``, its time limit and its wrappers are restored for it.

    :param n_branch_states: States to branch from in each rollout, rounded up to a multiple of the number of envs. At
        most all states are used.
    :param n_branches: Actions to try in each. Where there are no more than this, a stock policy tries each once.
    :param branch_length: The most steps in a branch, after which the critic estimates the rest.
    """

    algorithm_name = "VineTRPO"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **TRPO.argument_rules,
        "n_branch_states": integer(1),
        "n_branches": integer(2),
        "branch_length": integer(1),
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        *,
        n_branch_states: int = 128,
        n_branches: int = 4,
        branch_length: int = 16,
        **kwargs: Unpack[_Arguments],
    ) -> None:
        self.n_branch_states = n_branch_states
        self.n_branches = n_branches
        self.branch_length = branch_length
        super().__init__(policy, env, learning_rate, **kwargs)
        # Here and not on ``load``, whose env may be there only to be played in.
        if self.env is not None and kwargs.get("_init_setup_model", True):
            TimeTraveller(self.env).check()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self.env is not None:
            TimeTraveller(self.env).check()  # before the reset, from which some envs must be followed
        return super()._setup_learn(*args, **kwargs)

    def _check_policy(self, policy: ActorCriticPolicy) -> None:
        refuse_recurrent(policy, self.algorithm_name, "a branch would have to carry the memory of every step before it")

    def _collect(self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer, stepper: Stepper) -> Rollout | None:
        """Collect the trunk, with a snapshot at each time to branch from, and then the branches as its ``extra``."""
        if method := buffers.samples_itself(buffer):
            raise ValueError(f"{method} cannot be honoured: VineTRPO must know which row each branch starts from")
        traveller, clock = TimeTraveller(env), count()
        traveller.check()
        n_times = math.ceil(self.n_branch_states / env.num_envs)
        times = set(self._rng.permutation(buffer.buffer_size)[:n_times].tolist())

        def save_and_step(actions: np.ndarray) -> VecEnvStepReturn:
            if (time := next(clock)) in times:
                traveller.save(time)
            return env.step(actions)

        stepper.step_env = save_and_step
        if (rollout := super()._collect(env, callback, buffer, stepper)) is None:
            return None
        shown = self._step_locals(callback)
        stored_locals, last_step = dict(dict.items(callback.locals)), shown.step
        try:
            rollout.extra = self._grow_vine(rollout, sorted(times), traveller, callback)
        except _StopRequestedError:
            return None
        # ``on_rollout_end`` sees the end of the trunk.
        shown.step = last_step
        callback.update_locals(stored_locals)
        return rollout

    def _grow_vine(self, rollout: Rollout, times: list[int], traveller: TimeTraveller, callback: BaseCallback) -> Vine:
        rows = np.arange(rollout.rewards.size).reshape(rollout.rewards.shape)
        n_listed, branches = self._n_listed_actions(rollout.inputs.take(rows[times].ravel())), []
        with traveller.detour() as step:
            stepper = self._stepper(traveller.env, step)
            for time in times:
                go_back = partial(traveller.restore, time)
                branches.append(self._branch(rollout.inputs.take(rows[time]), go_back, n_listed, stepper, callback))
        actions, log_proposal, returns = (np.concatenate(part, axis=1) for part in zip(*branches, strict=True))
        counts = np.isfinite(log_proposal)
        advantages = returns - returns.mean(axis=0, where=counts)
        if (layout := self._penalized_layout()) is not None:
            # In the trunk's unit: branches whose actions are all clipped alike have no spread of their own.
            penalty = bound_penalty(layout, merge_leading(actions), self.rollout_buffer.advantages, self.bound_coef)
            advantages -= penalty.reshape(advantages.shape)
        if self.normalize_advantage:
            advantages /= advantages.std(where=counts) + 1e-8
        return Vine(rows[times].ravel(), actions, log_proposal, advantages)

    def _check_users_rollout(self) -> None:
        self._current_vine()

    def _current_vine(self) -> Vine:
        if self._rollout is None:
            raise RuntimeError("VineTRPO.train() needs the branches that its own collect_rollouts() makes")
        return self._rollout.extra

    def _judged_inputs(self, batch: Batch) -> Inputs:
        vine = self._current_vine()
        states = batch.inputs.take(np.tile(vine.rows, len(vine.actions)))
        return join([batch.inputs, states._replace(actions=merge_leading(vine.actions))])

    def _surrogate(self, batch: Batch, log_prob: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradients = self._current_vine().surrogate(log_prob[len(batch) :])
        return value, np.pad(gradients, (len(batch), 0))

    def _legal(self, inputs: Inputs) -> np.ndarray:
        return np.ones((inputs.size, spaces.flatdim(self.action_space)), bool) if inputs.masks is None else inputs.masks

    def _n_listed_actions(self, inputs: Inputs) -> int:
        """The most legal actions in any of these states, if each is to be tried once; or else 0."""
        # A policy's own ``forward`` may rule actions out, so it must choose them.
        if not isinstance(self.action_space, spaces.Discrete) or isinstance(self._current_backend(), CustomBackend):
            return 0
        most = int(self._legal(inputs).sum(axis=1).max())
        return most if most <= self.n_branches else 0

    def _first_decisions(self, inputs: Inputs, n_listed: int) -> tuple[list[Decision], np.ndarray]:
        """Return the actions to try in these states, and their log q."""
        backend = self._current_backend()
        if not n_listed:
            draws = backend.family.noise(self._rng, self.n_branches, self.n_envs)
            tries = [backend.act(inputs, draw) for draw in draws]
            return tries, np.stack([backend.log_probs(each) for each in tries])
        legal, outputs = self._legal(inputs), backend.actor.outputs(inputs)
        listed = np.argsort(~legal, axis=1, kind="stable")[:, :n_listed].T
        # A state with fewer legal actions repeats its first, with a weight of zero.
        counts = np.arange(n_listed)[:, None] < legal.sum(axis=1)
        tries = [Decision(actions[:, None], outputs) for actions in np.where(counts, listed, listed[0])]
        return tries, np.where(counts, 0.0, np.inf)

    def _branch(
        self, inputs: Inputs, go_back: Callable[[], None], n_listed: int, stepper: Stepper, callback: BaseCallback
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Branch from the states that ``go_back`` restores. Return the first actions, their log q and their returns."""
        tries, log_proposal = self._first_decisions(inputs, n_listed)
        # Common random numbers: the policy's noise is shared here, and the env's generator is in the snapshot.
        noise = self._current_backend().family.noise(self._rng, self.branch_length - 1, self.n_envs)
        returns = []
        for decision in tries:
            go_back()
            returns.append(self._branch_returns(inputs, decision, noise, stepper, callback))
        return np.stack([each.actions for each in tries]), log_proposal, np.stack(returns)

    def _branch_returns(
        self, inputs: Inputs, decision: Decision, noise: np.ndarray, stepper: Stepper, callback: BaseCallback
    ) -> np.ndarray:
        """Take the ``decision`` and then follow the policy. Return each env's discounted return."""
        returns, discounts, shown = np.zeros(self.n_envs), np.ones(self.n_envs), self._step_locals(callback)
        scaler = self._active_reward_scaler()
        # Callbacks count episodes by ``dones``, and a branch's end is no episode's.
        no_dones = np.zeros(self.n_envs, dtype=bool)
        for index in range(self.branch_length):
            step = stepper.step(decision.actions, self.num_timesteps + self.n_envs)
            self.num_timesteps += self.n_envs
            shown.show(callback, (inputs, decision), {**step.as_locals(None), "dones": no_dones})
            if not callback.on_step():
                raise _StopRequestedError

            rewards = step.rewards.astype(np.float32)  # as the rollout buffer holds them
            returns += discounts * (rewards if scaler is None else scaler.scale(rewards))
            discounts *= self.gamma
            if stepper.ended:
                if truncations := stepper.cut_short(step):
                    envs, finals = truncations
                    returns[envs] += discounts[envs] * self._state_values(finals)
                discounts[step.dones] = 0.0
                if not discounts.any():
                    return returns
            inputs = stepper.inputs(step.new_obs)
            if index < len(noise):
                decision = self._current_backend().act(inputs, noise[index])
        return returns + discounts * self._state_values(inputs)
