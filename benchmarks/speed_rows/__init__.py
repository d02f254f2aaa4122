"""The rows of benchmarks/speed.py. Each module here lists its own in ``ROWS``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

#: Takes at least the given number of env steps, and returns how many it took.
Runner = Callable[[int], int]
#: Builds a runner, in a process of its own. So it must pickle: a module's function, or a ``partial`` of one.
Contender = Callable[[], Runner]

BARE = "bare VecEnv"


@dataclass(frozen=True)
class Row:
    """
    One comparison.

    :param name: Selects the row on the command line, and names its record.
    :param settings: What is run, in words, for the docs.
    :param steps: Env steps in each timed run. An untimed run of ``warm_up_steps`` comes first.
    :param contenders: By name, ours first.
    :param targets: The least that our speed should be, as a multiple of the named contender's.
    :param cores: The cores that every contender's processes are held to. Each process has one thread.
    """

    name: str
    settings: str
    steps: int
    contenders: Mapping[str, Contender]
    targets: Mapping[str, float] = field(default_factory=dict)
    cores: int = 1
    warm_up_steps: int = 1


def make_envs(env_id: str, n_envs: int) -> Any:
    """Atari ids get the usual preprocessing and four stacked frames."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if "NoFrameskip" not in env_id:
        return make_vec_env(env_id, n_envs, seed=0)
    import_module("ale_py")
    return VecFrameStack(make_atari_env(env_id, n_envs, seed=0), 4)


def _learner(algorithm: str, env_id: str, n_envs: int, policy: str, settings: dict[str, Any]) -> Runner:
    module, name = algorithm.rsplit(".", 1)
    model = getattr(import_module(module), name)(policy, make_envs(env_id, n_envs), seed=0, device="cpu", **settings)

    def run(steps: int) -> int:
        before = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False)
        return model.num_timesteps - before

    return run


def learner(algorithm: str, env_id: str, n_envs: int, policy: str = "MlpPolicy", **settings: Any) -> Contender:
    """The whole ``learn()`` of the SB3-style class at the dotted path ``algorithm``."""
    return partial(_learner, algorithm, env_id, n_envs, policy, settings)


def _bare(env_id: str, n_envs: int) -> Runner:
    import numpy as np

    env = make_envs(env_id, n_envs)
    env.reset()
    env.action_space.seed(0)
    actions = [np.array([env.action_space.sample() for _ in range(n_envs)]) for _ in range(257)]

    def run(steps: int) -> int:
        n_calls = -(-steps // n_envs)
        for call in range(n_calls):
            env.step(actions[call % len(actions)])
        return n_calls * n_envs

    return run


def bare(env_id: str, n_envs: int) -> Contender:
    """The VecEnv alone, on random actions that were drawn beforehand: the limit for any algorithm."""
    return partial(_bare, env_id, n_envs)
