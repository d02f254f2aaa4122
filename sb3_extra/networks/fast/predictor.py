"""A policy's ``predict`` in NumPy, for as long as the policy stays as it was."""

from collections.abc import Callable
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import is_vectorized_observation
from torch.nn.modules import module as torch_module

from sb3_extra.data.actions import env_action_space
from sb3_extra.data.inputs import Inputs
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.networks.distributions import BernoulliFamily, CategoricalFamily, MixedFamily

#: Takes inputs and ``deterministic``. Returns what the policy's ``_predict`` would, or None to leave it to torch.
Chooser = Callable[[Inputs, bool], np.ndarray | None]


def torch_noise(family: Any, n_rows: int) -> np.ndarray:
    """The ``family``'s noise from torch's global generator, so that a seed gives the actions that it gives in SB3."""
    if isinstance(family, MixedFamily):
        return np.hstack([torch_noise(family.choices, n_rows), torch_noise(family.amounts, n_rows)])
    if isinstance(family, CategoricalFamily):
        return -np.log(np.hstack([th.empty(n_rows, int(each)).exponential_().numpy() for each in family.sizes]))
    if isinstance(family, BernoulliFamily):
        return -th.rand(n_rows, family.size).logit().numpy()
    return th.randn(n_rows, family.size).numpy()


class ModuleWatch:
    """Tells, in a few microseconds, whether anything in a module has been added, removed, replaced or moved."""

    def __init__(self, root: th.nn.Module) -> None:
        modules = list(root.modules())
        self._by_value: list[Any] = [
            vars(root),
            *filter(None, chain.from_iterable((each._modules, each._parameters, each._buffers) for each in modules)),
        ]
        # A new hook, or a method that is set on an object, adds an entry to one of these.
        self._by_size: list[Any] = [
            *chain.from_iterable((vars(each), each._forward_hooks, each._forward_pre_hooks) for each in modules),
            getattr(getattr(root, "action_dist", None), "__dict__", {}),
            torch_module._global_forward_hooks,
            torch_module._global_forward_pre_hooks,
        ]
        self._parameters = list(root.parameters())
        self._members, self._numbers = self._look()

    def _look(self) -> tuple[list[Any], list[int]]:
        members = list(chain.from_iterable(map(dict.values, self._by_value)))
        return members, [len(members), *map(len, self._by_size), *map(th.Tensor.data_ptr, self._parameters)]

    def is_unchanged(self) -> bool:
        members, numbers = self._look()
        return numbers == self._numbers and all(map(is_, members, self._members))


class Predictor:
    """
    Does what SB3's ``predict`` does around a ``Chooser``.

    :param choose: None for a policy that must run in torch.
    """

    def __init__(self, policy: BasePolicy, choose: Chooser | None) -> None:
        policy.set_training_mode(False)
        self._policy, self._choose, self._watch = policy, choose, ModuleWatch(policy)
        self._spaces = policy.observation_space, env_action_space(policy)
        self._adapter = SpaceAdapter(*self._spaces)

    def is_for(self, policy: BasePolicy) -> bool:
        return policy is self._policy and self._watch.is_unchanged()

    def __call__(self, observation: Any, deterministic: bool, masks: np.ndarray | None) -> Any:
        """Return the actions, or None for what is left to torch, which has SB3's errors for bad input."""
        space, action_space = self._spaces
        if self._choose is None or isinstance(observation, tuple):
            return None
        if not isinstance(space, spaces.Dict):
            is_batch, batch = _as_batch(observation, space)
        elif isinstance(observation, dict) and observation.keys() == space.spaces.keys():
            flags, parts = zip(*(_as_batch(observation[key], part) for key, part in space.spaces.items()), strict=True)
            is_batch, batch = any(flags), dict(zip(space.spaces, parts, strict=True))  # type: ignore[assignment]
        else:
            return None
        inputs = Inputs(self._adapter.observations(batch), None, masks)
        if not inputs.size or (actions := self._choose(inputs, deterministic)) is None:
            return None
        if action_space.shape is None:  # it has parts
            return self._adapter.actions(actions, self._policy.squash_output)[slice(None) if is_batch else 0]
        rows = slice(None) if is_batch else (0, ...)
        if isinstance(action_space, spaces.Box):
            return self._adapter.actions(actions, self._policy.squash_output)[rows]
        return self._adapter.predicted(actions.reshape(-1, *action_space.shape)[rows])


def _as_batch(observation: Any, space: Any) -> tuple[bool, np.ndarray]:
    array = np.asarray(observation)
    if type(space) is spaces.Box and array.shape[1:] == space.shape != array.shape:  # as a VecEnv gives it
        return True, array
    return is_vectorized_observation(array, space), array.reshape(-1, *space.shape)
