"""
SB3's and sb3-contrib's policies, made complete: they take the env's own observations and give the env's own actions.

A user's subclass is pickled with the path of its base class, so these classes must stay in this module.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import ppo_recurrent
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor

from sb3_extra.data.observations import Observations
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.networks.extractors import AnyKeyExtractor, is_module_name
from sb3_extra.networks.normalizer import match_loaded_state
from sb3_extra.networks.tensors import copy_without_graph

State = tuple[np.ndarray, ...] | None


class ExtraPolicy(BasePolicy):
    """The base of all our policies. It honours a space's ``start``, and loads weights with their statistics."""

    def predict(
        self,
        observation: Observations,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, State]:
        adapter = SpaceAdapter(self.observation_space, self.action_space)
        actions, state = super().predict(adapter.observations(observation), state, episode_start, deterministic)
        return adapter.offset(actions), state

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        space = self.observation_space
        is_combined = self.features_extractor_class is CombinedExtractor and isinstance(space, spaces.Dict)
        if is_combined and not all(map(is_module_name, space.spaces)):  # type: ignore[attr-defined]
            return AnyKeyExtractor(space, **self.features_extractor_kwargs)  # type: ignore[arg-type]
        return super().make_features_extractor()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        match_loaded_state(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ExtraPolicy":
        return copy_without_graph(self, self, memo)


class MlpPolicy(ExtraPolicy, ActorCriticPolicy):
    """SB3's ``ActorCriticPolicy``."""

    def _get_constructor_parameters(self) -> dict[str, Any]:
        # SB3 leaves this one out, and so loads two extractors' weights into one.
        return {**super()._get_constructor_parameters(), "share_features_extractor": self.share_features_extractor}


class CnnPolicy(MlpPolicy, ActorCriticCnnPolicy):
    """SB3's ``ActorCriticCnnPolicy``."""


class MultiInputPolicy(MlpPolicy, MultiInputActorCriticPolicy):
    """SB3's ``MultiInputActorCriticPolicy``."""


class MlpLstmPolicy(MlpPolicy, ppo_recurrent.MlpLstmPolicy):  # type: ignore[misc]
    """sb3-contrib's ``RecurrentActorCriticPolicy``."""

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
