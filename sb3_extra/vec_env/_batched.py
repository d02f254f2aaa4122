"""A Gymnasium vector env as an SB3 VecEnv."""

import os
import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_extra.data.actions import leaves, subspaces
from sb3_extra.data.observations import map_observations
from sb3_extra.vec_env._infos import Infos, rows
from sb3_extra.vec_env._members import members_of
from sb3_extra.vec_env._simulators import Simulator, simulator_for

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


class BatchedVecEnv(VecMonitor):
    """
    Any ``gymnasium.vector.VectorEnv`` as a VecEnv that records its episodes, as ``VecMonitor`` does.

    Whatever the vector env's reset mode, an env that ends is reset in the same step, and its info has
    ``terminal_observation``, ``TimeLimit.truncated`` and ``episode``.

    :param vector_env: Gymnasium's, ALE's, EnvPool's or your own. From here on, step and reset it only through this.
    :param filename: Where to write a monitor file, if anywhere.
    :param info_keywords: Keys of an episode's last info to record with it.
    :param override_existing: Whether to start the monitor file afresh, or else add to it.
    :param clip_reward: Bounds each reward's size, after the episode's return has counted it in full.
    :param terminal_on_life_loss: For ALE's ``AtariVectorEnv``, as in SB3's ``AtariWrapper``: a lost life ends the
        episode, the game goes on, and the recorded returns are those of whole games.
    """

    def __init__(
        self,
        vector_env: VectorEnv,
        filename: str | os.PathLike[str] | None = None,
        info_keywords: Sequence[str] = (),
        *,
        override_existing: bool = True,
        clip_reward: float | None = None,
        terminal_on_life_loss: bool = False,
    ) -> None:
        if not isinstance(vector_env, VectorEnv):
            raise TypeError(f"BatchedVecEnv needs a gymnasium.vector.VectorEnv, not {type(vector_env).__name__}")
        if clip_reward is not None and not clip_reward > 0:
            raise ValueError(f"clip_reward must be above 0, or None, not {clip_reward!r}")
        self._simulator = simulator_for(vector_env)
        if terminal_on_life_loss:
            self._simulator.end_at_lost_lives()
        # Not VecMonitor's constructor, which warns that it overwrites the episodes of the envs' own monitors.
        VecEnvWrapper.__init__(self, BatchedSimulator(self._simulator))
        self._envs_keep_count = all(self.venv.env_is_wrapped(Monitor))
        self.info_keywords, self.clip_reward = tuple(info_keywords), clip_reward
        self.reset_infos = self.venv.reset_infos
        self.episode_count, self.t_start = 0, time.time()
        self.episode_returns: np.ndarray = np.zeros(self.num_envs)
        self.episode_lengths: np.ndarray = np.zeros(self.num_envs, np.int64)
        self.results_writer = None
        if filename is not None:
            env_id = vector_env.spec.id if isinstance(vector_env.spec, EnvSpec) else self._simulator.name
            header: dict[str, float | str] = {"t_start": self.t_start, "env_id": env_id}
            self.results_writer = ResultsWriter(os.fspath(filename), header, self.info_keywords, override_existing)

    @property
    def vector_env(self) -> VectorEnv:
        """The vector env. Seeding replaces an EnvPool pool with a new one."""
        return self._simulator.env

    def reset(self) -> VecEnvObs:
        self.episode_returns[:], self.episode_lengths[:] = 0, 0
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        scores, finished = self._simulator.score(rewards, dones)
        self.episode_returns += scores
        self.episode_lengths += 1
        for env in finished.nonzero()[0].tolist():
            self._record(env, infos[env])
        if self.clip_reward is not None:
            rewards = rewards.clip(-self.clip_reward, self.clip_reward)
        return observations, rewards, dones, infos

    def _record(self, env: int, info: dict[str, Any]) -> None:
        episode = {"r": round(self.episode_returns.item(env), 6), "l": self.episode_lengths.item(env)}
        self.episode_returns[env], self.episode_lengths[env] = 0, 0
        if self._envs_keep_count:  # Their monitors see past reward wrappers and lost lives.
            if "episode" not in info:
                return
            episode = {key: info["episode"][key] for key in episode}
        episode["t"] = round(time.time() - self.t_start, 6)
        episode.update({key: info[key] for key in self.info_keywords})
        info["episode"] = {**info["episode"], **episode} if self._envs_keep_count else episode
        self.episode_count += 1
        if self.results_writer is not None:
            self.results_writer.write_row(episode)


def batched_if_vector_env(env: Any) -> Any:
    """Return a Gymnasium vector env as a VecEnv, and anything else as it is."""
    return BatchedVecEnv(env) if isinstance(env, VectorEnv) else env


class BatchedSimulator(VecEnv):
    """Steps a simulator by SB3's protocol. Python loops only over the envs whose episodes end."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._members = simulator, members_of(simulator)
        observed, acted = simulator.env.single_observation_space, simulator.env.single_action_space
        action_leaves = [leaf for _, leaf in leaves(acted)]
        for space in (*(observed.values() if isinstance(observed, spaces.Dict) else [observed]), *action_leaves):
            if not isinstance(space, _ARRAY_SPACES):
                remedy = "Actions must be made of arrays, and observations an array or a Dict of arrays"
                raise simulator.refusal(f"with the space {space}", remedy)
        super().__init__(simulator.num_envs, observed, acted)

    def reset(self) -> VecEnvObs:
        seed, options = self._seeds[0], self._options[0]
        if not data_equivalence(self._options, [options] * self.num_envs, exact=True):
            raise self._simulator.refusal("with other options for each env", "Give set_options one dict")
        observations, columns = self._simulator.reset(None if seed is None else int(seed), dict(options) or None)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos[:] = Infos(columns, self.num_envs)
        return self._copy(observations)

    def step_async(self, actions: np.ndarray) -> None:
        space = self.action_space
        if subspaces(space) is None:
            self._actions: Any = np.asarray(actions)
        else:  # A vector env takes a batch for each part.
            self._actions = concatenate(space, actions, create_empty_array(space, self.num_envs))  # type: ignore[arg-type]

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, columns = self._simulator.step(self._actions)
        observations, rewards = self._copy(observations), np.array(rewards, np.float32)
        dones = np.logical_or(terminated, truncated)
        timed_out = np.logical_and(truncated, np.logical_not(terminated))
        reported = {key: column for key, column in columns.items() if key not in _FINAL_KEYS}
        infos: Any = Infos({**reported, "TimeLimit.truncated": timed_out}, self.num_envs)
        if not (ended := dones.nonzero()[0].tolist()):
            return observations, rewards, dones, infos

        if "final_info" in columns:
            lasts = rows({**columns["final_info"], "TimeLimit.truncated": timed_out}, ended, self.num_envs)
            for env, info in zip(ended, lasts, strict=True):
                infos[env] = info
        for env, info in zip(ended, infos.take(ended), strict=True):
            info["terminal_observation"] = _copy_row(columns.get("final_obs", observations), env)
        has_restarted = "final_obs" in columns
        firsts = rows(reported, ended, self.num_envs) if has_restarted else self._restart(dones, ended, observations)
        for env, info in zip(ended, firsts, strict=True):
            self.reset_infos[env] = info
        return observations, rewards, dones, infos

    def _restart(self, dones: np.ndarray, ended: list[int], observations: Any) -> list[dict[str, Any]]:
        """Write the ended envs' first observations over their final ones, and return their first infos."""
        firsts, columns, length = self._simulator.restart(dones, observations)
        places = ended if length == self.num_envs else list(range(length))
        for key, part in observations.items() if isinstance(observations, dict) else [(None, observations)]:
            part[ended] = np.asarray(firsts if key is None else firsts[key])[places]
        return rows(columns, places, length)

    def _copy(self, observations: Any) -> Any:
        """In the space's types, and safe from a simulator that reuses its arrays."""
        if isinstance(self.observation_space, spaces.Dict):
            return {key: np.array(observations[key], part.dtype) for key, part in self.observation_space.items()}
        return np.array(observations, self.observation_space.dtype)

    def close(self) -> None:
        self._simulator.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return list(self._simulator.frames()) if self.render_mode == "rgb_array" else [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return self._members.has(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._members.get(attr_name, list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._members.set(attr_name, value, list(self._get_indices(indices)))

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._members.call(method_name, args, kwargs, list(self._get_indices(indices)))

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._members.are_wrapped(wrapper_class, list(self._get_indices(indices)))


def _copy_row(observations: Any, env: int) -> Any:
    """Of a batch, or of an array of objects that has a whole observation in each row."""
    if isinstance(observations, dict):
        return {key: _copy_row(part, env) for key, part in observations.items()}
    return map_observations(np.array, observations[env])
