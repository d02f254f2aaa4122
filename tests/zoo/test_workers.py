"""Deep GA's workers, whose env the command supplies."""

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.monitor import load_results

from tests.zoo.helpers import algorithm, final_model, run_folder, tiny_config

WRAPPED = {
    "env_kwargs": {"max_episode_steps": 5},
    "env_wrapper": [
        {"gymnasium.wrappers.ClipReward": {"min_reward": 0, "max_reward": 0.5}},
        "gymnasium.wrappers.TimeAwareObservation",
    ],
    "normalize": True,
    "frame_stack": 2,
}


@pytest.fixture
def env_id(monkeypatch):
    """An env that only this process has registered, as after --gym-packages."""
    spec = gym.envs.registration.EnvSpec("Private-v0", gym.spec("CartPole-v1").entry_point)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return spec.id


def test_workers_play_zoos_env_and_their_episodes_reach_its_monitor(command, env_id):
    flags = f"{tiny_config('deep_ga', **WRAPPED)} --env {env_id} --eval-freq 128"
    command(f"train {flags}")
    first = run_folder("deep_ga", 1, env_id)
    command(f"train {flags} -i {first}/{env_id}.zip --vec-env subproc -params n_workers:1 --eval-freq -1")
    episodes = load_results(str(run_folder("deep_ga", 2, env_id)))
    assert set(episodes["l"]) == {5} and len(episodes) >= 256 // 5 - 4
    assert final_model("deep_ga", 2, env_id).generation > final_model("deep_ga", 1, env_id).generation


@pytest.mark.filterwarnings("ignore:.*did not finish one generation", "ignore:rich is experimental")
@pytest.mark.parametrize("mode", ["", "-optimize --n-trials 1 --n-evaluations 1 --no-optim-plots"])
def test_the_factory_survives_pickling_and_builds_the_models_env(command, monkeypatch, mode):
    models, learn = [], algorithm("deep_ga").learn
    monkeypatch.setattr(algorithm("deep_ga"), "learn", lambda model, *a, **k: models.append(learn(model, *a, **k)))
    command(f"train {tiny_config('deep_ga', **WRAPPED)} -n 16 -P {mode}")
    env = cloudpickle.loads(cloudpickle.dumps(models[0].env_factory))()
    assert env.observation_space == models[0].observation_space and env.observation_space.shape == (10,)
    env.reset()
    env.step(np.zeros(2, int))
    np.testing.assert_array_equal(env.get_original_reward(), [0.5, 0.5])
