"""
Every learning argument reaches the result, and so do a schedule's later values.

The arguments come from each class's signature. A new one needs a line in ``CHANGES``, or in ``NOT_FOR_LEARNING``.
"""

import inspect

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import Schedule

from tests.contract.base import ContractBase
from tests.helpers import ToyEnv, toy_envs, weights

BOX = spaces.Box(-3, 3, (2,), np.float32)


class Change:
    """
    Two values of an argument that must give different results.

    :param env: Arguments for ``toy_envs``, such as ``env_class``. By default the actions are ``BOX``.
    :param policy: The policy to train.
    :param given: Other arguments, under which this one matters. Those that a class does not take are left out.
    """

    def __init__(self, first, second, *, env=None, policy="MlpPolicy", **given):
        self.first, self.second, self.policy, self.given = first, second, policy, given
        self.env = {"action_space": BOX, **(env or {})}


class TiltedBuffer(RolloutBuffer):
    def __init__(self, *args, tilt=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.tilt = tilt

    def compute_returns_and_advantage(self, last_values, dones):
        self.rewards += self.tilt * self.observations[..., 0]
        super().compute_returns_and_advantage(last_values, dones)


class UnevenEnv(ToyEnv):
    """Episodes differ in length."""

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation, reward, terminated or self.np_random.random() < 0.3, *rest


def first_coordinate(observation, info):
    return observation[:1]


NOT_FOR_LEARNING = {
    *("policy", "env", "_init_setup_model"),
    "use_masking",  # the envs of the masked variants refuse what it rules out
    *("stats_window_size", "tensorboard_log", "verbose"),
    *("fast_path", "device", "n_workers", "backend", "env_factory", "worker_timeout", "ray_address"),
}
NOVELTY = {"novelty_weight": 1.0, "population_size": 8, "n_parents": 4, "n_neighbors": 2, "n_elite_episodes": 0}
#: By the argument's name, or by "Class.name" where one class needs its own.
CHANGES = {
    "seed": Change(0, 1),
    "policy_kwargs": Change({"net_arch": [4]}, {"net_arch": [5]}),
    "norm_obs": Change(False, True),
    # The gradient methods
    "norm_reward": Change(False, True, normalize_advantage=False),
    "norm_action": Change(False, True),
    "learning_rate": Change(1e-3, 1e-4, critic_update="adam"),
    "n_steps": Change(8, 4),
    "batch_size": Change(8, 4, critic_update="adam"),
    "gamma": Change(0.99, 0.5),
    "gae_lambda": Change(0.95, 0.5),
    "normalize_advantage": Change(True, False, ent_coef=0.5),
    "ent_coef": Change(0.0, 0.5, learn_std=True),
    "bound_coef": Change(0.0, 1.0, env={"action_space": spaces.Box(-0.3, 0.3, (2,))}),
    "ACER.bound_coef": Change(0.0, 1.0, policy_kwargs={"log_std_init": 2}),
    "vf_coef": Change(0.5, 0.0),
    "max_grad_norm": Change(100.0, 1e-3),
    "target_kl": Change(0.05, 1e-7),
    "use_sde": Change(False, True),
    "sde_sample_freq": Change(-1, 2, use_sde=True),
    "rollout_buffer_class": Change(None, TiltedBuffer),
    "rollout_buffer_kwargs": Change(None, {"tilt": 2.0}, rollout_buffer_class=TiltedBuffer),
    "sequence_length": Change(None, 2, policy="MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4}),
    # PPO
    "PPOPenalty.target_kl": Change(0.05, 1e-7, learning_rate=0.01),
    "PPO.target_kl": Change(0.05, 1e-9, learning_rate=0.01),
    "n_epochs": Change(2, 3),
    "initial_beta": Change(1.0, 100.0),
    "adaptive_beta": Change(True, False),
    "clip_range": Change(0.5, 1e-4),
    "clip_range_vf": Change(0.5, 1e-4),
    "early_stop_kl": Change(0.5, 1e-9),
    "recompute_advantage": Change(False, True),
    # TRPO, NPG and vine
    "cg_max_steps": Change(3, 1),
    "cg_damping": Change(0.1, 1.0),
    "sub_sampling_factor": Change(1, 2),
    "critic_update": Change("adam", "trust_region"),
    "n_critic_updates": Change(2, 1),
    "critic_epsilon": Change(0.01, 0.001, critic_update="trust_region"),
    "line_search_shrinking_factor": Change(0.8, 0.3, target_kl=1.0, ent_coef=-5.0),
    "line_search_max_iter": Change(10, 1, target_kl=1.0, ent_coef=-5.0),
    "step_size": Change(0.01, 0.001),
    "n_branch_states": Change(4, 2),
    "n_branches": Change(3, 2),
    "branch_length": Change(2, 1),
    # ACKTR
    "vf_fisher_coef": Change(1.0, 3.0),
    "kfac_clip": Change(1e-3, 1e-4),
    "kfac_update": Change(2, 100),
    "kfac_damping": Change(0.01, 0.1),
    "kfac_decay": Change(0.95, 0.1),
    "momentum": Change(0.0, 0.5),
    # ACER
    "replay_ratio": Change(2, 1),
    "buffer_size": Change(100, 16),
    "learning_starts": Change(0, 40),
    "n_replay_segments": Change(2, 3),
    "correction_term": Change(10.0, 0.5),
    "trust_region": Change(True, False, delta=0.0),
    "delta": Change(100.0, 0.0),
    "alpha": Change(0.99, 0.1, delta=0.0),
    "q_coef": Change(0.5, 0.0),
    "use_q_opc": Change(True, False, learning_rate=0.01),
    "n_sdn_samples": Change(5, 2),
    "learn_std": Change(False, True),
    # DeepGA
    "population_size": Change(4, 5),
    "n_parents": Change(3, 1),
    "mutation_std": Change(0.1, 0.3),
    "n_eval_episodes": Change(1, 2),
    "n_elite_candidates": Change(2, 3),
    "n_elite_episodes": Change(1, 2),
    "rerank_parents": Change(False, True, n_parents=3, n_elite_candidates=4),
    "common_env_seeds": Change(False, True),
    "max_episode_steps": Change(9, 3),
    "recombination": Change(False, True),
    "n_record_episodes": Change(0, 8),
    "alive_bonus_offset": Change(0.0, -100.0, env={"env_class": UnevenEnv}),
    # Both positive: novelty search draws random numbers, so that any weight gives another result than zero.
    "novelty_weight": Change(1.0, 0.1, **NOVELTY),
    "behavior_fn": Change(None, first_coordinate, **NOVELTY),
    "n_neighbors": Change(1, 20, **NOVELTY),
    "archive_probability": Change(0.0, 1.0, **NOVELTY),
}


def takes_a_schedule(parameter):
    """By its annotation, whether that is a type or a string."""
    return any(name in str(parameter.annotation) for name in ("Schedule", str(Schedule).split(".")[-1]))


class ArgumentContract(ContractBase):
    def pytest_generate_tests(self, metafunc):
        parameters = inspect.signature(self.algorithm).parameters
        names = [name for name in parameters if name not in NOT_FOR_LEARNING]
        if "learning_argument" in metafunc.fixturenames:
            metafunc.parametrize("learning_argument", names)
        if "scheduled_argument" in metafunc.fixturenames:
            scheduled = [name for name in names if takes_a_schedule(parameters[name])]
            assert scheduled, f"no argument of {self.algorithm.__name__} is annotated as a schedule"
            metafunc.parametrize("scheduled_argument", scheduled)

    def change_of(self, name):
        change = CHANGES.get(f"{self.algorithm.__name__}.{name}", CHANGES.get(name))
        assert change, f"add {name!r} to CHANGES or to NOT_FOR_LEARNING in tests/contract/arguments.py"
        return change

    def result_with(self, name, value, fast_path):
        """The weights, and the last actions: a population can change while its elite stays."""
        change = self.change_of(name)
        if "Lstm" in change.policy:
            self.require_memory()
        given = {key: each for key, each in change.given.items() if self.takes(key)}
        arguments = {"policy_kwargs": {"net_arch": [8]}, "fast_path": fast_path, **given, name: value}
        env = toy_envs(**change.env)
        model = self.make(env, change.policy, **arguments).learn(self.steps)
        return np.concatenate([weights(model), *(each.unwrapped.actions[-1].ravel() for each in env.envs)])

    def assert_differ(self, name, first, second, fast_path):
        one, other = (self.result_with(name, value, fast_path) for value in (first, second))
        assert one.shape != other.shape or np.abs(one - other).max() > 1e-6, f"{name} made no difference"

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_an_argument_changes_the_result(self, learning_argument, fast_path):
        change = self.change_of(learning_argument)
        self.assert_differ(learning_argument, change.first, change.second, fast_path)

    @pytest.mark.parametrize("fast_path", [True, False])
    def test_a_schedules_later_values_change_the_result(self, scheduled_argument, fast_path):
        change = self.change_of(scheduled_argument)

        def schedule(left):
            return change.first if left > 0.55 else change.second

        self.assert_differ(scheduled_argument, lambda left: change.first, schedule, fast_path)
