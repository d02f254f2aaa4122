"""Between this package's arrays and a policy's tensors."""

import copy
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_extra.data.observations import map_observations

Owner = TypeVar("Owner")


def to_numpy(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def to_tensors(arrays: Any, device: th.device) -> Any:
    """Return an array, or a dict of them, on ``device``."""
    return map_observations(lambda array: th.as_tensor(array, device=device), arrays)  # type: ignore[arg-type, return-value]


def weight_checksums(policy: th.nn.Module) -> dict[str, int]:
    """Return a checksum of each weight matrix, by its name."""
    matrices = {name: each for name, each in policy.named_parameters() if each.ndim > 1}
    return {name: zlib.crc32(to_numpy(each.float()).tobytes()) for name, each in matrices.items()}


def action_tensor(policy: BasePolicy, actions: np.ndarray) -> th.Tensor:
    """Return actions as SB3 passes them to ``evaluate_actions``."""
    tensor = th.as_tensor(actions, dtype=th.float32, device=policy.device)
    return tensor.long().flatten() if isinstance(policy.action_space, spaces.Discrete) else tensor


@contextmanager
def seeded(seed: int, device: th.device) -> Iterator[None]:
    """Let torch draw from a stream of its own within the block, and leave its global generators as they were."""
    with ExitStack() as restore:
        restore.callback(th.set_rng_state, th.get_rng_state())
        th.default_generator.manual_seed(seed)
        if device.type != "cpu" and (accelerator := th.get_device_module(device)).is_available():
            restore.callback(accelerator.set_rng_state, accelerator.get_rng_state(device), device)
            accelerator.set_rng_state(th.Generator(device).manual_seed(seed).get_state(), device)
        yield


def detached_tensors(policy: th.nn.Module) -> dict[int, Any]:
    """
    Return a memo with which ``deepcopy`` can copy ``policy``, although it holds results of its latest pass.

    SB3's distributions keep such tensors, and so does a pruned layer. torch refuses to copy them with their graph.
    """
    memo: dict[int, Any] = {}
    waiting: list[Any] = [*policy.modules(), getattr(policy, "action_dist", None)]
    while waiting:
        holder = waiting.pop()
        for value in holder if isinstance(holder, list) else getattr(holder, "__dict__", {}).values():
            if isinstance(value, th.Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
            elif isinstance(value, list | th.distributions.Distribution):
                waiting.append(value)
    return memo


def copy_without_graph(owner: Owner, policy: th.nn.Module | None, memo: dict[int, Any]) -> Owner:
    """The ``__deepcopy__`` of a policy, or of a model that holds one."""
    if policy is not None:
        memo.update({**detached_tensors(policy), **memo})
    memo[id(owner)] = duplicate = object.__new__(type(owner))
    state: Any = owner.__getstate__()
    vars(duplicate).update(copy.deepcopy(state, memo))
    return duplicate
