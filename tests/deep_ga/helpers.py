import io
import os
import signal
import time

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra import DeepGA
from tests.helpers import Hook

SMALL = {
    "population_size": 6,
    "n_parents": 3,
    "mutation_std": 0.1,
    "n_elite_candidates": 3,
    "n_elite_episodes": 2,
    "policy_kwargs": {"net_arch": [4]},
    "seed": 0,
    "device": "cpu",
}
RECOMBINING = {"recombination": True, "n_record_episodes": 4, "alive_bonus_offset": 2.0}
MEMORY = {"policy": "MlpLstmPolicy", "policy_kwargs": {"net_arch": [4], "lstm_hidden_size": 5, "n_lstm_layers": 2}}


class DriftEnv(gym.Env):
    """Episodes of random starts and lengths, far from the origin. It lists those that it has finished."""

    def __init__(self, lengths=(3, 9)):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.lengths = lengths
        self.episodes, self.n_steps = [], 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(5, 2, 2).astype(np.float32)
        self.length = self.np_random.integers(*self.lengths)
        self.episode = {"seed": seed, "observations": [], "return": 0.0}
        return self.position, {}

    def step(self, action):
        self.episode["observations"].append(self.position)
        self.position = self.position + action
        reward = -float(np.abs(self.position - 3).sum())
        self.episode["return"] += reward
        self.n_steps += 1
        done = len(self.episode["observations"]) == self.length
        if done:
            self.episodes.append({**self.episode, "final": self.position})
        return self.position, reward, done, False, {"is_success": reward > -3} if done else {}


class FaultyEnv(DriftEnv):
    """In the middle of a generation, kills or stalls the worker that it is in. Each fault strikes once in all."""

    def __init__(self, folder, faults):
        super().__init__()
        self.folder, self.faults = folder, faults

    def step(self, action):
        if self.n_steps == 90:
            for fault in self.faults:
                try:
                    (self.folder / fault).touch(exist_ok=False)
                except FileExistsError:
                    continue
                os.kill(os.getpid(), signal.SIGKILL) if fault == "kill" else time.sleep(3600)
        return super().step(action)


class GatedEnv(gym.Env):
    """Random observations, masks and lengths. ``choices`` lists the mask's entries for each part of an action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, action_space=None):
        self.action_space = space = spaces.Discrete(4, start=2) if action_space is None else action_space
        sizes = [2] * space.n if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
        sizes = np.array([space.n] if sizes is None else sizes)
        self.choices = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
        self._offset = getattr(space, "start", 0) - (sizes.cumsum() - sizes)
        self.started, self.episodes, self.n_illegal = [], [], 0

    def action_of(self, entries):
        return (entries + self._offset).reshape(self.action_space.shape)

    def action_masks(self):
        return self.mask

    def _observe(self):
        self.mask = self.np_random.random(self.choices[-1][-1] + 1) < 0.5
        self.mask[[self.np_random.choice(part) for part in self.choices]] = True
        return self.np_random.normal(0, 2, 2).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.episode = self.np_random.integers(3, 9), {"seed": seed, "actions": [], "return": 0.0}
        self.started.append(self.episode)
        return self._observe(), {}

    def step(self, action):
        entries = np.ravel(action).astype(int) - self._offset
        reward = float(self.np_random.normal(size=len(self.mask))[entries].sum())
        self.n_illegal += not self.mask[entries].all()
        self.episode["actions"].append(entries.tolist())
        self.episode["return"] += reward
        if done := len(self.episode["actions"]) == self.length:
            self.episodes.append(self.episode)
        return self._observe(), reward, done, False, {}


def drift_envs(n_envs=1, **kwargs):
    return make_vec_env(DriftEnv, n_envs, env_kwargs=kwargs)


def small_ga(env=None, policy="MlpPolicy", **overrides):
    return DeepGA(policy, drift_envs() if env is None else env, **{**SMALL, **overrides})


def generations(count):
    """Stops just after that many."""
    return Hook(lambda hook: hook.model.generation < count)


def play(model, seed):
    """The return of the model's own ``predict`` in a new env."""
    env, normalizer = DriftEnv(), model.get_vec_normalize_env()
    observation, done = env.reset(seed=seed)[0], False
    while not done:
        seen = observation if normalizer is None else normalizer.normalize_obs(observation)
        observation, _, done, _, _ = env.step(model.predict(seen)[0])
    return env.episode["return"]


def reloaded(model, env, **kwargs):
    file = io.BytesIO()
    model.save(file)
    return DeepGA.load(file, env, "cpu", **kwargs)


def queued_episodes(env):
    """The finished episodes that the GA asked for. Spare envs' episodes have no seed."""
    return [each for inner in env.unwrapped.envs for each in inner.unwrapped.episodes if each["seed"] is not None]


def full_run(callback=None, env_class=DriftEnv, **overrides):
    """A run that uses all that a worker has to get right: statistics, behaviours, cut episodes and a schedule."""
    settings = {"novelty_weight": 0.5, "archive_probability": 0.5, "max_episode_steps": 7, "env_factory": env_class}
    env = VecNormalize(make_vec_env(env_class))
    model = small_ga(env, mutation_std=lambda left: 0.3 * left, **{**settings, **overrides})
    return model.learn(400, callback)


def state_of(model):
    statistics = model.get_vec_normalize_env().obs_rms
    return {
        "elite": model.policy.parameters_to_vector().tobytes(),
        "parents": model._lineage.population.parents,
        "archive": model.archive.tolist(),
        "statistics": (statistics.mean.tolist(), statistics.var.tolist(), statistics.count),
        "counts": (model.generation, model.num_timesteps),
    }


def survivors(processes):
    """Those that are still there after a generous wait."""
    deadline = time.monotonic() + 60
    while True:
        _, left = psutil.wait_procs(processes, 0.1)
        left = [each for each in left if not has_ended(each)]
        if not left or time.monotonic() > deadline:
            return left


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
