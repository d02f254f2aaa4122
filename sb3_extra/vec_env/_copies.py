"""The block in which an algorithm steps its env."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.vec_env._layers import access_to


def quick_copies(env: VecEnv) -> AbstractContextManager[Any]:
    """
    Within the block, ``env``'s steps copy what they have to, and no more.

    Each ``terminal_observation`` is copied before the reset, also in SB3's own VecEnvs, so an env may reuse its arrays.
    A ``DummyVecEnv`` leaves out its deep copies of what cannot change.
    """
    access = access_to(env)
    return nullcontext() if access is None else access.keeping_final_observations()
