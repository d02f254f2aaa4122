"""PPO with a KL penalty, and the clipped PPO that shares its loop."""

from sb3_extra.common.policies import (
    CnnLstmPolicy,
    CnnPolicy,
    MlpLstmPolicy,
    MlpPolicy,
    MultiInputLstmPolicy,
    MultiInputPolicy,
)
from sb3_extra.ppo_penalty._algorithm import PPOPenalty
from sb3_extra.ppo_penalty._clip import PPO

__all__ = [
    "PPO",
    "CnnLstmPolicy",
    "CnnPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "MultiInputLstmPolicy",
    "MultiInputPolicy",
    "PPOPenalty",
]
