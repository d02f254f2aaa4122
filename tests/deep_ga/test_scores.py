"""What a score is made of, and for how long it counts."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.deep_ga.helpers import drift_envs, play, queued_episodes, reloaded, small_ga
from tests.helpers import History, Hook, toy_envs

SEEN = np.ones(1, np.float32)
LINEAR = {"norm_obs": False, "policy_kwargs": {"net_arch": []}, "mutation_std": 0.2}


class Lever(gym.Env):
    """``pay(action, step number, generator)`` gives the reward, and whether the episode ends."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return SEEN, {}

    def step(self, action):
        self.t += 1
        return SEEN, *self.pay(float(action[0]), self.t, self.np_random), False, {}


def pull(model):
    return model.predict(SEEN)[0][0]


def aim(goal, bonus=0):
    return lambda action, t, rng: (bonus - abs(action - goal), True)


@pytest.mark.parametrize("how", ["set_env", "load", "in place", "callback"])
@pytest.mark.parametrize("recombination", [False, True])
def test_a_score_from_an_env_that_paid_more_does_not_count(how, recombination):
    env, poorer = Lever(aim(0.5, bonus=1000)), Lever(aim(-0.5))
    # It stops within a generation, some of whose episodes were paid well.
    model, callback = small_ga(env, n_elite_episodes=0, recombination=recombination, **LINEAR).learn(303), None
    assert pull(model) == pytest.approx(0.5, abs=0.1)
    if how == "set_env":
        model.set_env(poorer)
    elif how == "load":
        model = reloaded(model, poorer)
    elif how == "in place":
        env.pay = poorer.pay
    else:
        callback = Hook(lambda hook: hook.n_calls > 1 or model.set_env(poorer))
    assert pull(model.learn(500, callback, reset_num_timesteps=how == "in place")) == pytest.approx(-0.5, abs=0.1)


def test_a_record_spans_generations_but_not_envs():
    env = Lever(lambda action, t, rng: (len(history.values.get("train/elite_return", ())), True))
    model = small_ga(env, n_record_episodes=6, **LINEAR)
    history = History(model)
    model.learn(4 * 12).set_env(model.env)
    model.learn(12, reset_num_timesteps=False)
    # Everybody earns the generation's number. Newcomers lead the elite's record, but have too few episodes to win.
    assert history["train/elite_return"].tolist()[:2] == [0, 0.5]
    assert history["train/elite_return"][-1] == 4


@pytest.mark.filterwarnings("ignore:.*did not finish")
@pytest.mark.parametrize("change", ["env", "limit"])
def test_an_unfinished_generation_starts_again_under_other_conditions(change):
    model = small_ga(Lever(lambda action, t, rng: (1, False)), max_episode_steps=2, **LINEAR).learn(4)
    if change == "env":
        model.set_env(Lever(lambda action, t, rng: (1, True)))
    else:
        model.max_episode_steps = 1
    history = History(model)
    model.learn(12, reset_num_timesteps=False)
    assert history["train/max_return"].tolist() == [1]


@pytest.mark.parametrize(("length", "sizes"), [(3, [2, 4, 6]), (99, [2, 2, 2])])
def test_a_record_spans_a_growing_limit_only_while_no_episode_is_cut(length, sizes):
    env, seen = Lever(lambda action, t, rng: (1, t == length)), []
    model = small_ga(env, n_record_episodes=6, max_episode_steps=lambda left: 24 - 20 * left, **LINEAR)
    model.learn(400, Hook(rollout_end=lambda _: seen.append(len(model._lineage.population.elite.record))))
    assert seen[:3] == sizes


def test_a_score_from_longer_episodes_does_not_count():
    env = Lever(lambda action, t, rng: (-abs(action + 0.5) if t == 1 else 10 - 9 * abs(action - 0.5), False))
    model = small_ga(env, n_elite_episodes=0, max_episode_steps=2, **LINEAR).learn(400)
    assert pull(model) > 0.4
    model.max_episode_steps = 1
    assert pull(model.learn(300, reset_num_timesteps=False)) < -0.4


def test_the_limit_follows_its_schedule_from_generation_to_generation():
    model = small_ga(drift_envs(lengths=(99, 100)), max_episode_steps=lambda left: 9.5 * (1 - left))
    history = History(model)
    model.learn(240)
    # Twelve episodes a generation, which start at the timesteps 0, 12, 24, 36, 60, 96 and 144.
    limits = [1, 1, 1, 2, 3, 4, 6]
    assert history["train/max_episode_steps"].tolist() == limits
    assert [each["l"] for each in model.ep_info_buffer][:84] == np.repeat(limits, 12).tolist()


@pytest.mark.parametrize("options", [{}, {"recombination": True}, {"rerank_parents": True}, {"n_elite_episodes": 0}])
@pytest.mark.parametrize(("offset", "side"), [(0, -1), (-1, 1)])
def test_the_offset_decides_whether_staying_alive_pays_and_is_in_no_log(offset, side, options):
    env = Lever(lambda action, t, rng: (2, True) if action > 0 else (1, t == 3))
    model = small_ga(env, alive_bonus_offset=offset, **{**LINEAR, **options})
    history = History(model)
    assert np.sign(pull(model.learn(150))) == side
    assert {each["r"] for each in model.ep_info_buffer} == {2, 3}
    assert history["train/elite_return"][-1] == (2 if offset else 3)


@pytest.mark.parametrize(("n_record_episodes", "least", "most"), [(0, 0.4, 1), (24, 0, 0.1)])
def test_a_record_keeps_out_a_gait_that_is_faster_but_falls(n_record_episodes, least, most):
    def pay(action, t, rng):
        return (1 if action < 0 else 1.1 if rng.random() < 0.7 else -1), True

    settings = {"n_elite_episodes": 1, "n_record_episodes": n_record_episodes, "n_parents": 0}
    model, is_risky = small_ga(toy_envs(3, Lever, pay=pay), **settings, **LINEAR), []
    model.learn(1800, Hook(rollout_end=lambda _: is_risky.append(pull(model) > 0)))
    assert least <= np.mean(is_risky[50:]) <= most


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("n_elite_episodes", [0, 2])
def test_the_policy_earns_the_elites_score_with_its_own_statistics(n_elite_episodes, fast_path):
    def check(hook):
        episodes = {each["return"]: each["seed"] for each in queued_episodes(model.env)}
        score = model._lineage.population.elite.record[-1].total_reward
        seed = episodes[min(episodes, key=lambda each: abs(each - score))]
        assert play(model, seed) == pytest.approx(score, abs=1e-3)
        centers.add(tuple(model.policy.obs_normalizer.center.tolist()))

    model, centers = small_ga(drift_envs(2), n_elite_episodes=n_elite_episodes, fast_path=fast_path), set()
    model.learn(1500, Hook(rollout_end=check))
    assert len(centers) > 1
