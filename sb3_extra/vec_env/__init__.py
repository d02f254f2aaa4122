"""All that reaches into a VecEnv."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_extra.vec_env._batched import BatchedVecEnv
    from sb3_extra.vec_env._parallel.vec_env import ParallelVecEnv

_MODULES = {"BatchedVecEnv": "_batched", "ParallelVecEnv": "_parallel.vec_env"}
__all__ = ["BatchedVecEnv", "ParallelVecEnv"]


def __getattr__(name: str) -> Any:
    """Import a class on first use. Both need SB3 and torch, which a ``ParallelVecEnv``'s workers do without."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
