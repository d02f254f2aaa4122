"""One network per env slot, all run in one pass: in NumPy where that is exact, else in torch."""

from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from torch.func import functional_call, vmap

from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.inputs import Inputs, map_arrays
from sb3_extra.data.masks import MaskLayout, mask_logits
from sb3_extra.data.normalization import Scaling
from sb3_extra.deep_ga._lstm import LstmPopulation, SteppedLstm
from sb3_extra.deep_ga._parameters import ordered_parameters
from sb3_extra.deep_ga._policies import POLICY_ALIASES, MlpLstmPolicy, MlpPolicy
from sb3_extra.networks.fast.features import Features, flattened
from sb3_extra.networks.fast.mlp import Mlp
from sb3_extra.networks.fast.obstacles import input_obstacle, mlp_obstacle, module_obstacle
from sb3_extra.networks.fast.population import MlpPopulation
from sb3_extra.networks.fast.predictor import Chooser
from sb3_extra.networks.masking import masking
from sb3_extra.networks.normalizer import NAME as NORMALIZER
from sb3_extra.networks.tensors import to_numpy, to_tensors


class Actors(Protocol):
    def load(self, slot: int, weights: np.ndarray) -> None:
        """Give a slot's network these weights."""

    def normalize_by(self, scaling: Scaling | None) -> None:
        """Use this in place of the policy's normaliser."""

    def act(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the actions and states that the policy's ``_predict`` would, for each slot's weights and inputs."""


def blank_state(policy: MlpPolicy, n_slots: int) -> np.ndarray | None:
    """Return each slot's h and c, by layer, at the start of an episode. None for a policy without memory."""
    if not isinstance(policy, MlpLstmPolicy):
        return None
    n_layers, _, size = policy.lstm_hidden_state_shape
    return np.zeros((n_slots, 2, n_layers, size), dtype=np.float32)


def fast_path_obstacle(policy: MlpPolicy, fast_path: bool) -> str | None:
    """Return why ``policy`` must run in torch, or None."""
    if not fast_path:
        return "fast_path=False"
    if type(policy) not in POLICY_ALIASES.values():
        return f"the policy is {type(policy).__name__}"
    if "_predict" in vars(policy):
        return "the policy's _predict was replaced"
    lstm = policy.lstm_actor if isinstance(policy, MlpLstmPolicy) else None
    if lstm is not None and type(lstm) is not SteppedLstm:
        return f"the network has a {type(lstm).__name__} layer"
    return (
        input_obstacle(policy)
        or mlp_obstacle(list(policy.action_net))
        or module_obstacle(policy, [*policy.action_net.parameters(), *(lstm.parameters() if lstm else ())])
    )


def make_actors(policy: MlpPolicy, n_slots: int, fast_path: bool) -> Actors:
    return (TorchActors if fast_path_obstacle(policy, fast_path) else NumpyActors)(policy, n_slots)


class NumpyActors:
    def __init__(self, policy: MlpPolicy, n_slots: int) -> None:
        self._observation_space, self._layout = policy.observation_space, policy._layout
        self._squashed = policy.squash_output
        self._scaling: Scaling | None = None
        self._weights = np.zeros((n_slots, sum(each.numel() for each in policy.parameters())), dtype=np.float32)
        n_layer_weights = sum(each.numel() for each in policy.action_net.parameters())
        self._networks = MlpPopulation(list(policy.action_net), self._weights[:, :n_layer_weights])
        if isinstance(policy, MlpLstmPolicy):
            self._lstms = LstmPopulation(policy.lstm_actor, self._weights[:, n_layer_weights:])

    def load(self, slot: int, weights: np.ndarray) -> None:
        self._weights[slot] = weights

    def normalize_by(self, scaling: Scaling | None) -> None:
        self._scaling = scaling

    def act(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray | None]:
        observations = inputs.observations if self._scaling is None else self._scaling(inputs.observations)
        latent, state = flattened(self._observation_space, observations), inputs.state
        if state is not None:
            latent, state = self._lstms.forward(latent, state)
        outputs = self._networks.forward(latent)
        return _actions(outputs, inputs.masks, self._layout, self._squashed), state


def _actions(outputs: np.ndarray, masks: np.ndarray | None, layout: ActionLayout, squashed: bool) -> np.ndarray:
    if masks is not None:
        outputs = mask_logits(outputs, masks)
    if not layout.n_choices:
        return np.tanh(outputs) if squashed else outputs
    if isinstance(layout.space, spaces.Discrete):
        return outputs.argmax(axis=1)
    if isinstance(layout.space, spaces.MultiBinary):
        return (outputs > 0).astype(np.int8)
    *logits, amounts = np.split(outputs, np.cumsum(layout.choices), axis=1)
    choices = np.stack([each.argmax(axis=1) for each in logits], axis=1)
    if not layout.n_amounts:
        return choices
    return np.concatenate((choices, np.tanh(amounts) if squashed else amounts), axis=1, dtype=np.float32)


def chooser(policy: MlpPolicy) -> Chooser | None:
    """Return the ``_predict`` of a policy without memory in NumPy, on its own weights, where that is exact."""
    if isinstance(policy, MlpLstmPolicy) or fast_path_obstacle(policy, True):
        return None
    features, network = Features(policy), Mlp(list(policy.action_net))

    def choose(inputs: Inputs, deterministic: bool) -> np.ndarray:
        outputs, _ = network.forward(features(inputs))
        return _actions(outputs, inputs.masks, policy._layout, policy.squash_output)

    return choose


class _Predictor(th.nn.Module):
    """``functional_call`` reaches only ``forward``, and ``predict`` acts by ``_predict``."""

    def __init__(self, policy: MlpPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observations: Any, masks: Any = None, state: Any = None, starts: Any = None) -> tuple[Any, ...]:
        """Return one slot's action, and its next state if it has one. Each argument is a batch of one."""
        policy: Any = self.policy
        with masking(policy, masks):
            if state is None:
                return (policy._predict(observations, deterministic=True)[0],)
            actions, following = policy._predict(observations, state[0, :, :, None].unbind(), starts.float(), True)
        return actions[0], th.stack(following)[:, :, 0]


class TorchActors:
    """Borrows the policy's structure, and leaves its weights alone."""

    def __init__(self, policy: MlpPolicy, n_slots: int) -> None:
        self._policy, self._predictor = policy, _Predictor(policy)
        named = ordered_parameters(self._predictor)
        self._stacked = {name: each.new_zeros((n_slots, *each.shape)) for name, each in named.items()}
        self._sizes = [each.numel() for each in named.values()]
        self._statistics: dict[str, th.Tensor] = {}
        self._slots = [{name: each[slot] for name, each in self._stacked.items()} for slot in range(n_slots)]
        self._can_batch = n_slots > 1

    def load(self, slot: int, weights: np.ndarray) -> None:
        for target, part in zip(self._slots[slot].values(), th.from_numpy(weights).split(self._sizes), strict=True):
            target.copy_(part.view_as(target))

    def normalize_by(self, scaling: Scaling | None) -> None:
        if scaling is not None:
            arrays = {f"policy.{NORMALIZER}.center": scaling.center, f"policy.{NORMALIZER}.scale": scaling.scale}
            self._statistics = to_tensors(arrays, self._policy.device)

    @th.no_grad()
    def act(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray | None]:
        policy, device = self._policy, self._policy.device
        if policy.training:
            policy.set_training_mode(False)
        # Each network gets a batch of one.
        batches = map_arrays(lambda array: th.as_tensor(array, device=device)[:, None], inputs)
        actions, *state = map(to_numpy, self._forward_all(batches))
        if inputs.masks is not None:
            rows = actions.reshape(len(actions), -1)
            MaskLayout(policy.env_action_space).require_legal(inputs.masks, rows, type(policy).__name__)
        return actions, state[0] if state else None

    def _forward_all(self, batches: Inputs) -> list[th.Tensor]:
        if self._can_batch:
            try:
                return list(vmap(self._forward)(self._stacked, _given(batches)))
            except RuntimeError:
                # Some modules have no batched form. If the error is a real one, the loop raises it again.
                self._can_batch = False
        results = [
            self._forward(parameters, _given(map_arrays(itemgetter(slot), batches)))
            for slot, parameters in enumerate(self._slots)
        ]
        return [th.stack(each) for each in zip(*results, strict=True)]

    def _forward(self, parameters: dict[str, th.Tensor], batch: dict[str, Any]) -> tuple[th.Tensor, ...]:
        return functional_call(self._predictor, parameters | self._statistics, kwargs=batch)


def _given(inputs: Inputs) -> dict[str, Any]:
    """``vmap`` takes no None."""
    return {name: each for name, each in inputs._asdict().items() if each is not None}
