"""What is bred is what ``predict`` plays, or the GA says why not. And a failure leaves nothing false behind."""

import numpy as np
import pytest
from stable_baselines3 import PPO

from sb3_extra.deep_ga import MlpPolicy
from tests.deep_ga.helpers import DriftEnv, drift_envs, generations, play, queued_episodes, reloaded, small_ga
from tests.helpers import Hook, weights


class OwnForward(MlpPolicy):
    def forward(self, obs):
        return -super().forward(obs).abs()


class OwnPrediction(MlpPolicy):
    def _predict(self, observation, deterministic=False):
        return -super()._predict(observation).abs()


class Unsquashed(OwnForward):
    squash_output = False


def assert_best_episode_is_predicts(model):
    best = max(queued_episodes(model.env), key=lambda each: each["return"])
    assert play(model, best["seed"]) == pytest.approx(best["return"])


@pytest.mark.parametrize("policy", [OwnForward, OwnPrediction, Unsquashed])
def test_a_subclass_plays_as_it_predicts(policy):
    assert_best_episode_is_predicts(small_ga(drift_envs(2), policy, n_elite_episodes=0).learn(10**6, generations(3)))


@pytest.mark.parametrize("name", ["predict", "obs_to_tensor", "unscale_action"])
def test_a_method_that_training_cannot_call_is_refused_by_learn_and_not_by_load(name):
    policy = type("Own", (MlpPolicy,), {name: lambda *args, **kwargs: None})
    model = reloaded(small_ga(policy=policy), drift_envs())
    with pytest.raises(ValueError, match=rf"Own\.{name}"):
        model.learn(100)
    assert model.num_timesteps == 0


@pytest.mark.parametrize("net_arch", [[4], [3, 3]])
def test_a_replaced_policy_is_bred_from(net_arch):
    model = small_ga(n_elite_episodes=0, mutation_std=1e-3).learn(100)
    model.set_env(drift_envs())
    model.policy = OwnForward(model.observation_space, model.action_space, net_arch)
    before = weights(model)
    model.learn(10**6, generations(model.generation + 2))
    assert 0 < np.abs(weights(model) - before).max() < 0.02
    assert_best_episode_is_predicts(model)


def test_another_kind_of_policy_is_refused():
    model = small_ga()
    model.policy = PPO("MlpPolicy", DriftEnv(), device="cpu").policy
    with pytest.raises(ValueError, match="cannot train a ActorCriticPolicy"):
        model.learn(100)


@pytest.mark.parametrize("culprit", ["env", "callback"])
@pytest.mark.parametrize("when", [2, 11, 19])
def test_after_an_exception_the_run_ends_as_an_undisturbed_one(culprit, when):
    class Failing(DriftEnv):
        def step(self, action):
            result = super().step(action)
            if culprit == "env" and self.n_steps == when:
                raise ConnectionError
            return result

    def fail(hook):
        if culprit == "callback" and hook.n_calls == when:
            raise ConnectionError

    model = small_ga(env := drift_envs(3))
    env.envs[1].unwrapped.__class__ = Failing
    with pytest.raises(ConnectionError):
        model.learn(10**6, Hook(fail))
    model.learn(10**6, generations(3), reset_num_timesteps=False)
    assert model._lineage.population == small_ga().learn(10**6, generations(3))._lineage.population
