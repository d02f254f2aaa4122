"""The config key ``batched``."""

import itertools
import signal

import gymnasium as gym
import numpy as np
import pygame
import pytest
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import load_results

from sb3_extra.vec_env import BatchedVecEnv
from sb3_extra.zoo._errors import UsageError
from tests.zoo.helpers import final_model, run_folder, saved_config, tiny_config
from tests.zoo.test_outputs import frames


@pytest.fixture(params=["gymnasium", "envpool"])
def library(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def made(monkeypatch):
    """Every BatchedVecEnv that is made."""
    envs, construct = [], BatchedVecEnv.__init__

    def record(env, *args, **kwargs):
        construct(env, *args, **kwargs)
        envs.append(env)

    monkeypatch.setattr(BatchedVecEnv, "__init__", record)
    return envs


def test_training_evaluation_and_playing_are_batched(command, library, made):
    flags = tiny_config("ppo_penalty", batched=library, normalize=True, env_kwargs={"max_episode_steps": 5})
    command(f"train {flags} --env CartPole-v1 --eval-freq 128 --n-eval-envs 3")
    assert sorted(env.num_envs for env in made) == [2, 3] and saved_config("ppo_penalty")["batched"] == library
    assert list(load_results(str(run_folder("ppo_penalty")))["l"]) == [5] * 50
    assert (np.load(run_folder("ppo_penalty") / "evaluations.npz")["results"] == 5).all()
    assert "Episode Length 5" in command("enjoy --algo ppo_penalty --env CartPole-v1 --no-render -n 12")
    assert len(made) == 3
    assert {"EnvPool" in type(env.vector_env).__name__ for env in made} == {library == "envpool"}


def test_the_gas_limit_cuts_evaluation_too(command, library):
    command(f"train {tiny_config('deep_ga', batched=library, max_episode_steps=4)} --env CartPole-v1 --eval-freq 128")
    assert (np.load(run_folder("deep_ga") / "evaluations.npz")["ep_lengths"] == 4).all()
    assert set(load_results(str(run_folder("deep_ga")))["l"]) == {4}


def test_the_shipped_atari_entry_needs_only_the_key(command, library, made):
    game = "SpaceInvadersNoFrameskip-v4"
    changes = f"batched:{library} n_envs:2 n_steps:8 batch_size:16 n_epochs:1"
    command(f"train --algo ppo_penalty --env {game} -n 16 --eval-freq -1 --hyperparams {changes}")
    assert final_model("ppo_penalty", env=game).observation_space.shape == (4, 84, 84)
    command(f"enjoy --algo ppo_penalty --env {game} --no-render -n 2")
    env = made[-1]
    env.seed(0)
    env.reset()
    rewards = [env.step(np.array([1]))[1][0] for _ in range(120)]  # fire
    assert max(rewards) == 1 and env.episode_returns[0] >= 5 * sum(rewards)  # the game's score is not clipped


def test_zoos_own_algorithm_takes_the_key_and_a_search_does(command, library, made):
    train = f"train --algo a2c -n 40 --eval-freq -1 -params batched:{library}"
    command(train)
    assert [env.num_envs for env in made] == [8] and len(list(run_folder("a2c").glob("*monitor.csv"))) == 1
    assert "Episode Reward" in command("enjoy --algo a2c -f logs --no-render -n 501") and len(made) == 2
    command(f"train {tiny_config('acktr', batched=library)} -n 32 -optimize --n-trials 1 --no-optim-plots")
    assert len(made) > 3


def test_the_default_entry_is_fitted_to_the_simulator(command):
    pytest.importorskip("envpool")
    small = "n_steps:4 batch_size:8 n_epochs:1 batched:envpool"
    command(f"train --algo ppo_penalty --env FrozenLake-v1 -n 8 --env-kwargs num_threads:1 -params {small}")
    assert saved_config("ppo_penalty", env="FrozenLake-v1")["policy"] == "MlpPolicy"


def test_a_batched_run_is_filmed(command, library):
    command(f"train {tiny_config('ppo_penalty', batched=library)} -n 32")
    command("record_video --algo ppo_penalty -n 3 --no-render")
    (video,) = run_folder("ppo_penalty").glob("videos/*.mp4")
    assert frames(video)[0].std() > 0


@pytest.mark.parametrize(
    "env, changes, message",
    [
        ("CartPole-v1", {"batched": "envpol"}, "batched"),
        ("Acrobot-v1", {"batched": "gymnasium"}, "Gymnasium has no vectorised Acrobot-v1"),
        ("CartPole-v1", {"batched": "gymnasium", "env_wrapper": "gymnasium.Wrapper"}, "no single envs for env_wrapper"),
        ("DeceptiveMaze-v0", {"batched": "envpool"}, "EnvPool"),
    ],
)
def test_what_cannot_be_batched_is_refused(refusal, env, changes, message):
    assert message in refusal(f"train {tiny_config('ppo_penalty', **changes)} --env {env}")


def test_a_resumed_run_goes_on_in_the_one_monitor_file(command, monkeypatch):
    calls, step = itertools.count(1), BatchedVecEnv.step_wait

    def interrupt_once(env):
        if next(calls) == 48:
            signal.raise_signal(signal.SIGTERM)
        return step(env)

    monkeypatch.setattr(BatchedVecEnv, "step_wait", interrupt_once)
    flags = tiny_config("ppo_penalty", batched="gymnasium", env_kwargs={"max_episode_steps": 4})
    with pytest.raises(SystemExit, match="143"):
        command(f"train {flags} --env CartPole-v1 --eval-freq -1")
    folder = run_folder("ppo_penalty")
    before = list(load_results(str(folder))["t"])
    command(f"resume {folder}")
    [monitor] = folder.glob("*monitor.csv")
    times = list(np.loadtxt(monitor, delimiter=",", skiprows=2)[:, 2])
    assert len(before) == 24 < len(times) and times == sorted(times) and times[:24] == pytest.approx(before, abs=1e-5)


def simulator(library, env_id, **env_kwargs):
    from sb3_extra.zoo._config.batched import Batching  # RL Zoo is imported only within a test.

    return Batching(library, env_id).make(1, env_kwargs)


def register_game(monkeypatch, **kwargs):
    spec = EnvSpec("Mine-v0", "ale_py.env:AtariEnv", kwargs={"game": "breakout", **kwargs})
    monkeypatch.setitem(gym.registry, spec.id, spec)


def test_both_atari_simulators_end_an_episode_at_a_lost_life(library):
    env = simulator(library, "BreakoutNoFrameskip-v4")
    env.reset()
    ends = [infos[0] for *_, dones, infos in (env.step(np.ones(1, int)) for _ in range(140)) if dones[0]]
    assert [(info["lives"], "episode" in info) for info in ends[:5]] == [(n, n == 0) for n in (4, 3, 2, 1, 0)]


def test_a_games_registered_arguments_reach_the_simulator(library, monkeypatch):
    register_game(monkeypatch, full_action_space=True, frameskip=2, max_num_frames_per_episode=16, obs_type="rgb")
    env = simulator(library, "Mine-v0", noop_max=1, use_fire_reset=False)
    env.reset()
    assert env.action_space.n == 18 and simulator(library, "Mine-v0", full_action_space=False).action_space.n == 4
    assert [env.step(np.zeros(1, int))[2][0] for _ in range(8)].index(True) in (6, 7)  # A no-op may take a frame.


@pytest.mark.parametrize("argument", [{"obs_type": "ram"}, {"frameskip": (2, 5)}])
def test_a_registered_argument_that_cannot_be_honoured_is_refused(library, monkeypatch, argument):
    register_game(monkeypatch, **argument)
    with pytest.raises(UsageError, match=f"Mine-v0 with its .*{next(iter(argument))}="):
        simulator(library, "Mine-v0")


def test_an_id_that_only_envpool_knows(command, refusal, monkeypatch):
    pytest.importorskip("envpool")

    def run(line, expect=command):  # as in a new process
        try:
            return expect(line)
        finally:
            gym.registry.pop("CheetahRun-v1", None)

    train = "train --algo ppo_penalty --env CheetahRun-v1 -n 8 --eval-freq -1 -params n_steps:4 batch_size:4 n_envs:1"
    assert "only EnvPool has CheetahRun-v1" in run(train, refusal)
    run(f"{train} batched:envpool --env-kwargs max_episode_steps:3")
    assert "Episode Length 3" in run("enjoy --algo ppo_penalty --env CheetahRun-v1 --no-render -n 4")


def test_enjoy_shows_a_pool_without_opencv(command, monkeypatch):
    pytest.importorskip("envpool")
    shown = []
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.surfarray.array3d(pygame.display.get_surface()))
    )
    command(f"train {tiny_config('ppo_penalty', batched='envpool')} -n 32")
    command("enjoy --algo ppo_penalty -n 3")
    assert len(shown) == 3 and shown[0].std() > 0
