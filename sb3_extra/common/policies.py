"""SB3's actor-critic policies, made to honour a space's ``start`` and to survive ``policy.save``."""

from typing import Any

import numpy as np
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)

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


POLICY_ALIASES: dict[str, type[BasePolicy]] = {
    "MlpPolicy": MlpPolicy,
    "CnnPolicy": CnnPolicy,
    "MultiInputPolicy": MultiInputPolicy,
}
