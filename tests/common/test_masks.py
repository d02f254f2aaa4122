"""Masks, against an env that has only the legal actions and against sb3-contrib."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_extra import ACER, ACKTR, NPG, PPO, TRPO, PPOPenalty, VineTRPO, acer
from sb3_extra.networks.distributions import CategoricalFamily
from sb3_extra.vec_env import BatchedVecEnv
from tests.contract.pipelines import subprocess_envs
from tests.helpers import VECTOR, History, Hook, MaskedEnv, ToyEnv, collect, toy_envs, weights

LEGAL = np.array([0, 2, 3])
SMALL_TRPO = {"n_steps": 12, "cg_max_steps": 3, "n_critic_updates": 1, "ent_coef": 0.1}
SETTINGS = {
    PPO: {"n_steps": 12, "batch_size": 12, "n_epochs": 2, "ent_coef": 0.1},
    PPOPenalty: {"n_steps": 12, "batch_size": 12, "n_epochs": 2, "ent_coef": 0.1},
    TRPO: SMALL_TRPO,
    NPG: SMALL_TRPO,
    VineTRPO: {**SMALL_TRPO, "n_branch_states": 4, "n_branches": 3, "branch_length": 3},
    ACKTR: {"n_steps": 12},
    ACER: {"n_steps": 6, "learning_starts": 0, "correction_term": 1.0, "delta": 0.01, "learning_rate": 0.01},
}
BOTH_PATHS = pytest.mark.parametrize("fast_path", [True, False])


class Padded(gym.ActionWrapper):
    """Has five actions, of which ``LEGAL`` stand for the three of ``ToyEnv``."""

    def __init__(self):
        super().__init__(ToyEnv())
        self.action_space = spaces.Discrete(5)

    def action(self, action):
        return LEGAL.tolist().index(action)

    def action_masks(self):
        return np.isin(np.arange(5), LEGAL)


def legal_rows(state):
    return {name: tensor[LEGAL] if tensor.shape[:1] == (5,) else tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    ("algorithm", "path"),
    [(each, path) for each in SETTINGS for path in ("fast", "torch")] + [(each, "lstm") for each in (PPO, TRPO, ACER)],
)
def test_masked_training_is_training_on_the_legal_actions_alone(algorithm, path, monkeypatch):
    def same_noise(family, rng, *shape):
        return rng.gumbel(size=(*shape, 5)).astype(np.float32)[..., LEGAL if family.sizes == [3] else slice(None)]

    def evenly_damped(*factors_and_damping):  # K-FAC's own shares of the damping depend on a layer's width
        *factors, damping = factors_and_damping
        return [th.linalg.inv(each + damping**0.5 * th.eye(len(each))) for each in factors]

    monkeypatch.setattr(CategoricalFamily, "noise", same_noise)
    monkeypatch.setattr("sb3_extra.trpo._kfac.damped_inverses", evenly_damped)
    policy, memory = ("MlpLstmPolicy", {"lstm_hidden_size": 4}) if path == "lstm" else ("MlpPolicy", {})
    settings = {"seed": 0, "fast_path": path == "fast", "policy_kwargs": {"net_arch": [8], **memory}}
    settings["norm_obs"] = True  # by default, weights that were loaded would go on with raw observations
    masked = algorithm(policy, toy_envs(env_class=Padded), use_masking=True, **settings, **SETTINGS[algorithm])
    small = algorithm(policy, toy_envs(), **settings, **SETTINGS[algorithm])
    masked.policy.action_net.bias.data[1] = 3  # the favourite, were it legal
    small.policy.load_state_dict(legal_rows(masked.policy.state_dict()))
    before, histories = weights(small), [History(masked), History(small)]
    for model in (masked, small):
        model.learn(72)
    assert np.abs(weights(small) - before).max() > 2e-3
    th.testing.assert_close(legal_rows(masked.policy.state_dict()), small.policy.state_dict(), atol=1e-4, rtol=1e-3)
    assert masked.policy.action_net.bias[1].item() == pytest.approx(3)
    for key in (key for key in histories[1].values if key.startswith("train/")):
        np.testing.assert_allclose(*(history[key] for history in histories), atol=1e-3, rtol=1e-2, err_msg=key)


@BOTH_PATHS
@pytest.mark.parametrize("action_space", [spaces.Discrete(4), spaces.MultiDiscrete([3, 4])])
def test_ppo_steps_as_maskable_ppo_does_on_the_same_batch(action_space, fast_path):
    settings = {"n_steps": 16, "batch_size": 32, "n_epochs": 3, "ent_coef": 0.1, "learning_rate": 0.01, "seed": 0}
    envs = [toy_envs(env_class=MaskedEnv, action_space=action_space) for _ in "ab"]
    ours, masks = PPO("MlpPolicy", envs[0], use_masking=True, fast_path=fast_path, **settings), []
    theirs = MaskablePPO("MlpPolicy", envs[1], **settings)
    theirs.policy.load_state_dict(ours.policy.state_dict())
    History(theirs)

    def copy_rollout(hook):
        for name in ("observations", "actions", "values", "log_probs", "advantages", "returns"):
            getattr(theirs.rollout_buffer, name)[:] = getattr(ours.rollout_buffer, name)
        theirs.rollout_buffer.action_masks[:], theirs.rollout_buffer.full = masks, True

    ours.learn(1, Hook(lambda hook: masks.append(hook.locals["action_masks"]), copy_rollout))
    theirs.train()
    assert not np.all(masks) and len(np.unique(masks, axis=0)) > 2
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-4)


class FinalMaskEnv(ToyEnv):
    """Only action 1 is legal in the state that a time limit ends an episode in."""

    def action_masks(self):
        return np.array([self.t < self.length, True, self.t < self.length])

    def observe(self):
        return np.full(3, self.t / 5, np.float32)


@pytest.mark.parametrize("vec_env_cls", [DummyVecEnv, subprocess_envs])
def test_acer_bootstraps_from_a_final_state_under_its_own_mask(vec_env_cls):
    env = toy_envs(env_class=FinalMaskEnv, vec_env_cls=vec_env_cls)
    model, paid = ACER("MlpPolicy", env, n_steps=5, use_masking=True, norm_reward=False, gamma=0.5, seed=0), []
    model.policy.value_net.weight.data[:], model.policy.value_net.bias.data[:] = 0, th.tensor([10.0, 2.0, 30.0])
    model.learn(1, Hook(lambda hook: paid.append(hook.locals["rewards"].copy())))
    np.testing.assert_allclose(model.rollout_buffer.rewards[-1] - paid[-1], 0.5 * 2, rtol=1e-5)
    stored = model.replay_buffer.sample(1, 5, np.random.default_rng(0))
    assert stored.finals.masks.tolist() == [[False, True, False]] and stored.inputs.masks.all()
    assert not any("step" in vars(each) for each in getattr(env, "envs", []))
    env.close()


class UsedUpEnv(ToyEnv):
    """Keeps its mask in one array, which is empty when the time limit comes."""

    def __init__(self):
        super().__init__(length=3)
        self.mask = np.ones(3, bool)

    def observe(self):
        self.mask[:] = np.arange(3) >= self.t
        return super().observe()

    def action_masks(self):
        return self.mask


def test_a_final_mask_may_be_empty_and_outlives_the_reset():
    model = ACER("MlpPolicy", toy_envs(env_class=UsedUpEnv), n_steps=3, use_masking=True, seed=0).learn(1)
    assert model.replay_buffer.sample(1, 3, np.random.default_rng(0)).finals.masks.tolist() == [[False] * 3]
    assert np.isfinite(weights(model)).all()


def test_a_final_mask_that_cannot_be_read_is_that_envs_mask_before():
    env = BatchedVecEnv(SyncVectorEnv([lambda: MaskedEnv(length=2), lambda: MaskedEnv(length=3)]))
    model = ACER("MlpPolicy", env, n_steps=6, use_masking=True, seed=0)
    with pytest.warns(UserWarning, match="that of the state before is used"):
        model.learn(1)
    [stored] = model.replay_buffer.chunks(10**6)
    assert stored.finals.masks.tolist() == [[True, False, True]] * 3 + [[True, True, False]] * 2


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_sb3_contribs_wrapper_callback_and_evaluation_work(policy):
    def make_env():
        return ActionMasker(ToyEnv(), lambda env: np.arange(3) == env.t % 3)

    env = VecNormalize(toy_envs(env_class=make_env), norm_reward=False)
    model = PPO(policy, env, n_steps=8, batch_size=16, n_epochs=1, use_masking=True)
    evaluation = MaskableEvalCallback(VecNormalize(toy_envs(1, make_env)), eval_freq=8, n_eval_episodes=1, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.learn(16, evaluation)
        mean, _ = evaluate_policy(model, toy_envs(2, make_env), 2, deterministic=False)
    assert 4 <= mean <= 4.5 and 4 <= evaluation.last_mean_reward <= 4.5  # the legal actions pay 0 + 1 + 2 + 0 + 1


class FailingEnv(ToyEnv):
    def __init__(self, wrong=None):
        super().__init__()
        self.wrong = wrong

    def action_masks(self):
        return np.ones(3, bool) if self.wrong is None or self.t < 2 else self.wrong


@pytest.mark.parametrize("algorithm", SETTINGS)
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (ToyEnv, r"env 1 has no action_masks\(\) at timestep 0"),
        (lambda: FailingEnv(np.ones(4, bool)), r"env 1 at timestep 4 has shape \(4,\)"),
        (lambda: FailingEnv(np.zeros(3, bool)), "env 1 at timestep 4 leaves no legal action"),
    ],
)
def test_a_missing_or_wrong_mask_names_the_env_and_the_timestep(algorithm, second, message):
    model = algorithm("MlpPolicy", DummyVecEnv([FailingEnv, second]), use_masking=True, **SETTINGS[algorithm])
    with pytest.raises(ValueError, match=message):
        model.learn(100)


def test_masks_that_are_not_used_get_one_warning_each():
    model = PPO("MlpPolicy", toy_envs(env_class=FailingEnv), n_steps=4, batch_size=8)
    with pytest.warns(UserWarning, match="use_masking=True") as caught:
        model.learn(8).learn(8)
    assert len(caught) == 1
    model.use_masking = True
    with pytest.warns(UserWarning, match="no action_masks") as caught:
        model.predict(VECTOR.sample()), model.predict(VECTOR.sample())
    assert len(caught) == 1


@BOTH_PATHS
@pytest.mark.parametrize("deterministic", [True, False])
def test_predict_takes_a_mask_for_each_observation_or_one_for_all(fast_path, deterministic):
    model = PPO("MlpPolicy", toy_envs(action_space=spaces.Discrete(3, start=5)), fast_path=fast_path)
    observations, masks = np.zeros((3, 3), np.float32), np.eye(3, dtype=bool)

    def predict(observation, mask):
        return model.predict(observation, deterministic=deterministic, action_masks=mask)[0].tolist()

    assert predict(observations, masks) == [5, 6, 7]
    assert predict(observations, masks[2]) == [7, 7, 7]
    assert predict(observations[0], [0, 1, 0]) == 6


class Tempered(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(self.action_net(latent_pi) / 3)


class Headstrong(ActorCriticPolicy):
    def forward(self, obs, deterministic=False):
        actions, *rest = super().forward(obs, deterministic)
        return th.zeros_like(actions), *rest


@pytest.mark.parametrize("algorithm", [PPO, TRPO])
def test_a_custom_policy_is_masked_too(algorithm):
    model = algorithm(Tempered, toy_envs(env_class=MaskedEnv), use_masking=True, seed=0, **SETTINGS[algorithm])
    collect(model)
    # Three steps of five have two legal actions, and the first policy is about uniform.
    assert set(np.exp(-model.rollout_buffer.log_probs).round().ravel()) == {2, 3}
    before = weights(model)
    assert np.isfinite(weights(model.learn(48))).all() and not np.array_equal(weights(model), before)


class Bounded(acer.MlpPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(self.action_net(latent_pi).tanh())


def test_acer_masks_logits_that_the_policy_has_bounded():
    model = ACER(Bounded, toy_envs(env_class=MaskedEnv), use_masking=True, seed=0, **SETTINGS[ACER]).learn(24)
    [stored] = model.replay_buffer.chunks(10**6)
    np.testing.assert_array_equal(np.exp(stored.behaviour) > 0, stored.inputs.masks)


def test_what_cannot_be_masked_is_refused():
    with pytest.raises(ValueError, match=r"Headstrong\.forward chose an action that its mask rules out"):
        PPO(Headstrong, toy_envs(env_class=MaskedEnv), use_masking=True).learn(1)
    with pytest.raises(ValueError, match="use_masking=True is not allowed with Box"):
        PPO("MlpPolicy", "Pendulum-v1", use_masking=True)
    with pytest.raises(ValueError, match="policy=MaskableActorCriticPolicy is not allowed"):
        PPO(MaskableActorCriticPolicy, toy_envs(env_class=MaskedEnv), use_masking=True)


def test_maskable_ppos_weights_carry_over(tmp_path):
    theirs = MaskablePPO("MlpPolicy", toy_envs(env_class=MaskedEnv), n_steps=32, n_epochs=1).learn(1)
    theirs.save(tmp_path / "model")
    ours = PPO("MlpPolicy", toy_envs(env_class=MaskedEnv), n_steps=32, use_masking=True)
    ours.set_parameters(tmp_path / "model")
    np.testing.assert_array_equal(weights(ours), weights(theirs))
    assert not np.array_equal(weights(ours.learn(1)), weights(theirs))


def test_predict_gives_no_illegal_action_whatever_the_policy_does_to_its_logits():
    class Squashing(ActorCriticPolicy):
        _get_action_dist_from_latent = Bounded._get_action_dist_from_latent

    observations, mask = np.zeros((200, 3), np.float32), th.tensor([True, False, False])
    assert not ACER(Bounded, toy_envs()).predict(observations, action_masks=mask)[0].any()
    with pytest.raises(ValueError, match=r"Squashing\.predict chose an action that its mask rules out"):
        PPO(Squashing, toy_envs()).predict(observations, action_masks=mask)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (2, 3)])
def test_predict_refuses_another_number_of_masks(shape):
    with pytest.raises(ValueError, match=r"3 action masks for [12] observations"):
        PPO("MlpPolicy", toy_envs()).predict(np.zeros(shape), action_masks=np.eye(3))


@pytest.mark.filterwarnings("ignore:the action mask of a state")
def test_masks_in_the_workers_of_a_batched_env():
    masked, plain = (BatchedVecEnv(AsyncVectorEnv([kind] * 2, context="fork")) for kind in (MaskedEnv, ToyEnv))
    assert ACER("MlpPolicy", masked, use_masking=True, **SETTINGS[ACER]).learn(12).num_timesteps == 12
    with pytest.raises(ValueError, match=r"env 0 has no action_masks\(\)"):
        PPO("MlpPolicy", plain, use_masking=True).learn(1)
    masked.close(), plain.close()
