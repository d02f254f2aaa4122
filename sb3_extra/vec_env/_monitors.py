"""Entering episodes into an env's ``Monitor`` that it did not see end: those cut short, and those of workers."""

import time
from typing import Any

from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, unwrap_vec_wrapper

from sb3_extra.vec_env._layers import local_envs


class EpisodeLog:
    """
    Writes to the env's ``VecMonitor``, or else its first env's ``Monitor``. One in a subprocess is out of reach.

    :param env: The model's env.
    """

    def __init__(self, env: VecEnv) -> None:
        self._monitor: Any = unwrap_vec_wrapper(env, VecMonitor)
        if self._monitor is None and (envs := local_envs(env)):
            self._monitor = unwrap_wrapper(envs[0], Monitor)
        self._start = time.time() if self._monitor is None else self._monitor.t_start

    def add(self, episode: dict[str, Any]) -> dict[str, Any]:
        """Enter an episode with its return "r" and length "l", and return it with the time "t"."""
        episode = {**episode, "t": round(time.time() - self._start, 6)}
        monitor = self._monitor
        if isinstance(monitor, Monitor):
            monitor.episode_returns.append(episode["r"])
            monitor.episode_lengths.append(episode["l"])
            monitor.episode_times.append(episode["t"])
        if monitor is not None and (writer := monitor.results_writer) is not None:
            writer.write_row({key: episode[key] for key in writer.logger.fieldnames if key in episode})
        return episode
