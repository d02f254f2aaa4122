"""Restoring envs, and what the vine sampler estimates."""

import importlib
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_extra import VineTRPO
from sb3_extra.networks.distributions import CategoricalFamily
from sb3_extra.trpo._surrogates import Vine
from sb3_extra.vec_env._time_travel import TimeTraveller
from tests.contract.pipelines import subprocess_envs
from tests.helpers import Hook, ToyEnv, collect, toy_envs


def play(step, actions):
    return np.array([np.c_[step(each)[:3]] for each in actions])


def random_actions(env, n):
    env.action_space.seed(0)
    return [np.array([env.action_space.sample() for _ in range(env.num_envs)]) for _ in range(n)]


@pytest.mark.parametrize(
    ("env_id", "vec_env_cls"),
    [
        *((name, None) for name in ("HalfCheetah-v5", "Hopper-v5", "Ant-v5", "Reacher-v5", "CartPole-v1")),
        *((name, None) for name in ("Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")),
        *((name, None) for name in ("FrozenLake-v1", "Taxi", "CliffWalking", "LunarLanderContinuous-v3")),
        *((name, subprocess_envs) for name in ("HalfCheetah-v5", "LunarLander-v3")),
    ],
)
def test_a_restored_env_replays_exactly_across_time_limits_and_resets(env_id, vec_env_cls):
    inner = make_vec_env(env_id, 2, seed=0, env_kwargs={"max_episode_steps": 40}, vec_env_cls=vec_env_cls)
    env = VecFrameStack(inner, 2) if isinstance(inner.observation_space, spaces.Box) else inner
    actions, traveller = random_actions(env, 90), TimeTraveller(env)
    traveller.check()
    env.reset()
    play(env.step, actions[:25])
    traveller.save("then")
    first = play(env.step, actions[25:])
    assert first[..., -1].sum() >= 4
    for _ in range(2):
        traveller.restore("then")
        np.testing.assert_array_equal(play(env.step, actions[25:]), first)
    env.close()


def test_an_atari_game_replays_exactly():
    importlib.import_module("ale_py")
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
    env.reset()
    actions, traveller = random_actions(env, 80), TimeTraveller(env)
    for each in actions[:10]:
        env.step(each)
    traveller.save("then")
    first = [env.step(each)[0] for each in actions[10:]]
    traveller.restore("then")
    np.testing.assert_array_equal([env.step(each)[0] for each in actions[10:]], first)


def test_an_env_need_have_no_state_before_its_first_reset():
    model = VineTRPO("MlpPolicy", "LunarLander-v3", n_steps=8, n_branch_states=2, branch_length=2)
    assert model.learn(1).num_timesteps == 8 + 2 * 4 * 2


@pytest.mark.parametrize("frameskip", [1, 4, (1, 4)])
def test_sticky_actions_replay_exactly(frameskip):
    importlib.import_module("ale_py")
    settings = {"obs_type": "ram", "frameskip": frameskip, "repeat_action_probability": 0.5, "max_episode_steps": 70}
    env, twin = (make_vec_env("ALE/Seaquest-v5", seed=0, env_kwargs=settings) for _ in "ab")
    actions, traveller = random_actions(env, 200), TimeTraveller(env)
    traveller.check()
    env.reset(), twin.reset()
    expected = play(twin.step, actions)
    for time in range(0, 190, 5):
        traveller.save("then")
        for _ in range(2):
            play(env.step, actions[::-1][:3])
            traveller.restore("then")
        np.testing.assert_array_equal(play(env.step, actions[time : time + 5]), expected[time : time + 5])


@pytest.mark.parametrize("enable_wind", [False, True])
def test_a_lander_that_is_restored_on_the_ground_still_comes_to_rest(enable_wind):
    env = make_vec_env(
        "LunarLander-v3", seed=1, env_kwargs={"enable_wind": enable_wind, "wind_power": 1.0, "turbulence_power": 0.1}
    )
    traveller, actions, results = TimeTraveller(env), [], []
    traveller.check()
    observation = env.reset()
    while not (results and results[-1][0, -1]):
        traveller.save(len(actions))
        actions.append(np.array([heuristic(env.envs[0], observation[0])]))
        results.extend(play(env.step, actions[-1:]))
        observation = results[-1]
    assert results[-1][0, -2] == 100
    for time in (len(actions) - 5, 0, 60):
        traveller.restore(time)
        np.testing.assert_array_equal(play(env.step, actions[time:]), results[time:])


def test_a_loaded_model_follows_the_lander_from_its_first_reset(tmp_path):
    VineTRPO("MlpPolicy", "LunarLander-v3", n_steps=8, n_branch_states=2, branch_length=2).save(tmp_path / "model")
    assert VineTRPO.load(tmp_path / "model", make_vec_env("LunarLander-v3")).learn(1).num_timesteps == 24


@pytest.mark.parametrize("name", ["clock", "screen", "isopen", "anything"])
def test_a_branch_leaves_no_attribute_changed_or_added(name):
    class Counting(gym.Wrapper):
        def step(self, action):
            count = vars(self)[name] = vars(self).get(name, 0) + 1
            vars(self)[f"saw_{count}"] = True
            return super().step(action)

    env = Counting(gym.make("CartPole-v1"))
    VineTRPO("MlpPolicy", env, n_steps=6, seed=0).learn(1)
    assert vars(env)[name] == sum(each.startswith("saw_") for each in vars(env)) == 6


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Taxi"])
def test_an_env_that_has_rendered_is_restored(env_id):
    model = VineTRPO("MlpPolicy", make_vec_env(env_id), n_steps=4, branch_length=1)
    model.learn(1, Hook(lambda hook: hook.training_env.render() is not None))
    assert model.num_timesteps == 4 + 4 * min(4, model.action_space.n)


def test_an_old_mujoco_is_refused_at_the_start(monkeypatch):
    monkeypatch.delattr("mujoco.mj_copyData")
    with pytest.raises(ValueError, match="upgrade mujoco"):
        VineTRPO("MlpPolicy", "Hopper-v5")


@pytest.mark.parametrize("vec_monitor", [False, True])
def test_branches_count_as_timesteps_and_leave_no_other_trace(tmp_path, vec_monitor):
    def run(name, **branches):
        (tmp_path / name).mkdir()
        if vec_monitor:
            env = VecMonitor(DummyVecEnv([ToyEnv, ToyEnv]), str(tmp_path / name))
        else:
            env = make_vec_env(ToyEnv, 2, monitor_dir=str(tmp_path / name))
        model = VineTRPO("MlpPolicy", VecNormalize(env), n_steps=12, seed=0, **branches)
        reported = []
        model.learn(1, Hook(lambda hook: reported.extend(info for info in hook.locals["infos"] if "episode" in info)))
        assert model.num_timesteps == sum(len(each.unwrapped.actions) for each in env.unwrapped.envs) > 24
        assert load_results(str(tmp_path / name)).l.tolist() == [5] * 4
        assert len(model.ep_info_buffer) == len(reported) == 4
        assert model.env.obs_rms.count == pytest.approx(26, abs=0.01)
        return play(model.env.step, random_actions(model.env, 6))[..., :3]

    np.testing.assert_array_equal(run("few", n_branch_states=1, branch_length=1), run("many", branch_length=9))


class NoisyEnv(ToyEnv):
    """The reward is the action plus loud noise, and nothing else depends on the action."""

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, float(np.sum(action)) + 50 * self.np_random.normal(), terminated, truncated, info


def test_common_random_numbers_cancel_the_noise_of_env_and_policy():
    model = VineTRPO("MlpPolicy", toy_envs(env_class=NoisyEnv), n_steps=12, normalize_advantage=False, seed=0)
    collect(model)
    np.testing.assert_allclose(model._rollout.extra.returns, np.tile([[-1.0], [0.0], [1.0]], 24), atol=1e-3)


class DelayedEnv(ToyEnv):
    """Shows the last action, and pays it out one step later."""

    last = 0.0

    def observe(self):
        return np.float32([self.last, 0, 0])

    def step(self, action):
        reward, self.last = self.last, float(action) / 2
        observation, _, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, info

    def get_snapshot(self):
        return self.t, self.last

    def restore_snapshot(self, snapshot):
        self.t, self.last = snapshot


@pytest.mark.parametrize(
    ("branch_length", "terminates", "before_the_end", "at_the_end"),
    [(1, False, 0.9 * 10, 0.9 * 10), (1, True, 0.9 * 10, 0), (2, True, 0.9 * 1, 0)],
)
def test_a_branch_is_discounted_and_bootstraps_unless_it_terminates(
    branch_length, terminates, before_the_end, at_the_end
):
    settings = {"n_steps": 5, "gamma": 0.9, "normalize_advantage": False, "policy_kwargs": {"net_arch": []}}
    env = toy_envs(1, DelayedEnv, terminates=terminates)
    model = VineTRPO("MlpPolicy", env, branch_length=branch_length, seed=0, **settings)
    with th.no_grad():
        model.policy.value_net.weight[:] = th.tensor([10.0, 0, 0])
        model.policy.action_net.weight.zero_()
    collect(model)
    returns = model._rollout.extra.returns
    np.testing.assert_allclose(returns[2] - returns[0], [before_the_end] * 4 + [at_the_end], atol=1e-5)


def test_with_every_action_tried_the_surrogate_is_the_expected_return():
    logits, returns = np.log([[0.5, 0.5], [0.2, 0.8]]), np.array([[1.0], [3.0]])
    vine = Vine(np.array([1]), np.array([[[0]], [[1]]]), np.zeros((2, 1)), returns)
    assert vine.surrogate(CategoricalFamily([2])(logits).log_probs[1])[0] == pytest.approx(0.2 * 1 + 0.8 * 3)


def test_the_sampled_surrogate_and_its_gradient_match_autograd():
    log_prob, log_proposal, returns = np.random.default_rng(0).normal(size=(3, 3, 2))
    tensor = th.tensor(log_prob, requires_grad=True)
    ratios = (tensor - th.tensor(log_proposal)).exp()
    expected = ((ratios * th.tensor(returns)).sum(0) / ratios.sum(0)).mean()
    value, slopes = Vine(np.array([4, 1]), np.zeros((3, 2, 1)), log_proposal, returns).surrogate(log_prob.ravel())
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(slopes, th.autograd.grad(expected, tensor)[0].ravel(), atol=1e-9)


def test_stopping_in_a_branch_puts_the_env_back():
    model = VineTRPO("MlpPolicy", toy_envs(1), n_steps=7, seed=0)
    model.learn(1000, Hook(lambda hook: hook.n_calls < 10))
    assert (model.env.envs[0].unwrapped.t, len(model.env.envs[0].rewards)) == (2, 2)


class Locked(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lock = threading.Lock()


@pytest.mark.parametrize("vec_env_cls", [None, subprocess_envs])
@pytest.mark.parametrize(
    ("env_id", "wrapper", "named"), [("BipedalWalker-v3", None, "BipedalWalker"), ("CartPole-v1", Locked, "Locked")]
)
def test_what_cannot_be_restored_is_refused_at_the_start_with_what_to_implement(env_id, wrapper, named, vec_env_cls):
    env = make_vec_env(env_id, wrapper_class=wrapper, vec_env_cls=vec_env_cls)
    with pytest.raises(ValueError, match=rf"{named}.*get_snapshot\(\).*restore_snapshot"):
        VineTRPO("MlpPolicy", env)
    env.close()


def test_large_discrete_spaces_are_sampled():
    model = VineTRPO("MlpPolicy", toy_envs(action_space=spaces.Discrete(50)), n_steps=4, n_branches=3, seed=0)
    collect(model)
    assert model._rollout.extra.actions.shape == (3, 8, 1)
    np.testing.assert_allclose(model._rollout.extra.log_proposal, np.log(1 / 50), atol=0.05)


def test_an_object_that_a_wrapper_shares_with_other_code_stays_shared_and_unchanged():
    class Logging(gym.Wrapper):
        def step(self, action):
            self.log.append(action)
            return super().step(action)

    env, log = Logging(ToyEnv()), []
    env.log = log
    VineTRPO("MlpPolicy", env, n_steps=7, seed=0).learn(1)
    assert env.log is log
    assert len(log) == 7


def test_a_randomised_mujoco_model_is_restored():
    env = make_vec_env("Hopper-v5")
    env.reset()
    traveller, model = TimeTraveller(env), env.envs[0].unwrapped.model
    before = model.opt.gravity[2], model.body_mass[1], model.geom_friction[0, 0]
    traveller.save("then")
    model.opt.gravity[2], model.body_mass[1], model.geom_friction[0, 0] = -3, 40, 9
    traveller.restore("then")
    assert (model.opt.gravity[2], model.body_mass[1], model.geom_friction[0, 0]) == before


def test_a_lander_is_restored_in_a_later_episode_and_with_that_episodes_gravity():
    class Heavier(gym.Wrapper):
        def reset(self, **kwargs):
            self.unwrapped.gravity -= 0.2
            return super().reset(**kwargs)

    env = make_vec_env("LunarLander-v3", seed=0, wrapper_class=Heavier, env_kwargs={"max_episode_steps": 10})
    actions, traveller = random_actions(env, 30), TimeTraveller(env)
    traveller.check()
    env.reset()
    play(env.step, actions[:15])  # only the first reset has a seed
    traveller.save("then")
    first = play(env.step, actions[15:])
    traveller.restore("then")
    np.testing.assert_array_equal(play(env.step, actions[15:]), first)


def test_a_restore_plays_only_the_landers_latest_episode():
    steps = []

    class Counted(LunarLander):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    env = DummyVecEnv([lambda: gym.wrappers.TimeLimit(Counted(), 10)])
    traveller = TimeTraveller(env)
    traveller.check()
    env.reset()
    play(env.step, np.ones((23, 1), int))
    traveller.save("then")
    steps.clear()
    traveller.restore("then")
    assert steps == [0, 1, 1, 1]  # a reset takes one step of its own


def test_a_card_drawn_in_blackjack_is_put_back():
    env = DummyVecEnv([lambda: gym.wrappers.FlattenObservation(gym.make("Blackjack-v1"))])
    env.reset()
    traveller, table = TimeTraveller(env), env.envs[0].unwrapped
    table.player, table.dealer = [2, 3], [2, 2]
    traveller.save("then")
    for hit in (1, 0):
        env.step(np.array([hit]))
        traveller.restore("then")
        assert (table.player, table.dealer) == ([2, 3], [2, 2])


class Meddling(gym.Wrapper):
    def __init__(self, env, meddle):
        super().__init__(env)
        self.meddle = meddle

    def step(self, action):
        self.meddle(self.unwrapped)
        return super().step(action)


class Curriculum(LunarLander):
    def __init__(self):
        super().__init__()
        self.actions = []

    def reset(self, **kwargs):
        self.gravity += 1
        return super().reset(**kwargs)

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Meddling(LunarLander(), lambda env: env.np_random.random()),
        lambda: Meddling(LunarLander(enable_wind=True), lambda env: setattr(env, "wind_power", env.wind_power + 1)),
        Curriculum,
    ],
    ids=["draws", "settings", "subclass"],
)
def test_a_detour_leaves_a_customised_lander_as_it_was(make):
    env, twin = (make_vec_env(make, seed=0) for _ in "ab")
    actions, traveller = random_actions(env, 30), TimeTraveller(env)
    traveller.check()
    env.reset(), twin.reset()
    play(env.step, actions[:20])
    traveller.save("then")
    with traveller.detour() as step:
        traveller.restore("then")
        step(actions[0])
    np.testing.assert_array_equal(play(env.step, actions[20:]), play(twin.step, actions)[20:])
    assert len({len(getattr(each.envs[0].unwrapped, "actions", ())) for each in (env, twin)}) == 1


def test_a_lander_that_a_wrapper_pushes_is_refused():
    env = Meddling(LunarLander(), lambda env: env.lander.ApplyForceToCenter((30.0, 0.0), True))
    with pytest.raises(ValueError, match="moved the lander"):
        VineTRPO("MlpPolicy", env, n_steps=4, branch_length=1).learn(1)
