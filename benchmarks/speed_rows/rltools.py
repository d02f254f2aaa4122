"""Our PPO beside RLtools', on the same Python envs and on EnvPool's."""

import os
from functools import partial
from typing import Any

from benchmarks.speed_rows import BARE, BLAS_HINTS, Contender, Maker, Row, Runner, bare, learner, make_pool

ENV = "Pendulum-v1"
ROLLOUT, N_EPOCHS, BATCH_SIZE = 4096, 2, 256


def rescaled(env_id: str) -> Any:
    """RLtools takes only actions in [-1, 1]. We get the same wrapper, and so the same cost."""
    import gymnasium as gym
    import numpy as np

    return gym.wrappers.RescaleAction(gym.make(env_id), np.float32(-1), np.float32(1))


def make_rescaled(env_id: str, n_envs: int) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env(partial(rescaled, env_id), n_envs, seed=0)


def make_rescaled_parallel(env_id: str, n_envs: int) -> Any:
    """With a process for each core that the row allows."""
    from stable_baselines3.common.env_util import make_vec_env

    from sb3_extra.vec_env import ParallelVecEnv

    return make_vec_env(partial(rescaled, env_id), n_envs, seed=0, vec_env_cls=ParallelVecEnv)


def _ours(n_envs: int, envs: Maker) -> Runner:
    from torch import nn

    settings = {"n_steps": ROLLOUT // n_envs, "n_epochs": N_EPOCHS, "batch_size": BATCH_SIZE}
    return learner("sb3_extra.PPO", ENV, n_envs, envs=envs, policy_kwargs={"activation_fn": nn.ReLU}, **settings)()


def _rltools(n_envs: int, blas_hints: dict[str, str]) -> Runner:
    import ctypes

    rescaled(ENV)  # NumPy's OpenBLAS loads now, without the hints.
    os.environ.update(blas_hints, RL_TOOLS_DISABLE_MKL="1")
    try:
        ctypes.CDLL("libblas.so").cblas_sgemm  # noqa: B018
    except (OSError, AttributeError) as error:  # It would compile all the same, with slower loops of its own.
        raise RuntimeError("RLtools needs the system's BLAS: on Debian, install libopenblas-dev") from error
    import rltools

    module = rltools.PPO(  # Its default networks are ours: two hidden layers of 64, with ReLU.
        partial(rescaled, ENV),
        interface_name=f"pendulum_{n_envs}",
        enable_evaluation=False,
        STEP_LIMIT=10**6,
        N_ENVIRONMENTS=n_envs,
        ON_POLICY_RUNNER_STEPS_PER_ENV=ROLLOUT // n_envs,
        N_EPOCHS=N_EPOCHS,
        BATCH_SIZE=BATCH_SIZE,
    )
    state = module.State(0)

    def run(steps: int) -> int:
        n_rollouts = -(-steps // ROLLOUT)
        for _ in range(n_rollouts):
            state.step()  # a rollout and its update
        return n_rollouts * ROLLOUT

    return run


def rltools_ppo(n_envs: int) -> Contender:
    return partial(_rltools, n_envs, BLAS_HINTS)


ROWS = [
    Row(
        "rltools-same-env",
        f"Gymnasium's {ENV} for both, n_envs 4",
        10 * ROLLOUT,
        {
            "PPO on ParallelVecEnv": partial(_ours, 4, make_rescaled_parallel),
            "PPO on DummyVecEnv": partial(_ours, 4, make_rescaled),
            "RLtools PPO": rltools_ppo(4),
            BARE: bare(ENV, 4, make_rescaled_parallel),
        },
    ),
    Row(
        "rltools-two-cores",
        f"Gymnasium's {ENV} for both, two cores",
        10 * ROLLOUT,
        {
            "PPO on ParallelVecEnv, n_envs 4": partial(_ours, 4, make_rescaled_parallel),
            "RLtools PPO, n_envs 4": rltools_ppo(4),
            "PPO on ParallelVecEnv, n_envs 64": partial(_ours, 64, make_rescaled_parallel),
            "RLtools PPO, n_envs 64": rltools_ppo(64),
        },
        cores=2,
    ),
    Row(
        "rltools-envpool",
        f"EnvPool's {ENV} for us, n_envs 64; Gymnasium's for RLtools",
        20 * ROLLOUT,
        {
            "PPO on EnvPool": partial(_ours, 64, make_pool),
            "RLtools PPO, n_envs 4": rltools_ppo(4),
            "RLtools PPO, n_envs 64": rltools_ppo(64),
            BARE: bare(ENV, 64, make_pool),
        },
    ),
]
