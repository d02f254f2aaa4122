"""What is stored for an update is what really happened: after a failure, and whatever the observations' type."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from tests.contract.base import IN_EVERY_VARIANT, ContractBase
from tests.helpers import Hook, ToyEnv, toy_envs, weights


class Clock(ToyEnv):
    """Observes its step count, and pays the count that the action was chosen at. Fails once at step ``fails_at``."""

    fails_at = None

    def observe(self):
        return np.full(3, self.t, np.float32)

    def step(self, action):
        if self.t == self.fails_at:
            self.fails_at = None
            raise ConnectionError
        observation, _, *rest = super().step(action)
        return observation, self.t - 1.0, *rest


def interrupt(hook):
    if hook.n_calls == 3:
        raise KeyboardInterrupt


class Retyped(gym.ObservationWrapper):
    def __init__(self, dtype, keyed):
        super().__init__(ToyEnv(spaces.Box(0, 9, (3,), np.int64)))
        self.dtype, self.keyed, space = dtype, keyed, spaces.Box(0, 9, (3,), dtype)
        self.observation_space = spaces.Dict(counts=space) if keyed else space

    def observation(self, observation):
        return {"counts": observation.astype(self.dtype)} if self.keyed else observation.astype(self.dtype)


class FailureContract(ContractBase):
    @pytest.mark.parametrize("culprit", ["env", "callback"])
    @IN_EVERY_VARIANT
    def test_learning_after_a_failure_stores_no_false_transition(self, culprit):
        env = toy_envs(3, Clock, length=1000 if self.takes("n_steps") else 9, terminates=True)
        model = self.make(env, **self.unnormalized())
        model.env.envs[2].unwrapped.fails_at = 2 if culprit == "env" else None
        with pytest.raises((ConnectionError, KeyboardInterrupt)):
            model.learn(10**6, Hook(interrupt) if culprit == "callback" else None)
        rewards = []
        model.learn(1, Hook(lambda hook: rewards.append(hook.locals["rewards"].copy())), reset_num_timesteps=False)
        assert not rewards[0].any()
        if isinstance(model, OnPolicyAlgorithm):
            np.testing.assert_array_equal(model.rollout_buffer.observations[..., 0], model.rollout_buffer.rewards)

    @pytest.mark.parametrize("keyed", [False, True])
    def test_normalised_integers_train_as_floats_do(self, keyed):
        def trained(dtype):
            env = VecNormalize(toy_envs(env_class=Retyped, dtype=dtype, keyed=keyed))
            return weights(self.trained(env, "MultiInputPolicy" if keyed else "MlpPolicy"))

        np.testing.assert_allclose(trained(np.uint8), trained(np.float32), atol=2e-3)
