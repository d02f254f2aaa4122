"""
SB3's and sb3-contrib's policies, made complete: they take the env's own observations and give the env's own actions.

A user's subclass is pickled with the path of its base class, so these classes must stay in this module.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import ppo_recurrent
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_device

from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.masks import MASK_KEY, OBSERVATION, MaskLayout, masks_for_predict
from sb3_extra.data.observations import Observations
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.networks.extractors import AnyKeyExtractor, is_module_name
from sb3_extra.networks.masking import masking, masks_are_required, masks_are_settled
from sb3_extra.networks.mixed import MixedDistribution
from sb3_extra.networks.normalizer import match_loaded_state
from sb3_extra.networks.tensors import copy_without_graph
from sb3_extra.saving import transfer

State = tuple[np.ndarray, ...] | None


class ExtraPolicy(BasePolicy):
    """
    The base of all our policies. It knows a space's ``start`` and parts, masks, and weights that bring statistics.

    Only ``predict`` gives actions in the env's own form. The other methods have flat rows, in ``action_space``.

    :param norm_action: Whether the network's Box actions range from -1 to 1, and are then scaled to their bounds.
    """

    #: The env's action space.
    env_action_space: spaces.Space
    #: Where the masks came from in training, or None without masks. The model sets this.
    mask_source: str | None = None
    norm_action = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *args: Any,
        norm_action: bool = False,
        **kwargs: Any,
    ) -> None:
        self.env_action_space = action_space
        super().__init__(observation_space, ActionLayout(action_space).flat_space, *args, **kwargs)
        self.norm_action = norm_action and not self._squash_output  # A tanh's outputs are scaled in any case.

    @property
    def squash_output(self) -> bool:
        """Whether actions need ``unscale_action``. That is all that SB3's code asks of this property."""
        return self._squash_output or self.norm_action

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        assert isinstance(self.action_space, spaces.Box)
        layout = ActionLayout(self.env_action_space)
        actions = layout.unsquashed(scaled_action) if layout.is_mixed else super().unscale_action(scaled_action)
        # A Gaussian has no bounds, and rounding can carry even a saturated tanh just past one.
        return actions.clip(self.action_space.low, self.action_space.high)

    def predict(
        self,
        observation: Observations,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, State]:
        """Return the env's action for the env's observation, as the model's ``predict`` does."""
        adapter, masks = SpaceAdapter(self.observation_space, self.env_action_space), None
        if action_masks is not None or not masks_are_settled():
            both_spaces = self.observation_space, self.env_action_space
            masks = masks_for_predict(action_masks, observation, self.mask_source, *both_spaces)
        with masking(self, masks):
            actions, state = super().predict(adapter.observations(observation), state, episode_start, deterministic)
        return adapter.predicted(actions), state

    def _masked(self, obs: Any, action_masks: Any) -> AbstractContextManager[Any]:
        """Put the given masks in force, or else those in the observation if the policy learned with them."""
        if action_masks is None and self.mask_source == OBSERVATION and not masks_are_settled():
            action_masks = obs[MASK_KEY]
        if action_masks is None:
            return nullcontext()
        layout = MaskLayout(self.env_action_space)
        is_tensor = isinstance(action_masks, th.Tensor)
        return masking(self, action_masks.bool().reshape(-1, layout.size) if is_tensor else layout.given(action_masks))

    def save(self, path: str) -> None:
        saved = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        th.save({**saved, "mask_source": self.mask_source}, path)

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Any:
        saved = th.load(path, map_location=get_device(device), weights_only=False)
        policy = cls(**saved["data"])
        policy.load_state_dict(saved["state_dict"])
        policy.mask_source = saved.get("mask_source")  # SB3's files have none
        return policy.to(get_device(device))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        scaling = {"norm_action": True} if self.norm_action else {}  # A subclass need not take this argument.
        return {**super()._get_constructor_parameters(), "action_space": self.env_action_space, **scaling}

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        space = self.observation_space
        is_combined = self.features_extractor_class is CombinedExtractor and isinstance(space, spaces.Dict)
        if is_combined and not all(map(is_module_name, space.spaces)):  # type: ignore[attr-defined]
            return AnyKeyExtractor(space, **self.features_extractor_kwargs)  # type: ignore[arg-type]
        return super().make_features_extractor()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):  # A plain dict, which a caller may give, has none.
            destination._metadata[prefix[:-1]] |= transfer.action_units(self)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any, **kwargs: Any
    ) -> None:
        if local_metadata and f"{prefix}action_net.weight" in state_dict:
            transfer.require_same_units(local_metadata, self)
        match_loaded_state(self, state_dict, prefix, local_metadata)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ExtraPolicy":
        return copy_without_graph(self, self, memo)


class MlpPolicy(ExtraPolicy, ActorCriticPolicy):
    """SB3's ``ActorCriticPolicy``. Its methods take ``action_masks``, as those of sb3-contrib's maskable policy do."""

    def _build(self, lr_schedule: Schedule) -> None:
        if (layout := ActionLayout(self.env_action_space)).is_mixed:
            self.action_dist = MixedDistribution(layout.choices, layout.n_amounts)
        super()._build(lr_schedule)

    def forward(self, obs: Any, deterministic: bool = False, action_masks: Any = None) -> Any:
        with self._masked(obs, action_masks):
            return super().forward(obs, deterministic)

    def get_distribution(self, obs: Any, action_masks: Any = None) -> Any:
        self._require_masks_in_train("get_distribution", action_masks)
        with self._masked(obs, action_masks):
            return super().get_distribution(obs)

    def evaluate_actions(self, obs: Any, actions: th.Tensor, action_masks: Any = None) -> Any:
        self._require_masks_in_train("evaluate_actions", action_masks)
        with self._masked(obs, action_masks):
            return super().evaluate_actions(obs, actions)

    def _require_masks_in_train(self, method: str, action_masks: Any) -> None:
        needs_them = action_masks is None and self.mask_source not in (None, OBSERVATION)
        if needs_them and masks_are_required() and not masks_are_settled():
            raise ValueError(
                f"train() called {method} without action_masks, so its probabilities would not be those that "
                "the actions were drawn with. Pass the action_masks of the rollout buffer's samples"
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        # SB3 leaves this one out, and so loads two extractors' weights into one.
        return {**super()._get_constructor_parameters(), "share_features_extractor": self.share_features_extractor}


class CnnPolicy(MlpPolicy, ActorCriticCnnPolicy):
    """SB3's ``ActorCriticCnnPolicy``."""


class MultiInputPolicy(MlpPolicy, MultiInputActorCriticPolicy):
    """SB3's ``MultiInputActorCriticPolicy``."""


class MlpLstmPolicy(MlpPolicy, ppo_recurrent.MlpLstmPolicy):  # type: ignore[misc]
    """sb3-contrib's ``RecurrentActorCriticPolicy``. Its methods take ``action_masks`` after their own arguments."""

    def forward(  # type: ignore[override]
        self, obs: Any, lstm_states: Any, episode_starts: Any, deterministic: bool = False, action_masks: Any = None
    ) -> Any:
        with self._masked(obs, action_masks):
            return RecurrentActorCriticPolicy.forward(self, obs, lstm_states, episode_starts, deterministic)

    def get_distribution(self, obs: Any, lstm_states: Any, episode_starts: Any, action_masks: Any = None) -> Any:  # type: ignore[override]
        self._require_masks_in_train("get_distribution", action_masks)
        with self._masked(obs, action_masks):
            return RecurrentActorCriticPolicy.get_distribution(self, obs, lstm_states, episode_starts)

    def evaluate_actions(  # type: ignore[override]
        self, obs: Any, actions: th.Tensor, lstm_states: Any, episode_starts: Any, action_masks: Any = None
    ) -> Any:
        self._require_masks_in_train("evaluate_actions", action_masks)
        with self._masked(obs, action_masks):
            return RecurrentActorCriticPolicy.evaluate_actions(self, obs, actions, lstm_states, episode_starts)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        extractor = super().make_features_extractor()
        # That of MultiDiscrete observations is a NumPy integer, which ``nn.LSTM`` refuses.
        extractor._features_dim = int(extractor.features_dim)
        return extractor

    def _get_constructor_parameters(self) -> dict[str, Any]:
        n_layers, _, size = self.lstm_hidden_state_shape
        names = ("shared_lstm", "enable_critic_lstm", "lstm_kwargs")
        memory = {"lstm_hidden_size": size, "n_lstm_layers": n_layers, **{name: getattr(self, name) for name in names}}
        return {**super()._get_constructor_parameters(), **memory}


class CnnLstmPolicy(MlpLstmPolicy, ppo_recurrent.CnnLstmPolicy):  # type: ignore[misc]
    """sb3-contrib's ``RecurrentActorCriticCnnPolicy``."""


class MultiInputLstmPolicy(MlpLstmPolicy, ppo_recurrent.MultiInputLstmPolicy):  # type: ignore[misc]
    """sb3-contrib's ``RecurrentMultiInputActorCriticPolicy``."""


POLICY_ALIASES: dict[str, type[BasePolicy]] = {
    each.__name__: each
    for each in (MlpPolicy, CnnPolicy, MultiInputPolicy, MlpLstmPolicy, CnnLstmPolicy, MultiInputLstmPolicy)
}
