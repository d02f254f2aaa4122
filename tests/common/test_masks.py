"""Masks, against an env that has only the legal actions and against sb3-contrib."""

import copy
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.callbacks import EvalCallback, EveryNTimesteps
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

import sb3_extra
from sb3_extra import ACER, ACKTR, NPG, PPO, TRPO, DeepGA, PPOPenalty, VineTRPO, acer
from sb3_extra.acer._updates import DiscreteUpdate
from sb3_extra.networks.distributions import CategoricalFamily
from sb3_extra.vec_env import BatchedVecEnv
from tests.contract.pipelines import subprocess_envs
from tests.helpers import (
    IMAGE,
    MASK_SOURCES,
    PARTS,
    VECTOR,
    History,
    Hook,
    MaskedEnv,
    MaskInInfo,
    MaskInObservation,
    SmallExtractor,
    ToyEnv,
    collect,
    toy_envs,
    weights,
)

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


class Limiter(VecEnvWrapper):
    """Rules out action 0 in envs that may have masks of their own."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()

    def has_attr(self, name):
        return name == "action_masks"

    def env_method(self, name, *args, **kwargs):
        return [np.array([False, True, True])] * self.num_envs


class AllLegal(ToyEnv):
    def action_masks(self):
        return np.ones(3, bool)


@pytest.mark.parametrize(
    "make_env",
    [
        lambda kind: BatchedVecEnv(SyncVectorEnv([kind])),
        lambda kind: Limiter(DummyVecEnv([kind])),
        lambda kind: Limiter(DummyVecEnv([lambda: kind().hide_masks()])),
    ],
    ids=["hidden envs", "wrapper over masks", "wrapper"],
)
def test_acer_does_not_learn_from_a_step_into_a_state_with_an_unknown_mask(make_env):
    class Counting(AllLegal):
        def __init__(self):
            super().__init__(length=3)

        def observe(self):
            return np.full(3, self.t / 4, np.float32)

        def hide_masks(self):
            return type("Plain", (ToyEnv,), {"observe": Counting.observe})(length=3)

    model = ACER("MlpPolicy", make_env(Counting), n_steps=7, seed=0)
    with pytest.warns(UserWarning, match="is not learned from"):
        model.learn(1)
    [stored] = model.replay_buffer.chunks(10**6)
    assert (4 * stored.inputs.observations[:, 0]).tolist() == [0, 1, 0, 1, 0]
    assert stored.next_values(4 * stored.states().observations[:, 0]).tolist() == [1, 2, 1, 2, 1]


@pytest.mark.filterwarnings("ignore:the action mask of a state")
def test_acer_drops_each_envs_own_steps_into_unknown_masks():
    class Counting(ToyEnv):
        def observe(self):
            return np.full(3, self.t / 4, np.float32)

    env = Limiter(DummyVecEnv([lambda: Counting(length=2), lambda: Counting(length=3)]))
    [stored] = ACER("MlpPolicy", env, n_steps=5, seed=0).learn(1).replay_buffer.chunks(10**6)
    assert (4 * stored.inputs.observations[:, 0]).tolist() == [0, 0, 0, 0, 1, 0, 1]


def test_a_reset_by_learn_forgets_the_masks_of_the_last_infos():
    model = PPO("MlpPolicy", MaskInInfo(), n_steps=2, batch_size=2, n_epochs=1, use_masking=True).learn(2)
    for is_reset, ruled_out in [(True, [0, 1]), (False, [2, 3])]:
        masks = []
        model.learn(
            2,
            Hook(lambda hook, masks=masks: masks.append(hook.locals["action_masks"][0])),
            reset_num_timesteps=is_reset,
        )
        np.testing.assert_array_equal(masks, [np.arange(3) != each for each in ruled_out])


@pytest.mark.parametrize("source", MASK_SOURCES)
def test_acer_stores_each_states_own_mask_from_any_source(source):
    policy = "MultiInputPolicy" if source == "observation" else "MlpPolicy"
    model = ACER(policy, toy_envs(1, MASK_SOURCES[source]), n_steps=7, use_masking=True).learn(1)
    [stored] = model.replay_buffer.chunks(10**6)
    expected = [np.arange(3) != step % 4 for step in (0, 1, 2, 3, 4, 0, 1, 5, 2)]
    np.testing.assert_array_equal(stored.states().masks, expected)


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
        (lambda: FailingEnv(np.ones(4, bool)), r"env 1 at timestep 4 has shape \(4,\)"),
        (lambda: FailingEnv(np.zeros(3, bool)), "env 1 at timestep 4 leaves no legal action"),
    ],
)
def test_a_wrong_mask_names_the_env_and_the_timestep(algorithm, second, message):
    model = algorithm("MlpPolicy", DummyVecEnv([FailingEnv, second]), use_masking=True, **SETTINGS[algorithm])
    with pytest.raises(ValueError, match=message):
        model.learn(100)


def test_masks_are_used_once_an_env_has_them_unless_they_are_turned_off():
    model = PPO("MlpPolicy", toy_envs(), n_steps=8, batch_size=16).learn(1)
    assert model.use_masking is None
    model.set_env(toy_envs(env_class=MaskedEnv))
    assert not model.learn(32).rollout_buffer.action_masks.all()
    with pytest.raises(AssertionError, match="is masked"):
        PPO("MlpPolicy", toy_envs(env_class=MaskedEnv), use_masking=False, seed=0).learn(1)


def test_a_masked_model_and_its_policy_refuse_to_predict_without_masks(tmp_path):
    model = PPO("MlpPolicy", toy_envs(env_class=MaskedEnv))
    model.save(tmp_path / "model"), model.policy.save(tmp_path / "policy")
    for player in (model, model.policy, PPO.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        with pytest.raises(ValueError, match=r"no action_masks.*sb3_extra\.evaluate_policy.*use_masking=False"):
            player.predict(VECTOR.sample())
        assert sb3_extra.evaluate_policy(player, toy_envs(env_class=MaskedEnv), deterministic=False)[0] > 0


@pytest.mark.parametrize("policy", ["MultiInputPolicy", "MultiInputLstmPolicy"])
def test_a_mask_in_the_observation_is_all_that_a_saved_policy_needs(policy, tmp_path):
    model = TRPO(policy, MaskInObservation())
    model.save(tmp_path / "model"), model.policy.save(tmp_path / "policy")
    alone = type(model.policy).load(tmp_path / "policy")
    seen = {"observation": np.zeros((30, 3), np.float32), "action_mask": np.tile(np.eye(3, dtype=np.int8), (10, 1))}
    for player in (TRPO.load(tmp_path / "model"), alone):
        assert player.predict(seen)[0].tolist() == [0, 1, 2] * 10
    if policy == "MultiInputPolicy":
        assert alone(alone.obs_to_tensor(seen)[0])[0].tolist() == [0, 1, 2] * 10


@pytest.mark.parametrize("algorithm", [PPO, DeepGA])
def test_learn_refuses_an_evaluation_without_masks_before_the_first_step(algorithm):
    model, env = algorithm("MlpPolicy", toy_envs(env_class=MaskedEnv)), toy_envs(env_class=MaskedEnv)
    nested = [EveryNTimesteps(5, EvalCallback(env))]
    for callback in (EvalCallback(env), nested, MaskableEvalCallback(env, use_masking=False)):
        with pytest.raises(ValueError, match="EvalCallback would call predict without action_masks"):
            model.learn(10**6, callback)
    with pytest.raises(ValueError, match=r"MaskableEvalCallback would find no action_masks\(\)"):
        model.learn(10**6, MaskableEvalCallback(MaskInInfo()))
    with pytest.raises(ValueError, match="the evaluation env has none"):
        model.learn(10**6, sb3_extra.EvalCallback(toy_envs()))
    assert model.num_timesteps == 0


@pytest.mark.parametrize("source", ["method", "info"])
def test_our_callback_evaluates_with_masks_and_saves_the_best_model(source, tmp_path):
    env, settings = toy_envs(3, MASK_SOURCES[source]), {"n_steps": 8, "batch_size": 16, "use_masking": True}
    callback = sb3_extra.EvalCallback(env, eval_freq=8, deterministic=False, best_model_save_path=tmp_path, verbose=0)
    model = PPO("MlpLstmPolicy", toy_envs(2, MASK_SOURCES[source]), **settings).learn(32, callback)
    assert callback.model is model and callback.best_mean_reward > 0
    assert PPO.load(tmp_path / "best_model").use_masking


def test_our_evaluation_takes_other_libraries_models():
    assert (
        sb3_extra.evaluate_policy(MaskablePPO("MlpPolicy", MaskedEnv()), toy_envs(2, MaskedEnv), deterministic=False)[0]
        > 0
    )
    model = sb3.PPO("MlpPolicy", toy_envs())
    assert sb3_extra.evaluate_policy(model, toy_envs()) == sb3.common.evaluation.evaluate_policy(model, toy_envs())


def test_masks_in_a_list_of_unequal_parts_are_evaluated():
    class Listed(ToyEnv):
        def __init__(self):
            super().__init__(action_space=spaces.MultiDiscrete([3, 2]))

    def make_env():
        return ActionMasker(Listed(), lambda _: [np.arange(3) == 2, np.array([False, True])])

    assert sb3_extra.evaluate_policy(PPO("MlpPolicy", make_env()), toy_envs(2, make_env))[0] >= 15


@pytest.mark.parametrize("algorithm", [PPO, ACER])
def test_the_policys_methods_take_masks_as_maskable_ppos_do(algorithm):
    policy, masks = algorithm("MlpPolicy", MaskedEnv()).policy, np.array([[False, False, True], [True, True, False]])
    seen = th.zeros(2, 3, device=policy.device)
    for given in (masks, th.tensor(masks, device=policy.device).float()):
        assert policy(seen, False, given)[0][0] == 2
        np.testing.assert_array_equal(policy.get_distribution(seen, given).distribution.probs.cpu() > 0, masks)
        _, log_probs, entropies = policy.evaluate_actions(seen, seen.new_tensor([2, 0]).long(), action_masks=given)
        np.testing.assert_allclose(th.stack([log_probs, entropies]).tolist(), [[0, -0.693], [0, 0.693]], atol=0.01)


@pytest.mark.parametrize("space", [spaces.Discrete(3), PARTS])
def test_a_train_of_ones_own_finds_the_masks_in_its_samples_and_must_use_them(space):
    class Mine(PPO):
        def train(self):
            rows = next(self.rollout_buffer.get())
            actions = rows.actions if space is PARTS else rows.actions.long().flatten()
            _, log_probs, _ = self.policy.evaluate_actions(rows.observations, actions, action_masks=rows.action_masks)
            th.testing.assert_close(log_probs, rows.old_log_prob, atol=1e-4, rtol=0)
            self.policy.evaluate_actions(rows.observations, actions)

    with pytest.raises(ValueError, match="called evaluate_actions without action_masks"):
        Mine("MlpPolicy", toy_envs(env_class=MaskedEnv, action_space=space), n_steps=32).learn(1)


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_train_of_ones_own_gets_no_distribution_without_masks(policy):
    class Mine(PPO):
        def train(self):
            memory = (None, None) if "Lstm" in policy else ()
            self.policy.get_distribution(th.zeros(1, 3), *memory)

    with pytest.raises(ValueError, match="called get_distribution without action_masks"):
        Mine(policy, MaskedEnv(), n_steps=8, batch_size=8).learn(1)


def test_a_train_of_ones_own_cannot_call_a_policy_that_takes_no_masks():
    class Unmasked(PPO):
        def train(self):
            self.policy.evaluate_actions(th.zeros(1, 3), th.zeros(1))

    class Wrapping(PPO):
        def train(self):
            super().train()

    settings = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "device": "cpu", "seed": 0}
    with pytest.raises(ValueError, match="called Tempered, which takes no action_masks"):
        Unmasked(Tempered, MaskedEnv(), **settings).learn(1)
    assert Unmasked(Tempered, ToyEnv(), **settings).learn(1).num_timesteps == 8
    wrapped, plain = (each(Tempered, MaskedEnv(), **settings).learn(16).policy for each in (Wrapping, PPO))
    assert np.array_equal(wrapped.parameters_to_vector(), plain.parameters_to_vector())


def test_a_train_of_ones_own_may_predict_with_masks_whatever_the_policy():
    class Probing(PPO):
        def train(self):
            self.chosen, _ = self.predict(self._last_obs, action_masks=np.arange(self.action_space.n) == 1)

    assert Probing(Tempered, MaskedEnv(), n_steps=8, batch_size=8, device="cpu").learn(1).chosen == [1]


def test_a_collection_of_ones_own_that_drops_the_masks_is_refused():
    model = PPO("MlpPolicy", toy_envs(env_class=AllLegal), n_steps=32)
    model.collect_rollouts = lambda *args, **kwargs: sb3.PPO.collect_rollouts(model, *args, **kwargs)
    with pytest.raises(ValueError, match="collect_rollouts added a step without action_masks"):
        model.learn(1)


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_each_thread_keeps_its_own_mask(policy):
    model, interval = PPO(policy, MaskedEnv()), sys.getswitchinterval()

    def chosen(action):
        players = [model, model.policy] * 40
        return {each.predict(np.zeros(3), action_masks=np.arange(3) == action)[0].item() for each in players}

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(chosen, range(3))) == [{0}, {1}, {2}]
    finally:
        sys.setswitchinterval(interval)


class OwnForward(ActorCriticPolicy):
    def forward(self, obs, deterministic=False):
        return super().forward(obs, deterministic)


@pytest.mark.parametrize("algorithm", [PPOPenalty, ACKTR])
def test_the_old_distribution_of_a_policy_with_its_own_forward_is_masked(algorithm):
    model = algorithm(OwnForward, toy_envs(env_class=MaskedEnv), 0.0, **SETTINGS[algorithm])
    history = History(model)
    model.learn(1)
    np.testing.assert_allclose(history["train/kl"], 0, atol=1e-6)


def test_a_policy_with_its_own_forward_measures_the_kl_under_masks():
    model = TRPO(OwnForward, toy_envs(env_class=Padded), seed=0, **SETTINGS[TRPO])
    model.policy.action_net.bias.data[1] = 9  # Unmasked, this action would hide any change in the others.
    before, history = copy.deepcopy(model.policy), History(model)
    model.learn(1)
    states = th.as_tensor(model.rollout_buffer.observations, device=model.device).reshape(-1, 3)
    old, new = (each.get_distribution(states).distribution.logits[:, LEGAL] for each in (before, model.policy))
    kl = th.distributions.kl_divergence(*(th.distributions.Categorical(logits=each) for each in (old, new))).mean()
    assert 0.003 < kl.item() == pytest.approx(history["train/kl"][0], rel=0.01)


def test_acers_average_policy_is_masked_on_replayed_images():
    """It equals the policy here, so under the same masks it gives the same probabilities."""
    env = toy_envs(env_class=MaskedEnv, observation_space=IMAGE)
    settings = {"n_steps": 8, "learning_starts": 0, "replay_ratio": 6, "learning_rate": 0.0, "delta": 0.0, "seed": 0}
    model = ACER("CnnPolicy", env, policy_kwargs={"features_extractor_class": SmallExtractor}, **settings)
    seen, average = [], DiscreteUpdate._average_probs

    def noting(update, inputs, probs, direction):
        seen.append((average(update, inputs, probs, direction), probs))
        return seen[-1][0]

    with (
        patch.object(DiscreteUpdate, "_average_probs", noting),
        patch("sb3_extra.acer._updates.may_be_projected") as rows,
    ):
        rows.side_effect = lambda probs, *_: np.ones(len(probs), bool)
        model.learn(32)
    assert seen
    for averages, probs in seen:
        np.testing.assert_allclose(averages, probs, atol=1e-5)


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
    with pytest.raises(ValueError, match="policy=Theirs is not allowed"):
        PPO(type("Theirs", (MaskableActorCriticPolicy,), {}), toy_envs(env_class=MaskedEnv), use_masking=True)


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(3)])
def test_a_file_of_maskable_ppo_opens_and_trains_on(space, tmp_path):
    env = toy_envs(env_class=MaskedEnv, action_space=space)
    theirs = MaskablePPO("MlpPolicy", env, n_steps=32, n_epochs=2, learning_rate=0.01, seed=0).learn(128)
    theirs.save(tmp_path / "model")
    ours, seen, masks = PPO.load(tmp_path / "model"), th.randn(20, 3), MaskedEnv(action_space=space).action_masks()
    assert ours.use_masking
    actions, masks = theirs.predict(seen.numpy(), action_masks=np.tile(masks, (20, 1)))[0], np.tile(masks, (20, 1))
    given = seen.to(ours.device), th.tensor(actions, device=ours.device).float(), masks
    th.testing.assert_close(*(each.policy.evaluate_actions(*given)[1] for each in (ours, theirs)), atol=1e-5, rtol=0)
    assert np.isfinite(weights(PPO.load(tmp_path / "model", env).learn(64))).all()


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


def test_the_ga_keeps_the_masks_of_the_policy_that_it_starts_from():
    policy = PPO("MlpPolicy", MaskInInfo(), use_masking=True).policy
    assert DeepGA.from_policy(policy, MaskInInfo()).policy.mask_source == "info"
    assert DeepGA.from_policy(policy, MaskInInfo(), use_masking=False).policy.mask_source is None


def test_a_mask_in_the_observation_brings_back_no_earlier_state():
    model, (seen, _) = PPO("MultiInputLstmPolicy", MaskInObservation()), MaskInObservation().reset(seed=0)
    np.testing.assert_array_equal(*(model.predict(seen, None, np.zeros(1, bool))[1] for _ in range(2)))


def test_masks_of_only_some_envs_are_not_silently_ignored():
    with pytest.raises(ValueError, match=r"env 0 has no action_masks\(\), but env 1 has"):
        PPO("MlpPolicy", DummyVecEnv([ToyEnv, MaskedEnv]))


@pytest.mark.parametrize("source", ["observation", "info"])
def test_an_evaluation_in_the_training_env_leaves_no_stale_mask(source):
    env = MASK_SOURCES[source]()  # which refuses an illegal action
    policy = "MultiInputPolicy" if source == "observation" else "MlpPolicy"
    model = PPO(policy, env, use_masking=True, n_steps=2, batch_size=2, n_epochs=1, seed=0)
    for _ in range(20):
        sb3_extra.evaluate_policy(model.learn(2, reset_num_timesteps=False), model.get_env(), 1)
    with pytest.raises(ValueError, match="EvalCallback would play in the training env"):
        model.learn(2, [EvalCallback(env, eval_freq=1)])
