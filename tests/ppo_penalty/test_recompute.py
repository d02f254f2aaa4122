"""``recompute_advantage``: what each epoch learns from, against GAE written out on the env's own record."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import PPOPenalty
from sb3_extra.ppo_penalty._advantages import reestimated
from tests.helpers import VECTOR, Hook, MaskedEnv, SmallExtractor, collect, toy_envs, weights

GAMMA, LAMBDA, LENGTH = 0.9, 0.8, 5
SETTINGS = {"n_epochs": 3, "gamma": GAMMA, "gae_lambda": LAMBDA, "seed": 0, "recompute_advantage": True}


class Watched(PPOPenalty):
    """Keeps each minibatch with the policy that met it."""

    def train(self):
        self.seen = []
        super().train()

    def _minibatches(self, *args):
        for part in super()._minibatches(*args):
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
    env = toy_envs(length=LENGTH, terminates=terminates)
    model = watched(env, n_steps=n_steps, fast_path=fast_path, norm_obs=False)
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
    settings = {"policy": policy, "vf_coef": 0.0, "norm_obs": False, "sequence_length": 2 if "Lstm" in policy else None}
    again, once = (watched(toy_envs(3), **settings, recompute_advantage=each).learn(1) for each in (True, False))
    for (ours, _), (theirs, _) in zip(again.seen, once.seen, strict=True):
        np.testing.assert_allclose(ours.advantages, theirs.advantages, atol=1e-5)
        np.testing.assert_allclose(ours.returns, theirs.returns, atol=1e-5)
    np.testing.assert_allclose(weights(again), weights(once), atol=1e-3)


class Shifted(ActorCriticPolicy):
    """Has values that its critic's layers alone do not give."""

    def forward(self, obs, deterministic=False):
        actions, values, log_prob = super().forward(obs, deterministic)
        return actions, values + 7, log_prob

    def predict_values(self, obs):
        return super().predict_values(obs) + 7


@pytest.mark.parametrize("n_steps", [3, 7])
@pytest.mark.parametrize("policy", ["MultiInputPolicy", Shifted])
def test_a_later_rollout_is_estimated_as_sb3_would_with_masks_and_normalisation(policy, n_steps):
    space = spaces.Dict(x=VECTOR, y=spaces.Box(0, 9, (2,))) if policy == "MultiInputPolicy" else VECTOR
    env = VecNormalize(toy_envs(env_class=MaskedEnv, observation_space=space, length=LENGTH))
    model, steps = watched(env, policy, n_steps, use_masking=True), []

    def keep(hook):
        steps.append(copy.deepcopy([hook.locals[name] for name in ("rewards", "infos", "new_obs", "dones")]))

    model.learn(3 * n_steps * env.num_envs, Hook(keep))
    (part, state), theirs = model.seen[-1], copy.deepcopy(model.rollout_buffer)
    model.policy.load_state_dict(state)

    @th.no_grad()
    def values(observations):
        return model.policy.predict_values(model.policy.obs_to_tensor(observations)[0]).cpu().ravel()

    for row, (rewards, infos, *_) in enumerate(steps[-n_steps:]):
        futures = [values(info["terminal_observation"]).item() if "episode" in info else 0 for info in infos]
        theirs.rewards[row] = rewards + GAMMA * np.array(futures)
        theirs.values[row] = values(steps[row - n_steps - 1][2])
    theirs.compute_returns_and_advantage(values(steps[-1][2]), steps[-1][3])
    np.testing.assert_allclose(np.sort(part.advantages), np.sort(theirs.advantages, axis=None), atol=1e-4)
    np.testing.assert_allclose(np.sort(part.returns), np.sort(theirs.returns, axis=None), atol=1e-4)


def test_by_default_every_epoch_has_the_rollouts_advantages():
    model = Watched("MlpPolicy", toy_envs(), 0.03, n_steps=12, batch_size=24, n_epochs=2).learn(1)
    np.testing.assert_array_equal(*(np.sort(part.advantages) for part, _ in model.seen))


def test_only_the_gradient_steps_move_batch_statistics():
    extractor = {"features_extractor_class": SmallExtractor, "features_extractor_kwargs": {"batch_norm": True}}
    again, once = (
        watched(toy_envs(), policy_kwargs=extractor, recompute_advantage=each).learn(1).policy.features_extractor.net[2]
        for each in (True, False)
    )
    assert again.num_batches_tracked == once.num_batches_tracked > 0


def test_a_recurrent_critic_runs_its_memory_anew_over_each_sequence():
    model = watched(toy_envs(1, terminates=True), "MlpLstmPolicy", LENGTH, policy_kwargs={"lstm_hidden_size": 8})
    part, state = model.learn(1).seen[-1]
    model.policy.load_state_dict(state)
    observations = model.policy.obs_to_tensor(part.inputs.observations)[0]
    empty, starts = th.zeros(1, 1, 8, device=model.device), th.zeros(LENGTH, device=model.device)
    values = model.policy.predict_values(observations, (empty, empty), starts).detach().cpu().numpy().ravel()
    np.testing.assert_allclose(part.returns - part.advantages, values, atol=1e-4)


def test_a_loaded_model_keeps_the_option_and_needs_a_rollout_of_its_own(tmp_path):
    watched(toy_envs()).learn(1).save(tmp_path / "model")
    model = PPOPenalty.load(tmp_path / "model", toy_envs())
    model._setup_learn(1)
    with pytest.raises(RuntimeError, match="recompute_advantage=True needs a rollout"):
        model.train()


def test_a_rollout_that_was_stopped_does_not_end_where_the_one_before_did():
    model = watched(toy_envs()).learn(1).learn(1, Hook(lambda _: False))
    with pytest.raises(RuntimeError, match="needs a rollout"):
        model.train()


@pytest.mark.parametrize("terminates", [True, False])
def test_a_recurrent_policys_rows_keep_their_own_advantages(terminates):
    model = watched(toy_envs(3, terminates=terminates), "MlpLstmPolicy", sequence_length=2)
    collect(model)
    theirs, ends = copy.deepcopy(model.rollout_buffer), model._rollout
    batch = model._rollout_batch(model._choose_backend())
    ours = reestimated(batch, model.rollout_buffer, ends, lambda inputs: inputs.observations[:, 0], GAMMA)
    theirs.rewards[ends.truncated] += GAMMA * (ends.finals.observations[:, 0] - ends.final_values[ends.truncated])
    theirs.values = theirs.observations[..., 0]
    theirs.compute_returns_and_advantage(th.as_tensor(ends.last.observations[:, 0]), ends.dones[-1])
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
