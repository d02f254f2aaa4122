"""PPO on ``ParallelVecEnv`` beside the other ways to step the same Python envs, on two cores."""

import time
from functools import partial
from typing import Any

from benchmarks.speed_rows import Contender, Maker, Row, learner

N_ENVS = 16
SETTINGS: dict[str, Any] = {"n_steps": 256, "batch_size": 256, "n_epochs": 4}
ROLLOUT = N_ENVS * SETTINGS["n_steps"]
SLOW_ENV = "Pendulum-v1 with 1 ms of computing a step"


def make_one(env_id: str) -> Any:
    import gymnasium as gym

    def compute(reward: float) -> float:
        end = time.thread_time() + 1e-3  # CPU time: processes that share a core must not get the wait for free.
        while time.thread_time() < end:
            sum(range(200))
        return reward

    return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), compute) if env_id == SLOW_ENV else gym.make(env_id)


def _make(env_id: str, n_envs: int, vec_env_cls: Any = None, **vec_env_kwargs: Any) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env(partial(make_one, env_id), n_envs, 0, vec_env_cls=vec_env_cls, vec_env_kwargs=vec_env_kwargs)


def make_dummy(env_id: str, n_envs: int) -> Any:
    return _make(env_id, n_envs)


def make_parallel(env_id: str, n_envs: int, n_processes: int | None = None) -> Any:
    from sb3_extra.vec_env import ParallelVecEnv

    return _make(env_id, n_envs, ParallelVecEnv, n_processes=n_processes)


def make_subproc(env_id: str, n_envs: int) -> Any:
    from stable_baselines3.common.vec_env import SubprocVecEnv

    return _make(env_id, n_envs, SubprocVecEnv, start_method="fork")  # which only shortens the untimed start


def make_async(env_id: str, n_envs: int) -> Any:
    """In the mode that needs no second round trip for a reset."""
    from gymnasium.vector import AsyncVectorEnv, AutoresetMode

    from sb3_extra.vec_env import BatchedVecEnv

    env_fns = [partial(make_one, env_id)] * n_envs
    return BatchedVecEnv(AsyncVectorEnv(env_fns, context="fork", autoreset_mode=AutoresetMode.SAME_STEP))


def row(name: str, env_id: str, n_rollouts: int) -> Row:
    def ppo(envs: Maker, library: str = "sb3_extra") -> Contender:
        return learner(f"{library}.PPO", env_id, N_ENVS, envs=envs, **SETTINGS)

    contenders = {
        "PPO on ParallelVecEnv": ppo(make_parallel),
        "PPO on DummyVecEnv": ppo(make_dummy),
        "PPO on SubprocVecEnv": ppo(make_subproc),
        "PPO on AsyncVectorEnv": ppo(make_async),
        "SB3 PPO on DummyVecEnv": ppo(make_dummy, "stable_baselines3"),
    }
    return Row(f"parallel-{name}", f"{env_id}, n_envs {N_ENVS}, two cores", n_rollouts * ROLLOUT, contenders, cores=2)


ROWS = [row("pendulum", "Pendulum-v1", 4), row("cheetah", "HalfCheetah-v5", 2), row("1ms", SLOW_ENV, 1)]
