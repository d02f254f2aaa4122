"""PPO with a KL penalty."""

from sb3_extra.common.policies import (
    CnnLstmPolicy,
    CnnPolicy,
    MlpLstmPolicy,
    MlpPolicy,
    MultiInputLstmPolicy,
    MultiInputPolicy,
)
from sb3_extra.ppo import PPO
from sb3_extra.ppo_penalty._algorithm import PPOPenalty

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
