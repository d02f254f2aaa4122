"""The buffers of finished episodes hold what SB3's would."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_extra import PPO
from tests.helpers import toy_envs


@pytest.mark.parametrize("n_envs", [3, 64])
@pytest.mark.parametrize("has_dones", [True, False])
def test_episodes_and_successes_are_sb3s(n_envs, has_dones):
    model, rng = PPO("MlpPolicy", toy_envs()), np.random.default_rng(0)
    expected = SimpleNamespace(ep_info_buffer=deque(), ep_success_buffer=deque())
    model.ep_info_buffer, model.ep_success_buffer = deque(), deque()
    for _ in range(20):
        # Independent, as on Atari, where a lost life is done and no episode.
        dones, has_episode, has_success = rng.random((3, n_envs)) < 0.4
        infos = [{} for _ in range(n_envs)]
        for env in np.flatnonzero(has_episode):
            infos[env]["episode"] = {"r": rng.random()}
        for env in np.flatnonzero(has_success):
            infos[env]["is_success"] = rng.random()
        model._update_info_buffer(infos, dones if has_dones else None)
        BaseAlgorithm._update_info_buffer(expected, infos, dones if has_dones else None)
    assert model.ep_info_buffer == expected.ep_info_buffer
    assert model.ep_success_buffer == expected.ep_success_buffer
    assert expected.ep_info_buffer
    assert bool(expected.ep_success_buffer) == has_dones
