"""One network per env slot, all run in one pass: in NumPy where that is exact, else in torch."""

from typing import Any, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from torch.func import functional_call, vmap

from sb3_extra.data.inputs import Inputs, map_arrays
from sb3_extra.deep_ga._policies import POLICY_ALIASES, MlpPolicy
from sb3_extra.networks.fast.obstacles import features, input_obstacle, mlp_obstacle, module_obstacle
from sb3_extra.networks.fast.population import MlpPopulation


class Actors(Protocol):
    def load(self, slot: int, weights: np.ndarray) -> None:
        """Give a slot's network these weights."""

    def act(self, inputs: Inputs) -> np.ndarray:
        """Return what the policy's ``_predict`` would for each slot's weights and observation."""


def fast_path_obstacle(policy: MlpPolicy, fast_path: bool) -> str | None:
    """Return why ``policy`` must run in torch, or None."""
    if not fast_path:
        return "fast_path=False"
    if type(policy) not in POLICY_ALIASES.values():
        return f"the policy is {type(policy).__name__}"
    if "_predict" in vars(policy):
        return "the policy's _predict was replaced"
    return (
        input_obstacle(policy.observation_space, [policy.features_extractor])
        or mlp_obstacle(list(policy.action_net))
        or module_obstacle(policy, list(policy.action_net.parameters()))
    )


def make_actors(policy: MlpPolicy, n_slots: int, fast_path: bool) -> Actors:
    return (TorchActors if fast_path_obstacle(policy, fast_path) else NumpyActors)(policy, n_slots)


class NumpyActors:
    def __init__(self, policy: MlpPolicy, n_slots: int) -> None:
        self._observation_space, self._action_space = policy.observation_space, policy.action_space
        self._squashed = policy.squash_output
        self._weights = np.zeros((n_slots, sum(each.numel() for each in policy.parameters())), dtype=np.float32)
        self._networks = MlpPopulation(list(policy.action_net), self._weights)

    def load(self, slot: int, weights: np.ndarray) -> None:
        self._weights[slot] = weights

    def act(self, inputs: Inputs) -> np.ndarray:
        assert isinstance(inputs.observations, np.ndarray)
        outputs = self._networks.forward(features(self._observation_space, inputs.observations))
        space = self._action_space
        if isinstance(space, spaces.Box):
            return np.tanh(outputs) if self._squashed else outputs
        if isinstance(space, spaces.Discrete):
            return outputs.argmax(axis=1)
        if isinstance(space, spaces.MultiDiscrete):
            parts = np.split(outputs, np.cumsum(space.nvec)[:-1], axis=1)
            return np.stack([part.argmax(axis=1) for part in parts], axis=1)
        return outputs > 0


class _Predictor(th.nn.Module):
    """``functional_call`` reaches only ``forward``, and ``predict`` acts by ``_predict``."""

    def __init__(self, policy: MlpPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, batch: Any) -> th.Tensor:
        return self.policy._predict(batch, deterministic=True)


class TorchActors:
    """Borrows the policy's structure, and leaves its weights alone."""

    def __init__(self, policy: MlpPolicy, n_slots: int) -> None:
        self._policy, self._predictor = policy, _Predictor(policy)
        named = self._predictor.named_parameters()
        self._stacked = {name: each.new_zeros((n_slots, *each.shape)) for name, each in named}
        self._sizes = [each.numel() for each in policy.parameters()]
        self._slots = [{name: each[slot] for name, each in self._stacked.items()} for slot in range(n_slots)]
        self._can_batch = n_slots > 1

    def load(self, slot: int, weights: np.ndarray) -> None:
        for target, part in zip(self._slots[slot].values(), th.from_numpy(weights).split(self._sizes), strict=True):
            target.copy_(part.view_as(target))

    @th.no_grad()
    def act(self, inputs: Inputs) -> np.ndarray:
        if self._policy.training:
            self._policy.set_training_mode(False)
        device = self._policy.device
        # Each network gets a batch of one.
        batches = map_arrays(lambda array: th.as_tensor(array, device=device)[:, None], inputs).observations
        if self._can_batch:
            try:
                return vmap(self._forward)(self._stacked, batches).cpu().numpy()
            except RuntimeError:
                # Some modules have no batched form. If the error is a real one, the loop raises it again.
                self._can_batch = False
        actions = [self._forward(each, _row(batches, slot)) for slot, each in enumerate(self._slots)]
        return th.stack(actions).cpu().numpy()

    def _forward(self, parameters: dict[str, th.Tensor], batch: Any) -> th.Tensor:
        return functional_call(self._predictor, parameters, (batch,))[0]


def _row(batches: Any, slot: int) -> Any:
    return {key: each[slot] for key, each in batches.items()} if isinstance(batches, dict) else batches[slot]
