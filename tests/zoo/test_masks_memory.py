"""Every way in which the command plays a model passes action masks and recurrent state by itself."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.zoo.helpers import algorithm, tiny_config
from tests.zoo.test_hub import hub  # noqa: F401
from tests.zoo.test_study import started  # noqa: F401

ENV, LENGTH = "Strict-v0", 4
MEMORY = {"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": 4, "net_arch": []}}


class Strict(gym.Env):
    """Shows the step's number, and fails on any action but the one that it has drawn as legal."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, LENGTH, (1,)), spaces.Discrete(9)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.legal = 0, self.np_random.integers(9)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if action != self.legal:
            raise RuntimeError("an illegal action")
        self.time, self.legal = self.time + 1, self.np_random.integers(9)
        return np.full(1, self.time, np.float32), 1.0, self.time == LENGTH, False, {}

    def action_masks(self):
        return np.arange(9) == self.legal

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setitem(gym.registry, ENV, gym.envs.registration.EnvSpec(ENV, Strict))


def watch_states(monkeypatch, algo):
    """Return a list of the predictions in mid-episode, each checked to go on from the state of the one before."""
    predict, returned, checked = algorithm(algo).predict, [None], []

    def watching(model, observation, state=None, episode_start=None, **kwargs):
        assert episode_start.tolist() == (observation[:, 0] == 0).tolist()
        if not episode_start.all():
            assert state is not None and state is returned[0]
            checked.append(state)
        actions, returned[0] = predict(model, observation, state, episode_start, **kwargs)
        return actions, returned[0]

    monkeypatch.setattr(algorithm(algo), "predict", watching)
    return checked


@pytest.mark.filterwarnings("ignore:.*one generation", "ignore:ACER often fails")
@pytest.mark.usefixtures("hub", "started")
@pytest.mark.parametrize("algo", ["ppo_extra", "acer", "deep_ga"])
def test_a_masked_recurrent_model_plays_legally_and_remembers(command, monkeypatch, algo):
    checked = watch_states(monkeypatch, algo)
    flags = f"{tiny_config(algo, use_masking=True, n_timesteps=32, **MEMORY)} --env {ENV}"
    model = f"--algo {algo} --env {ENV} -f logs"
    for line in (
        f"train {flags} --eval-freq 32 --n-eval-envs 2 --eval-episodes 4",
        f"train {flags} -optimize --n-trials 1 --no-optim-plots",
        f"enjoy {model} --no-render -n 9",
        f"record_video {model} --no-render -n 9",
        f"push_to_hub {model} -orga org -n 9",
        f"compare --algos {algo} --envs {ENV} --seeds 0 --score-episodes 2 -conf {algo}.yml",
    ):
        checked.clear()
        command(line)
        assert len(checked) >= LENGTH - 1, line


@pytest.mark.parametrize("algo", ["acktr", "deep_ga"])
def test_masks_pass_through_normalisation_and_stacking(command, algo):
    command(f"train {tiny_config(algo, use_masking=True, normalize=True, frame_stack=2)} --env {ENV} --eval-freq 64")
    assert f"Mean reward: {LENGTH}.00" in command(f"enjoy --algo {algo} --env {ENV} --no-render -n 40")


def test_an_env_without_masks_is_refused_for_a_masked_model(command, refusal, monkeypatch):
    command(f"train {tiny_config('ppo_extra', use_masking=True)} --env {ENV} -n 32")
    monkeypatch.delattr(Strict, "action_masks")
    assert "has no action_masks()" in refusal(f"enjoy --algo ppo_extra --env {ENV} --no-render")
