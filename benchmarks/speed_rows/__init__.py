"""The rows of benchmarks/speed.py. Each module here lists its own in ``ROWS``."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

#: Takes at least the given number of env steps, and returns how many it took.
Runner = Callable[[int], int]
#: Builds a runner, in a process of its own. So it must pickle: a module's function, or a ``partial`` of one.
Contender = Callable[[], Runner]
#: Builds a VecEnv from an env's id and the number of envs. It must pickle too.
Maker = Callable[[str, int], Any]

BARE = "bare VecEnv"
#: What the machine sets to help an old OpenBLAS choose its kernels. It slows NumPy's newer one, so contenders start
#: without it, and one that links the system's puts it back.
BLAS_HINTS = {name: os.environ[name] for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ}


@dataclass(frozen=True)
class Row:
    """
    One comparison.

    :param name: Selects the row on the command line, and names its record.
    :param settings: What is run, in words, for the docs.
    :param steps: Env steps in each timed run. An untimed run of ``warm_up_steps`` comes first.
    :param contenders: By name, ours first.
    :param cores: The cores that every contender's processes are held to. Each process has one thread.
    """

    name: str
    settings: str
    steps: int
    contenders: Mapping[str, Contender]
    cores: int = 1
    warm_up_steps: int = 1


def prepare_environment() -> None:
    """Set the variables with which contenders' processes start."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for name in BLAS_HINTS:
        del os.environ[name]


def make_envs(env_id: str, n_envs: int) -> Any:
    """Atari ids get the usual preprocessing and four stacked frames."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if "NoFrameskip" not in env_id:
        return make_vec_env(env_id, n_envs, seed=0)
    import_module("ale_py")
    return VecFrameStack(make_atari_env(env_id, n_envs, seed=0), 4)


def make_pool(env_id: str, n_envs: int) -> Any:
    """EnvPool's version of the env, on one thread."""
    import envpool

    from sb3_extra.vec_env import BatchedVecEnv

    return BatchedVecEnv(envpool.make_gymnasium(env_id, num_envs=n_envs, num_threads=1, seed=0))


def _learner(algorithm: str, env_id: str, n_envs: int, policy: str, envs: Maker, settings: dict[str, Any]) -> Runner:
    module, name = algorithm.rsplit(".", 1)
    model = getattr(import_module(module), name)(policy, envs(env_id, n_envs), seed=0, device="cpu", **settings)

    def run(steps: int) -> int:
        before = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False)
        return model.num_timesteps - before

    return run


def learner(
    algorithm: str, env_id: str, n_envs: int, policy: str = "MlpPolicy", envs: Maker = make_envs, **settings: Any
) -> Contender:
    """The whole ``learn()`` of the SB3-style class at the dotted path ``algorithm``."""
    return partial(_learner, algorithm, env_id, n_envs, policy, envs, settings)


def _bare(env_id: str, n_envs: int, envs: Maker) -> Runner:
    import numpy as np

    env = envs(env_id, n_envs)
    env.reset()
    env.action_space.seed(0)
    actions = [np.array([env.action_space.sample() for _ in range(n_envs)]) for _ in range(257)]

    def run(steps: int) -> int:
        n_calls = -(-steps // n_envs)
        for call in range(n_calls):
            env.step(actions[call % len(actions)])
        return n_calls * n_envs

    return run


def bare(env_id: str, n_envs: int, envs: Maker = make_envs) -> Contender:
    """The VecEnv alone, on random actions that were drawn beforehand."""
    return partial(_bare, env_id, n_envs, envs)
