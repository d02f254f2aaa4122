"""What the algorithms need of a VecEnv beyond SB3's interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class EnvAccess(ABC):
    """
    The protocol of a VecEnv whose envs can be reached one at a time.

    ``ParallelVecEnv`` follows it, and ``_sb3_state`` has adapters for SB3's two classes. Snapshots and final masks are
    built on ``visit``.
    """

    @abstractmethod
    def local_envs(self) -> Sequence[gym.Env]:
        """Return the envs that live in this process. They are the first ones, and there may be none."""

    @abstractmethod
    def visit(self, function: Callable[[gym.Env], bool]) -> list[bool]:
        """Run a picklable function on each env, in the env's process. An env that is out of reach gives False."""

    @abstractmethod
    def reset_env(self, index: int, seed: int | None) -> Any:
        """Reset one env while the others play on, and return its observation."""

    @abstractmethod
    def has_stock_step(self) -> bool:
        """Whether ``step_without_resets`` would bypass nothing that a subclass adds to a step."""

    @abstractmethod
    def step_without_resets(self, actions: np.ndarray) -> VecEnvStepReturn:
        """Step all envs, and leave those whose episodes end at their final observations."""

    def keeping_final_observations(self) -> AbstractContextManager[Any]:
        """Within the block, the reset after an episode's end cannot overwrite its ``terminal_observation``."""
        return nullcontext()


def uses_methods_of(instance: Any, owner: type, *names: str) -> bool:
    """Whether neither a subclass nor a patch on the instance has replaced any of these methods of ``owner``."""
    return all(getattr(getattr(instance, name), "__func__", None) is getattr(owner, name) for name in names)
