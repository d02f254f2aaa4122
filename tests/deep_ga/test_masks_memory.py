"""Action masks and LSTMs, against episodes replayed with torch's own LSTM and a search over all actions."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.ppo_recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_extra import ACER, PPO, DeepGA, deep_ga
from sb3_extra.deep_ga._actors import TorchActors, fast_path_obstacle
from sb3_extra.deep_ga._parameters import make_blueprint, read_weights, write_weights
from sb3_extra.networks.fast.population import MlpPopulation
from tests.deep_ga.helpers import MEMORY, GatedEnv, generations, queued_episodes, reloaded, small_ga
from tests.helpers import VECTOR, History, Hook, toy_envs, weights

SPACES = [spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]
IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)


def gated(n_envs=3, action_space=SPACES[0], **kwargs):
    return make_vec_env(partial(GatedEnv, action_space), n_envs, **kwargs)


def replay(policy, env, seed, masked=True, limit=None):
    """The actions of one episode: torch's own LSTM over the whole history, and the best of all legal actions."""
    history, done = [env.reset(seed=seed)[0]], False
    if hasattr(policy, "lstm_actor"):
        lstm = th.nn.LSTM(2, 5, 2)
        lstm.load_state_dict(policy.lstm_actor.state_dict())
    while not done and len(history) - 1 != limit:
        latent = th.tensor(np.array(history))
        if hasattr(policy, "obs_normalizer"):
            latent = ((latent - policy.obs_normalizer.center) * policy.obs_normalizer.scale).clamp(-10, 10)
        latent = lstm(latent)[0] if hasattr(policy, "lstm_actor") else latent
        outputs = policy.action_net(latent[-1]).detach().numpy()
        if isinstance(env.action_space, spaces.MultiBinary):
            outputs = np.stack([0 * outputs, outputs], axis=1).ravel()
        legal = [each for each in itertools.product(*env.choices) if env.mask[list(each)].all() or not masked]
        best = max(legal, key=lambda each: outputs[list(each)].sum(dtype=np.float64))
        observation, _, done, _, _ = env.step(env.action_of(best))
        history.append(observation)
    return env.episode["actions"]


def first_generation(model):
    """Learn, and return the children's weights by their episodes' seeds."""
    seen = {}

    def note(_):
        stage, decoder = model._unfinished.children, model._lineage.decoder
        for player, (seed,) in zip(stage.players, stage.env_seeds, strict=True):
            seen[seed] = decoder.weights(player.genome)
        return model._unfinished.candidates is None

    model.learn(10**6, Hook(note))
    return seen


@pytest.mark.parametrize("path", ["numpy", "vmap", "loop"])
@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize(("recurrent", "masked"), [(False, True), (True, False), (True, True)])
@pytest.mark.filterwarnings("ignore:.*(action_masks|did not finish one generation)")
def test_each_child_plays_its_best_legal_actions_and_remembers_its_own_episode_alone(recurrent, masked, space, path):
    env, limit = gated(1 if path == "loop" else 3, space), 6
    options = {"use_masking": masked, "fast_path": path == "numpy", "max_episode_steps": limit, "population_size": 8}
    model = small_ga(env, mutation_std=0.7, **options, **(MEMORY if recurrent else {}))
    assert (fast_path_obstacle(model.policy, model.fast_path) is None) == (path == "numpy")
    write_weights(model.policy, 2 * weights(model))  # So that the children are mutants, with biases.
    children = first_generation(model)
    played = {each["seed"]: each["actions"] for env_index in env.envs for each in env_index.unwrapped.started}
    assert limit in {len(played[seed]) for seed in children} != {limit}
    for seed, row in children.items():
        write_weights(model.policy, row)
        assert played[seed] == replay(model.policy, GatedEnv(space), int(seed), masked, limit)
    assert any(env.get_attr("n_illegal")) != masked


@pytest.mark.parametrize("fast_path", [True, False])
def test_an_lstm_runs_for_all_envs_in_one_pass(fast_path, monkeypatch):
    kind, calls = (MlpPopulation, "forward") if fast_path else (TorchActors, "_forward")
    original, passes = getattr(kind, calls), []
    monkeypatch.setattr(kind, calls, lambda *arguments: passes.append(1) or original(*arguments))
    model = small_ga(gated(3), use_masking=True, fast_path=fast_path, **MEMORY).learn(90)
    assert len(passes) == model.num_timesteps / 3


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_predict_plays_as_the_oracle_does_also_after_a_reload(space, tmp_path):
    model = small_ga(gated(2, space), use_masking=True, mutation_std=0.7, **MEMORY).learn(10**6, generations(3))
    loaded, env = reloaded(model, None), GatedEnv(space)
    assert loaded.use_masking
    state = None
    for seed in range(4):
        observation, start, done = env.reset(seed=seed)[0], True, False
        while not done:
            action, state = loaded.predict(observation, state, np.array([start]), action_masks=env.action_masks())
            (observation, _, done, _, _), start = env.step(action), False
        assert env.episode["actions"] == replay(model.policy, GatedEnv(space), seed)
    assert [each.shape for each in state] == [(2, 1, 5)] * 2
    model.policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(read_weights(type(model.policy).load(tmp_path / "policy")), weights(model))


def test_sb3_contribs_evaluation_gives_the_elites_own_return():
    model = small_ga(gated(1), use_masking=True, mutation_std=0.7, **MEMORY).learn(10**6, generations(2))
    env, oracle = gated(1), GatedEnv()
    env.seed(5)
    [total], _ = evaluate_policy(model, env, 1, return_episode_rewards=True)
    replay(model.policy, oracle, 5)
    assert total == pytest.approx(oracle.episode["return"])


def test_memory_outlives_the_end_of_learn():
    whole, pieces = (small_ga(gated(), use_masking=True, mutation_std=0.7, **MEMORY) for _ in "ab")
    whole.learn(240)
    pieces.learn(120)
    for _ in range(20):
        pieces.learn(6, reset_num_timesteps=False)
    first, second = ([each["actions"] for each in queued_episodes(model.env)] for model in (whole, pieces))
    assert first == second


def test_workers_and_subprocesses_give_the_same_elite():
    def run(env, **options):
        model = small_ga(VecNormalize(env), use_masking=True, mutation_std=0.7, **MEMORY, **options)
        model.learn(10**6, generations(3)).env.close()
        return weights(model).tobytes()

    subprocesses = gated(1, vec_env_cls=SubprocVecEnv)
    assert run(gated()) == run(gated(), n_workers=1, env_factory=partial(gated, 2)) == run(subprocesses)


class Cue(gym.Env):
    """Repeat the first step's cue on the third. The action that pays most is never legal."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.np_random.integers(2)
        return np.float32([2 * self.cue - 1]), {}

    def action_masks(self):
        return [True, True, False]

    def step(self, action):
        self.t += 1
        return np.float32([0]), 9.0 * (action == 2) + (self.t == 3 and action == self.cue), self.t == 3, False, {}


def test_it_learns_to_remember_under_masks():
    env = make_vec_env(Cue, 8, seed=0)
    model = small_ga(env, use_masking=True, population_size=16, n_eval_episodes=4, n_elite_episodes=16, **MEMORY)
    assert evaluate_policy(model.learn(3000), env, 32) == (1, 0)


def test_a_score_without_masks_does_not_count_with_them():
    model = small_ga(Cue(), use_masking=False, n_elite_episodes=0, **MEMORY)
    history = History(model)
    model.learn(60)
    assert history["train/elite_return"][-1] >= 9
    model.use_masking = True
    model.learn(60, reset_num_timesteps=False)
    assert history["train/elite_return"][-1] <= 1


@pytest.mark.parametrize(
    ("theirs", "space"),
    [(MlpLstmPolicy, VECTOR), (CnnLstmPolicy, IMAGE), (MultiInputLstmPolicy, spaces.Dict(a=IMAGE, b=VECTOR))],
)
def test_sb3_contribs_classes_and_arguments_are_taken(theirs, space):
    env = toy_envs(observation_space=space, action_space=spaces.Box(-2, 2, (2,)))
    arguments = {"lstm_hidden_size": 4, "net_arch": {"pi": [3]}, "enable_critic_lstm": False}
    model = small_ga(env, theirs, policy_kwargs=arguments, max_episode_steps=2).learn(10**6, generations(1))
    name = next(name for name in deep_ga.__all__ if getattr(sb3_contrib.ppo_recurrent, name, None) is theirs)
    assert type(reloaded(model, None).policy) is getattr(deep_ga, name)


def test_a_fresh_lstm_is_drawn_as_other_layers_are():
    policy = deep_ga.MlpLstmPolicy(spaces.Box(-1, 1, (25,)), SPACES[0], lstm_hidden_size=100)
    write_weights(policy, make_blueprint(policy).fresh(0))
    assert [each.std().item() for each in policy.lstm_actor.parameters()] == pytest.approx([0.2, 0.1, 0, 0], rel=0.03)


@pytest.mark.parametrize("algorithm", [sb3_contrib.RecurrentPPO, PPO, ACER, DeepGA])
def test_from_policy_copies_the_memory(algorithm):
    env, rng = toy_envs(action_space=spaces.Box(-9, 9, (2,))), np.random.default_rng(0)
    arguments = {"net_arch": [4], "lstm_hidden_size": 5, "n_lstm_layers": 2, "lstm_kwargs": {"bias": algorithm is PPO}}
    teacher = algorithm("MlpLstmPolicy", env, policy_kwargs=arguments, device="cpu")
    write_weights(teacher.policy, rng.normal(0, 0.7, len(weights(teacher))).astype(np.float32))
    model, ours, theirs = DeepGA.from_policy(teacher.policy, env, device="cpu"), None, None
    for _ in range(6):
        observations, starts = rng.normal(size=(4, *VECTOR.shape)).astype(np.float32), rng.random(4) < 0.3
        actions, ours = model.predict(observations, ours, starts)
        expected, theirs = teacher.predict(observations, theirs, starts, deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=1e-4)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_from_policy_reads_a_maskable_policy():
    teacher, rng = sb3_contrib.MaskablePPO("MlpPolicy", gated(1, SPACES[1]), seed=0), np.random.default_rng(0)
    model = DeepGA.from_policy(teacher.policy, teacher.env, use_masking=True, device="cpu")
    observations, masks = rng.normal(size=(30, 2)), np.tile([True, True, False, True, True], (30, 1))
    expected, _ = teacher.predict(observations, deterministic=True, action_masks=masks)
    np.testing.assert_array_equal(model.predict(observations, action_masks=masks)[0], expected)


class Stubborn(deep_ga.MlpPolicy):
    def forward(self, obs):
        return 0 * super().forward(obs)


class Stuck(GatedEnv):
    def action_masks(self):
        return self.mask & (len(self.episode["actions"]) != 2)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (GatedEnv, {"policy": Stubborn}, "Stubborn chose an action that its mask rules out"),
        (Stuck, {}, "env 0 at timestep 2 leaves no legal action"),
        (partial(gym.make, "CartPole-v1"), {}, r"env 0 has no action_masks\(\) at timestep 0"),
        (partial(gym.make, "Pendulum-v1"), {}, "use_masking=True is not allowed with Box"),
        (GatedEnv, {**MEMORY, "policy_kwargs": {"lstm_kwargs": {"proj_size": 2}}}, "lstm_kwargs with proj_size"),
        (GatedEnv, {**MEMORY, "policy_kwargs": {"lstm_hidden_size": 0}}, "lstm_hidden_size=0"),
    ],
)
def test_what_cannot_work_is_named(env, options, message):
    with pytest.raises(ValueError, match=message):
        small_ga(env(), use_masking=True, **options).learn(100)
