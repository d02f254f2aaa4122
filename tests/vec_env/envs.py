"""Envs for worker processes. This module imports neither SB3 nor torch, so a spawned worker starts at once."""

import copy
import multiprocessing
import os
import signal
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(-1, 1, (3,), np.float32)


class Echo(gym.Env):
    """Random observations, episodes that end either way at random, and infos that tell what the env was given."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 7}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, observation_space=VECTOR, action_space=VECTOR, mask_form=np.array):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))
        self.mask_form, self.t, self.log, self.n_mask_calls = mask_form, 0, [], 0

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, **options):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {"seed": seed, **options}

    def step(self, action):
        self.t += 1
        self.log.append(self.t)
        terminated, truncated = self.np_random.random(2) < 0.2
        numbers = {kind.__name__: kind(self.np_random.normal()) for kind in (np.float32, np.float64, np.int64, float)}
        info = {"action": action, "log": self.log, **numbers}
        return self.observe(), self.np_random.normal(), terminated, truncated, info

    def action_masks(self):
        self.n_mask_calls += 1
        return self.mask_form([(self.t + choice) % 3 > 0 for choice in range(3)])

    def advance(self, by=1):
        self.t += by
        return self.t

    def render(self):
        return np.full((2, 2, 3), self.t % 256, np.uint8)


class Stubborn(Exception):
    """Cannot be unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Probe(Echo):
    """Tells of its process, and misbehaves on demand."""

    def __init__(self, closed_marker=None):
        super().__init__()
        self.pid, self.closed_marker = os.getpid(), closed_marker

    def has_torch(self):
        return "torch" in sys.modules

    def draw_globally(self):
        return np.random.random()

    def run_a_child(self):
        child = multiprocessing.Process(target=os.getpid)
        child.start()
        child.join()
        return child.exitcode

    def fork_a_sleeper(self):
        if pid := os.fork():
            return pid
        time.sleep(60)
        os._exit(0)

    def fail(self, how):
        if how == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "hangs":
            print("hanging", flush=True)
            time.sleep(60)
        raise Stubborn("this", "that") if how == "stubborn" else ConnectionError("the simulator went away")

    def close(self):
        if self.closed_marker is not None:
            with open(self.closed_marker, "a") as file:
                file.write("x")


class Walk(gym.Env):
    """Walks until a time limit. With ``reuses``, all its observations are one array, which a reset overwrites."""

    action_space = spaces.Discrete(2)

    def __init__(self, reuses, as_dict=False):
        self.reuses, self.as_dict, self.place = reuses, as_dict, np.zeros(1, np.float32)
        line = spaces.Box(-9, 9, (1,))
        self.observation_space = spaces.Dict(place=line) if as_dict else line

    def show(self):
        place = self.place if self.reuses else self.place.copy()
        return {"place": place} if self.as_dict else place

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = 0
        return self.show(), {}

    def step(self, action):
        self.place += 1 + 0.5 * action
        return self.show(), float(action), False, bool(self.place[0] >= 4), {}

    def get_snapshot(self):
        return self.place.copy()

    def restore_snapshot(self, snapshot):
        self.place[:] = snapshot
