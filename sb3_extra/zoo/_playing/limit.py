"""Cutting the episodes that judge or show the GA where its own training cuts them."""

import time
from typing import Any

import gymnasium as gym
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor


class EpisodeLimit(gym.Wrapper):
    """
    Cuts the episodes of the ``Monitor`` further in, counting the policy's steps as the GA does, and enters them there.

    Those are the episodes that are scored: whole games, also where a wrapper ends an episode with each life.
    """

    def __init__(self, env: gym.Env, limit: int) -> None:
        super().__init__(env)
        self._limit, self._steps = limit, 0
        self._monitor: Any = unwrap_wrapper(env, Monitor)

    def reset(self, **kwargs: Any) -> Any:
        rewards = self._monitor.rewards
        result = self.env.reset(**kwargs)
        if self._monitor.rewards is not rewards:  # After a lost life, the reset does not reach it.
            self._steps = 0
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        monitor = self._monitor
        if self._steps >= self._limit and not monitor.needs_reset:
            if (lives := unwrap_wrapper(self.env, EpisodicLifeEnv)) is not None:
                vars(lives)["was_real_done"] = True  # Or its reset would go on with this game.
            monitor.needs_reset, seconds = True, round(time.time() - monitor.t_start, 6)
            episode = {"r": round(sum(monitor.rewards), 6), "l": len(monitor.rewards), "t": seconds}
            if monitor.results_writer is not None:
                monitor.results_writer.write_row(episode)
            truncated, info = True, {**info, "episode": episode}
        return observation, reward, terminated, truncated, info
