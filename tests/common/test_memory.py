"""Sequences, against stepping sb3-contrib's policy one observation at a time."""

import copy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.callbacks import BaseCallback

from sb3_extra import ACER, NPG, PPO, TRPO
from tests.helpers import History, MaskedEnv, ToyEnv, torch_kl, toy_envs, weights

BOX = spaces.Box(-9, 9, (2,), np.float32)
CRITICS = {
    "own": {"n_lstm_layers": 2},
    "shared": {"shared_lstm": True, "enable_critic_lstm": False},
    "none": {"enable_critic_lstm": False},
}


class UnevenEnv(ToyEnv):
    """Some episodes terminate early, and a time limit ends the others."""

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        terminated = not truncated and self.np_random.random() < 0.15
        return observation, reward, terminated, truncated, info


class OwnForward(RecurrentActorCriticPolicy):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


def make(algorithm, policy="MlpLstmPolicy", action_space=None, critic="own", **settings):
    env = toy_envs(3, UnevenEnv, action_space=action_space)
    policy_kwargs = {"lstm_hidden_size": 4, "net_arch": [8], **CRITICS[critic]}
    settings = {"norm_obs": False, "norm_reward": False, **settings}
    model = algorithm(policy, env, n_steps=12, seed=0, policy_kwargs=policy_kwargs, **settings)
    with th.no_grad():  # so that the memory weighs much
        for parameter in model.policy.parameters():
            parameter.mul_(3)
        model.policy.action_net.weight.mul_(10)
    return model


class Witness(BaseCallback):
    """Keeps each rollout, with the policy that collected it and the states that stepping it gives at its start."""

    def __init__(self):
        super().__init__()
        self.rollouts, self.states = [], None

    def _on_rollout_start(self):
        policy = self.model.policy
        shallow = {id(policy.action_dist): copy.copy(policy.action_dist), id(policy.optimizer): None}
        if self.states is None:
            zeros = th.zeros(policy.lstm_hidden_state_shape).repeat(1, 3, 1)
            self.states = RNNStates((zeros, zeros), (zeros, zeros))
        self.rollouts.append(SimpleNamespace(policy=copy.deepcopy(policy, shallow), first=self.states, steps=[]))

    def _on_step(self):
        self.rollouts[-1].steps.append({name: copy.deepcopy(self.locals[name]) for name in ("rewards", "infos")})
        return True

    def _on_rollout_end(self):
        rollout = self.rollouts[-1]
        rollout.buffer = copy.deepcopy(self.model.rollout_buffer)
        with th.no_grad():
            self.states = stepped(rollout.policy, rollout)[-1].states


def stepped(policy, rollout, longest=None):
    """Step ``policy`` through a rollout. No gradient crosses more than ``longest`` steps."""
    buffer, states, ages, results = rollout.buffer, rollout.first, th.zeros(3), []
    for observations, actions, starts in zip(buffer.observations, buffer.actions, buffer.episode_starts, strict=True):
        observations, actions, starts = th.tensor(observations), th.tensor(actions), th.tensor(starts)
        ages = ages * (1 - starts)
        is_cut = (ages % (longest or 99) == 0)[:, None]
        states = RNNStates(*(tuple(th.where(is_cut, each.detach(), each) for each in side) for side in states))
        actions = actions if isinstance(policy.action_space, spaces.Box) else actions.flatten()
        values, log_probs, _ = policy.evaluate_actions(observations, actions, states, starts)
        distribution = policy.action_dist.distribution
        states, ages = policy(observations, states, starts)[3], ages + 1
        results.append(SimpleNamespace(values=values[:, 0], log_probs=log_probs, states=states, pi=distribution))
    return results


def stacked(results, name):
    return th.stack([getattr(each, name) for each in results])


@pytest.mark.parametrize("critic", CRITICS)
@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [(PPO, "MlpLstmPolicy"), (PPO, OwnForward), (TRPO, "MlpLstmPolicy"), (ACER, "MlpLstmPolicy")],
)
@th.no_grad()
def test_rollouts_hold_what_stepping_gives_across_starts_and_time_limits(algorithm, policy, critic):
    model, witness = make(algorithm, policy, critic=critic), Witness()
    model.learn(108, witness)
    n_limits = 0
    for rollout in witness.rollouts:
        results, buffer = stepped(rollout.policy, rollout), rollout.buffer
        np.testing.assert_allclose(buffer.values, stacked(results, "values"), atol=1e-4)
        np.testing.assert_allclose(buffer.log_probs, stacked(results, "log_probs"), atol=1e-4)
        for step, result, stored in zip(rollout.steps, results, buffer.rewards, strict=True):
            finals = th.tensor(np.float32([info.get("terminal_observation", np.zeros(3)) for info in step["infos"]]))
            is_cut = np.array([info["TimeLimit.truncated"] for info in step["infos"]])
            values = rollout.policy(finals, result.states, th.zeros(3))[1][:, 0].numpy()
            np.testing.assert_allclose(stored, step["rewards"] + model.gamma * is_cut * values, atol=1e-4)
            n_limits += is_cut.sum()
    assert 3 < n_limits < sum(each.buffer.episode_starts.sum() for each in witness.rollouts) - 6


@pytest.mark.parametrize("longest", [None, 2])
@pytest.mark.parametrize("critic", CRITICS)
@pytest.mark.parametrize(("policy", "action_space"), [("MlpLstmPolicy", None), (OwnForward, BOX)])
def test_ppos_gradient_is_that_of_stepping(policy, action_space, critic, longest):
    settings = {"batch_size": 36, "n_epochs": 1, "max_grad_norm": 1e9, "normalize_advantage": False}
    model, witness = make(PPO, policy, action_space, critic, sequence_length=longest, **settings), Witness()
    model.learn(72, witness)
    rollout = witness.rollouts[-1]
    results, buffer = stepped(rollout.policy, rollout, longest), rollout.buffer
    errors = stacked(results, "values") - th.tensor(buffer.returns)
    loss = (0.5 * errors**2 - stacked(results, "log_probs") * th.tensor(buffer.advantages)).mean()
    expected = th.autograd.grad(loss, list(rollout.policy.parameters()))
    th.testing.assert_close([each.grad for each in model.policy.parameters()], list(expected), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("policy", ["MlpLstmPolicy", OwnForward])
def test_minibatches_that_cut_sequences_still_see_the_collecting_policy(policy):
    model = make(PPO, policy, batch_size=6, n_epochs=2, learning_rate=0.0)
    history = History(model)
    model.learn(72)
    assert np.abs(history["train/approx_kl"]).max() < 1e-6


@pytest.mark.parametrize("sub_sampling_factor", [1, 2])
@pytest.mark.parametrize("critic", CRITICS)
@pytest.mark.parametrize("action_space", [None, BOX])
def test_trpos_bound_holds_for_the_kl_of_stepping(action_space, critic, sub_sampling_factor):
    model = make(
        TRPO, action_space=action_space, critic=critic, sub_sampling_factor=sub_sampling_factor, target_kl=0.05
    )
    history, witness = History(model), Witness()
    model.learn(108, witness)
    kls = []
    for rollout, after in zip(
        witness.rollouts, [*(each.policy for each in witness.rollouts[1:]), model.policy], strict=True
    ):
        with th.no_grad():
            pairs = zip(stepped(rollout.policy, rollout), stepped(after, rollout), strict=True)
            kls.append(np.mean([torch_kl([old.pi], [new.pi]) for old, new in pairs]))
    assert min(kls) > 0.005 and max(kls) <= 0.05 + 1e-5
    np.testing.assert_allclose(history["train/kl"], kls, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("action_space", [None, BOX])
def test_acer_replays_from_the_stored_states(action_space):
    model = make(ACER, action_space=action_space, learning_rate=0.0, learning_starts=0, correction_term=1.001)
    history = History(model)
    model.learn(144)
    np.testing.assert_allclose(history["train/trace"], 1, atol=1e-4)
    np.testing.assert_allclose(history["train/kl_to_average"], 0, atol=1e-5)
    assert not history["train/truncated_fraction"].any()


@pytest.mark.parametrize("longest", [None, 2])
@pytest.mark.parametrize("action_space", [None, BOX])
def test_acers_update_bootstraps_each_time_limit_from_its_own_memory(action_space, longest):
    model, batches = make(ACER, action_space=action_space, replay_ratio=0, sequence_length=longest), []
    model.extra_loss, witness = batches.append, Witness()
    model.learn(1, witness)
    [batch], [rollout] = batches, witness.rollouts
    is_cut = np.array([[info["TimeLimit.truncated"] for info in step["infos"]] for step in rollout.steps]).T
    assert is_cut.sum() > 1
    np.testing.assert_allclose(batch.returns[is_cut.ravel()], rollout.buffer.rewards.T[is_cut], atol=1e-4)


def test_acers_gradients_cross_no_more_than_the_sequence_length():
    for longest in (None, 1):
        model = make(ACER, replay_ratio=2, learning_starts=0, sequence_length=longest)
        lengths = []
        model.policy.lstm_actor.register_forward_pre_hook(lambda _, inputs, seen=lengths: seen.append(len(inputs[0])))
        model.learn(72)
        assert max(lengths) == 1 + (longest or 5)  # the final state is a further step, which takes no gradient


def test_masked_evaluation_carries_the_state_and_starts_afresh_each_time():
    model = make(PPO, batch_size=36)
    for n_envs in (3, 2):
        evaluated, by_hand = (toy_envs(n_envs, MaskedEnv, length=20) for _ in "ab")
        evaluate_policy(model, evaluated, n_envs)
        observations, state = by_hand.reset(), None
        for _ in range(20):
            masks = by_hand.env_method("action_masks")
            actions, state = model.predict(observations, state, deterministic=True, action_masks=masks)
            observations = by_hand.step(actions)[0]
        np.testing.assert_array_equal(evaluated.get_attr("actions"), by_hand.get_attr("actions"))


@pytest.mark.parametrize("algorithm", [PPO, NPG])
def test_predict_takes_and_returns_the_state_as_recurrent_ppo_does(algorithm):
    ours = make(algorithm, action_space=BOX)
    theirs = RecurrentPPO("MlpLstmPolicy", ours.env, policy_kwargs=ours.policy_kwargs)
    theirs.policy.load_state_dict(ours.policy.state_dict())
    rng, states = np.random.default_rng(0), [None, None]
    for _ in range(6):
        observations, starts = rng.uniform(-1, 1, (2, 3)).astype(np.float32), rng.random(2) < 0.3
        pairs = zip((ours, theirs), states, strict=True)
        actions, states = zip(*(each.predict(observations, state, starts, True) for each, state in pairs), strict=True)
        np.testing.assert_allclose(*actions, atol=1e-5)
        np.testing.assert_allclose(*states, atol=1e-5)


@pytest.mark.parametrize("algorithm", [PPO, ACER])
def test_sb3_contribs_policy_class_means_the_alias(algorithm):
    by_name, by_class = (make(algorithm, policy).learn(36) for policy in ("MlpLstmPolicy", RecurrentActorCriticPolicy))
    np.testing.assert_array_equal(weights(by_name), weights(by_class))


def test_other_calls_do_not_disturb_the_state_of_a_masked_evaluation():
    model, rows, mask = make(PPO, batch_size=36), np.ones((3, 3), np.float32), np.ones(3, bool)
    _, first = model.predict(rows, None, np.ones(3, bool), action_masks=mask)
    model.predict(-rows, action_masks=mask)  # as an env does that has the model play its opponent
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.predict, -rows, None, np.ones(3, bool), action_masks=mask).result()
    _, second = model.predict(rows, None, np.zeros(3, bool), action_masks=mask)
    np.testing.assert_array_equal(second, model.predict(rows, first)[1])
    _, fewer = model.predict(rows[:2], None, np.zeros(2, bool), action_masks=mask)
    np.testing.assert_allclose(fewer, model.predict(rows[:2])[1])
