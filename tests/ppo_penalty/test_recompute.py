"""``recompute_advantage``: what each epoch learns from, against GAE written out on the env's own record."""

import copy

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_extra import PPOPenalty
from sb3_extra.ppo_penalty._advantages import reestimated
from tests.helpers import Hook, collect, toy_envs, weights

GAMMA, LAMBDA, LENGTH = 0.9, 0.8, 5
SETTINGS = {"n_epochs": 3, "gamma": GAMMA, "gae_lambda": LAMBDA, "seed": 0, "recompute_advantage": True}


class Watched(PPOPenalty):
    """Keeps each minibatch with the policy that met it."""

    def train(self):
        self.seen = []
        super().train()

    def _epoch(self, *args):
        for part in super()._epoch(*args):
            self.seen.append((part, copy.deepcopy(self.policy.state_dict())))
            yield part


def watched(env, policy="MlpPolicy", n_steps=12, **kwargs):
    settings = {**SETTINGS, "learning_rate": 0.03, **kwargs}
    return Watched(policy, env, n_steps=n_steps, batch_size=n_steps * env.num_envs, **settings)


def gae(policy, env, rewards):
    """Return one env's advantages and returns. Its record has LENGTH + 1 observations for each episode."""
    with th.no_grad():
        values = policy.predict_values(policy.obs_to_tensor(np.array(env.observations))[0]).cpu().numpy().ravel()
    rows = [step + step // LENGTH for step in range(len(rewards))]
    advantages, later = np.zeros(len(rewards)), 0.0
    for step, row in reversed(list(enumerate(rows))):
        ends = (step + 1) % LENGTH == 0
        future = 0.0 if ends and env.terminates else values[row + 1]
        later = rewards[step] + GAMMA * future - values[row] + (0.0 if ends else GAMMA * LAMBDA * later)
        advantages[step] = later
    return advantages, advantages + values[rows]


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(("terminates", "n_steps"), [(False, 12), (True, 12), (False, 10), (True, 10), (False, 3)])
def test_each_epoch_learns_from_the_critic_of_its_start(terminates, n_steps, fast_path):
    model = watched(toy_envs(length=LENGTH, terminates=terminates), n_steps=n_steps, fast_path=fast_path)
    rewards = []

    def add_a_bonus(hook):
        hook.model.rollout_buffer.rewards += 1
        hook.model.rollout_buffer.compute_returns_and_advantage(hook.locals["values"], hook.locals["dones"])

    model.learn(1, Hook(lambda hook: rewards.append(hook.locals["rewards"] + 1), add_a_bonus))
    judge = PPOPenalty("MlpPolicy", toy_envs()).policy
    assert len(model.seen) == 3
    for part, state in model.seen:
        judge.load_state_dict(state)
        by_env = [
            gae(judge, env.unwrapped, own) for env, own in zip(model.env.envs, np.transpose(rewards), strict=True)
        ]
        advantages, returns = np.stack(by_env, axis=-1).reshape(2, -1)
        first = model.rollout_buffer.observations[..., 0].ravel()
        rows = [np.flatnonzero(first == each).item() for each in part.inputs.observations[:, 0]]
        np.testing.assert_allclose(part.advantages, advantages[rows], atol=1e-4)
        np.testing.assert_allclose(part.returns, returns[rows], atol=1e-4)
        np.testing.assert_array_equal(part.values, model.rollout_buffer.values.ravel()[rows])
    assert abs(model.seen[0][0].advantages.mean() - model.seen[-1][0].advantages.mean()) > 0.01


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_critic_that_does_not_learn_gives_the_same_update(policy):
    settings = {"policy": policy, "vf_coef": 0.0, "sequence_length": 2 if "Lstm" in policy else None}
    again, once = (watched(toy_envs(3), **settings, recompute_advantage=each).learn(1) for each in (True, False))
    for (ours, _), (theirs, _) in zip(again.seen, once.seen, strict=True):
        np.testing.assert_allclose(ours.advantages, theirs.advantages, atol=1e-5)
        np.testing.assert_allclose(ours.returns, theirs.returns, atol=1e-5)
    np.testing.assert_allclose(weights(again), weights(once), atol=1e-3)


def test_a_recurrent_policys_rows_keep_their_own_advantages():
    model = watched(toy_envs(3, terminates=True), "MlpLstmPolicy", sequence_length=2)
    collect(model)
    theirs, ends = copy.deepcopy(model.rollout_buffer), model._ends
    batch = model._rollout_batch(model._current_networks())
    ours = reestimated(batch, model.rollout_buffer, ends, lambda inputs: inputs.observations[:, 0], GAMMA)
    theirs.values = theirs.observations[..., 0]
    theirs.compute_returns_and_advantage(th.as_tensor(ends.last.observations[:, 0]), ends.dones)
    np.testing.assert_allclose(ours.advantages, theirs.advantages.T.ravel(), atol=1e-4)
    np.testing.assert_allclose(ours.returns, theirs.returns.T.ravel(), atol=1e-4)


def test_the_rollout_buffer_is_left_as_it_was_collected():
    model = watched(toy_envs())
    collect(model)
    before = copy.deepcopy(model.rollout_buffer)
    model.train()
    for name in ("rewards", "values", "advantages", "returns"):
        np.testing.assert_array_equal(getattr(model.rollout_buffer, name), getattr(before, name))


def test_what_a_callback_adds_to_the_advantages_stays():
    def add_a_bonus(hook):
        hook.model.rollout_buffer.advantages += 100
        hook.model.rollout_buffer.returns += 200

    model = watched(toy_envs(), learning_rate=1e-3).learn(1, Hook(rollout_end=add_a_bonus))
    for part, _ in model.seen:
        assert 90 < part.advantages.min() < 110 and 190 < part.returns.min() < 210


class Choosy(RolloutBuffer):
    def get(self, batch_size=None):
        yield from super().get(batch_size)


class Doubling(RolloutBuffer):
    def compute_returns_and_advantage(self, last_values, dones):
        self.rewards *= 2
        super().compute_returns_and_advantage(last_values, dones)


@pytest.mark.parametrize(("buffer", "method"), [(Choosy, "get"), (Doubling, "compute_returns_and_advantage")])
def test_a_buffer_with_its_own_samples_or_estimates_is_refused_before_any_step(buffer, method):
    model = watched(toy_envs(), rollout_buffer_class=buffer)
    with pytest.raises(ValueError, match=rf"{buffer.__name__}\.{method} .*recompute_advantage"):
        model.learn(1)
    assert not model.seen
