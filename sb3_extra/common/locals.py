"""A callback's locals."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.rollout import Decision
from sb3_extra.networks.memory import to_rnn_states
from sb3_extra.networks.tensors import to_tensors


class Locals(dict[str, Any]):
    """
    A dict with further entries that cost nothing until they are read. All of a run's callbacks share one.

    :param absent: By name, why one of SB3's usual locals does not exist here.
    """

    def __init__(self, entries: Mapping[str, Any] | None = None, absent: Mapping[str, str] | None = None) -> None:
        super().__init__(entries or {})
        self._absent = absent or {}
        #: For each further entry, the function that computes it from ``step``.
        self.computed: dict[str, Callable[..., Any]] = {}
        #: The inputs and the decision of the latest step.
        self.step: tuple[Any, ...] = ()
        self._cache: dict[str, tuple[object, Any]] = {}

    def show(self, callback: BaseCallback, step: tuple[Any, ...], entries: dict[str, Any]) -> None:
        """Move on to a new ``step``. A callback that a user's own loop gave a plain dict gets every entry computed."""
        self.step = step
        callback.update_locals(entries if callback.locals is self else {**self, **entries})

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"{name}: {self._absent[name]}" if name in self._absent else name)
        if name not in self._cache or self._cache[name][0] is not self.step:
            self._cache[name] = self.step, self.computed[name](*self.step)
        return self._cache[name][1]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*super().__iter__(), *(self.computed if self.step else ())]))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (bool(self.step) and name in self.computed)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    # A dict's own versions do not go through the methods above.
    get, keys, items, values = Mapping.get, Mapping.keys, Mapping.items, Mapping.values  # type: ignore[assignment]


def step_locals(
    callback: BaseCallback,
    device: th.device,
    state_values: Callable[[Inputs], np.ndarray],
    log_probs: Callable[[Decision], np.ndarray],
    has_masks: bool,
    is_recurrent: bool,
) -> Locals:
    """Return the callback's locals, with what SB3's PPO, MaskablePPO and RecurrentPPO compute at each step."""

    def values(inputs: Inputs, decision: Decision) -> th.Tensor:
        return to_tensors(state_values(inputs) if decision.values is None else decision.values, device)[:, None]

    shown = callback.locals if isinstance(callback.locals, Locals) else Locals()
    shown.computed["obs_tensor"] = lambda inputs, _: to_tensors(inputs.observations, device)
    shown.computed["log_probs"] = lambda _, decision: to_tensors(log_probs(decision), device)
    shown.computed["values"] = values
    if has_masks:
        shown.computed["action_masks"] = lambda inputs, _: inputs.masks
    if is_recurrent:
        shown.computed["lstm_states"] = lambda _, decision: to_rnn_states(decision.state, device)
        shown.computed["episode_starts"] = lambda inputs, _: to_tensors(inputs.starts.astype(np.float32), device)
    return shown
