"""Actions with parts, and masks from every source, in each command that trains or plays."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import TaxiEnv

from tests.zoo.helpers import TINY, saved_config, tiny_config
from tests.zoo.test_study import started  # noqa: F401

pytestmark = [pytest.mark.usefixtures("started"), pytest.mark.filterwarnings("ignore:.*one generation")]
SIZES, FRAME = (2, 7), np.zeros((16, 16, 3), np.uint8)
ACTION_SPACES = {
    "list": spaces.MultiDiscrete(SIZES),
    "tuple": spaces.Tuple([*map(spaces.Discrete, SIZES), spaces.Box(-1, 1, (2,))]),
    "dict": spaces.Dict(a=spaces.Discrete(SIZES[0]), b=spaces.Discrete(SIZES[1]), c=spaces.Box(-1, 1, (2,))),
}


class Choosing(gym.Env):
    """Fails unless both choices are those that it has drawn as legal. Its masks are a list of unequal parts."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space = spaces.Discrete(1)

    def __init__(self, kind, render_mode=None):
        self.action_space, self.render_mode = ACTION_SPACES[kind], render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.integers(SIZES).tolist()
        return 0, {}

    def step(self, action):
        choices = list(action.values() if isinstance(action, dict) else action)[:2]
        if action not in self.action_space or choices != self.legal:
            raise RuntimeError(f"an illegal action: {action}")
        return self.reset()[0], 1.0, False, False, {}

    def action_masks(self):
        return [np.arange(size) == legal for size, legal in zip(SIZES, self.legal, strict=True)]

    def render(self):
        return FRAME


class StrictTaxi(TaxiEnv):
    def step(self, action):
        if not self.action_mask(self.s)[action]:
            raise RuntimeError(f"an illegal action: {action}")
        observation, _, *rest = super().step(action)
        return observation, 1.0, *rest

    def render(self):
        return FRAME


def add_env(monkeypatch, creator, **kwargs):
    spec = gym.envs.registration.EnvSpec("Strict-v0", creator, max_episode_steps=3, kwargs=kwargs)
    monkeypatch.setitem(gym.registry, spec.id, spec)


@pytest.mark.parametrize(
    ("algo", "kind"),
    [("ppo_extra", "list"), ("trpo_extra", "tuple"), ("acer", "dict"), ("ppo_penalty", "taxi"), ("deep_ga", "taxi")],
)
def test_every_command_takes_only_legal_actions(command, zoos_enjoy, monkeypatch, algo, kind):
    if kind == "taxi":
        add_env(monkeypatch, StrictTaxi)
    else:
        add_env(monkeypatch, Choosing, kind=kind)
    config = tiny_config(algo, n_timesteps=64, **({"use_masking": True} if kind == "taxi" else {}))
    assert "episode_reward=3.00" in command(f"train {config} --env Strict-v0 --eval-freq 32 --n-eval-envs 2")
    model = f"--algo {algo} --env Strict-v0 -n 12 --stochastic"
    assert "Mean reward: 3.00" in command(f"enjoy {model} --no-render")
    assert "Mean reward: 3.00" in zoos_enjoy(f"{model} --no-render")
    assert Path(re.search("Saved (.*)", command(f"record_video {model} --n-envs 2"))[1]).stat().st_size > 0
    study = f"compare --algos {algo} --envs Strict-v0 --seeds 0 --score-episodes 4 --stochastic -conf {algo}.yml"
    assert f"| {algo} | 1 | 3.00 |" in command(study)


def test_parking_trains_from_the_default_entry_and_plays(command, refusal):
    small = "-params n_envs:2 n_steps:16 batch_size:16"
    printed = command(f"train --algo ppo_extra --env Parking-v0 -n 32 --eval-freq 32 --eval-episodes 1 {small}")
    assert "Success rate" in printed
    line = "enjoy --algo ppo_extra --env Parking-v0 -n 100"
    assert "takes no render_mode" in refusal(line)
    assert "Success rate" in command(f"{line} --no-render")


class Viewing(gym.Env):
    """Shows its mask beside other parts, and fails on the action that it forbids."""

    action_space = spaces.Discrete(2)

    def __init__(self, parts):
        self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2), **parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.np_random.permutation(np.int8([0, 1]))
        return {**self.observation_space.sample(), "action_mask": self.mask}, {}

    def step(self, action):
        if not self.mask[action]:
            raise RuntimeError("an illegal action")
        return self.reset()[0], 1.0, False, False, {}


@pytest.mark.parametrize(
    "part", [spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Dict(x=spaces.Discrete(3))], ids=["small image", "nested"]
)
def test_the_default_entry_flattens_no_mask_away(command, monkeypatch, part):
    add_env(monkeypatch, Viewing, parts={"view": part})
    small = " ".join(f"{key}:{value}" for key, value in TINY["ppo_penalty"].items())
    command(f"train --algo ppo_penalty --env Strict-v0 -n 64 -params n_envs:1 {small}")
    assert saved_config("ppo_penalty", env="Strict-v0")["policy"] == "MultiInputPolicy"
    assert "Mean reward: 3.00" in command("enjoy --algo ppo_penalty --env Strict-v0 -n 30 --no-render --stochastic")
