"""Where the GA's episodes are cut when it is judged or shown, and which evaluations are played."""

import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from tests.deep_ga.helpers import drift_envs, small_ga
from tests.helpers import weights
from tests.zoo.helpers import run_folder, tiny_config

LIFE = 5


class Game(gym.Env):
    """Never ends, pays 1 a step, and takes a life every five steps."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.ale = SimpleNamespace(lives=lambda: 1000 - self.t // LIFE)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        assert self.t < 500, "nothing cuts this game"
        return np.zeros(1, np.float32), 1.0, False, False, {}


@pytest.fixture(autouse=True)
def game(monkeypatch):
    monkeypatch.setitem(gym.registry, "Game-v0", gym.envs.registration.EnvSpec("Game-v0", Game))


def evaluated_lengths(number=1):
    with np.load(run_folder("deep_ga", number, "Game-v0") / "evaluations.npz") as evaluations:
        return set(evaluations["ep_lengths"].ravel().tolist())


def enjoyed_lengths(command):
    return set(
        map(int, re.findall(r"Episode Length (\d+)", command("enjoy --algo deep_ga --env Game-v0 --no-render -n 30")))
    )


# A lost life costs the game one more step, which is not the policy's.
@pytest.mark.parametrize(("limit", "game_steps"), [(3, 3), (LIFE, LIFE), (11, 13)])
def test_the_limit_ends_a_game_although_lives_end_episodes(command, limit, game_steps):
    wrapper = "stable_baselines3.common.atari_wrappers.EpisodicLifeEnv"
    flags = tiny_config("deep_ga", max_episode_steps=limit, env_wrapper=wrapper)
    command(f"train {flags} --env Game-v0 --eval-freq 128 --eval-episodes 3")
    assert evaluated_lengths() == {game_steps}
    command("enjoy --algo deep_ga --env Game-v0 --no-render -n 30 --reward-log shown")
    assert set(np.loadtxt("shown/0.monitor.csv", delimiter=",", skiprows=2)[:, 1]) == {game_steps}


@pytest.mark.parametrize(("schedule", "limit"), [("lin_2_to_9", 9), ("lin_7", 7), ("math.sinh", 2)])
def test_a_schedule_cuts_at_its_longer_end_rounded_as_in_training(command, schedule, limit):
    command(f"train {tiny_config('deep_ga', max_episode_steps=schedule)} --env Game-v0 --eval-freq 128")
    assert evaluated_lengths() == enjoyed_lengths(command) == {limit}


@pytest.mark.parametrize(("given", "limit"), [("6", 6), ("lin_2_to_6", 6)])
def test_the_limit_that_a_trained_model_brings_along_holds(command, given, limit):
    train = f"train {tiny_config('deep_ga')} --env Game-v0 --eval-freq 128"
    path = Path("deep_ga.yml")
    path.write_text(re.sub(r".*max_episode_steps.*\n", "", path.read_text()))
    command(f"{train} -params max_episode_steps:{given}")
    command(f"{train} -i {run_folder('deep_ga', 1, 'Game-v0')}/Game-v0.zip")
    assert evaluated_lengths(2) == enjoyed_lengths(command) == {limit}


@pytest.mark.parametrize("change", ["nothing", "weights", "statistics"])
def test_an_elite_is_evaluated_again_once_it_acts_otherwise(change):
    from sb3_extra.zoo._playing.evaluation import RunEvaluation

    model = small_ga(VecNormalize(drift_envs())).learn(0)
    evaluation = RunEvaluation(VecNormalize(drift_envs(), training=False), eval_freq=1, n_eval_episodes=1, verbose=0)
    evaluation.init_callback(model)
    evaluation.on_step()
    if change == "weights":
        model.policy.load_from_vector(weights(model) + 1)
    elif change == "statistics":
        model.env.obs_rms.mean += 1
    evaluation.on_step()
    assert len(evaluation.eval_env.get_attr("episodes")[0]) == (1 if change == "nothing" else 2)
