"""SB3's and sb3-contrib's policies, made to honour a space's ``start`` and to survive ``policy.save``."""

from typing import Any

import numpy as np
from sb3_contrib import ppo_recurrent
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_extra.data.observations import Observations
from sb3_extra.data.spaces import SpaceAdapter

State = tuple[np.ndarray, ...] | None


class OffsetPolicy(BasePolicy):
    """Makes ``predict`` take and give values counted from the ``start`` of their spaces."""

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


# ``policy.save`` pickles nothing that names these classes, and models save the alias, so they are free to move.
class MlpPolicy(OffsetPolicy, ActorCriticPolicy):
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
