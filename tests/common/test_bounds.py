"""``bound_coef`` in the algorithms."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces

from sb3_extra import ACER, NPG, PPO, TRPO, PPOPenalty, VineTRPO
from tests.helpers import ToyEnv, weights

BOX = spaces.Box(-1, 1, (2,))
PROXIMAL = {"n_steps": 128, "n_epochs": 4, "learning_rate": 0.01}
NATURAL = {"n_steps": 128, "target_kl": 0.1, "n_critic_updates": 1}
SETTINGS = {
    PPO: PROXIMAL,
    PPOPenalty: {**PROXIMAL, "target_kl": 0.1},
    TRPO: NATURAL,
    NPG: NATURAL,
    VineTRPO: {**NATURAL, "n_steps": 32, "n_branch_states": 32, "branch_length": 1},
    ACER: {"n_steps": 16, "learning_rate": 0.003, "replay_ratio": 0},
}


class Indifferent(ToyEnv):
    """No action is better than another, as for a policy whose actions are all clipped."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random(), *rest


def make(algorithm, space=BOX, **settings):
    return algorithm("MlpPolicy", Indifferent(action_space=space), seed=0, device="cpu", **settings)


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_it_brings_back_a_mean_that_lies_far_outside(algorithm):
    settings = {"norm_obs": False, "policy_kwargs": {"log_std_init": 0}, **SETTINGS[algorithm]}

    def distance_after_learning(bound_coef):
        model = make(algorithm, bound_coef=bound_coef, **settings)
        model.policy.action_net.bias.data[:] = th.tensor([4.0, -4.0])
        model.learn(2500)
        states = th.as_tensor(model.rollout_buffer.observations).reshape(-1, 3)
        return model.policy.get_distribution(states).mode().abs().mean().item()

    assert distance_after_learning(2.0) < 1.5 and distance_after_learning(0.0) > 2.5


def test_it_lowers_the_advantages_by_the_documented_amount_and_leaves_the_critics_targets():
    plain, penalized = (make(PPO, bound_coef=coef, n_steps=64).learn(1).rollout_buffer for coef in (0, 0.3))
    beyond = np.maximum(np.abs(plain.actions) - 1.5, 0)
    expected = 0.3 * plain.advantages.std() * np.log(1 + beyond**2).sum(axis=-1)
    expected -= expected.mean()
    assert expected.any() and plain.advantages - penalized.advantages == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(plain.returns, penalized.returns)


@pytest.mark.parametrize(
    ("space", "settings"),
    [(spaces.Discrete(9), {}), (spaces.Box(5, 6, (2,)), {"use_sde": True, "policy_kwargs": {"squash_output": True}})],
)
def test_it_does_nothing_to_actions_that_cannot_leave_their_bounds(space, settings):
    plain, penalized = (weights(make(PPO, space, bound_coef=coef, n_steps=64, **settings).learn(1)) for coef in (0, 1))
    assert np.array_equal(plain, penalized)


def test_a_collection_of_ones_own_that_would_skip_it_is_refused():
    model = make(PPO, bound_coef=0.1, n_steps=64)
    model.collect_rollouts = lambda *args, **kwargs: sb3.PPO.collect_rollouts(model, *args, **kwargs)
    with pytest.raises(ValueError, match=r"bound_coef=0\.1 cannot be honoured"):
        model.learn(1)


@pytest.mark.parametrize(("arguments", "std"), [({}, 3), ({"log_std_init": 0}, 1)])
def test_acers_first_deviation_follows_the_range(arguments, std):
    model = make(ACER, spaces.Box(0, 20, (1,)), policy_kwargs=arguments)
    assert model.policy.log_std.exp().item() == pytest.approx(std)
