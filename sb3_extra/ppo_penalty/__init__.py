"""PPO with a KL penalty."""

from sb3_extra.common.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_extra.ppo_penalty._algorithm import PPOPenalty

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy", "PPOPenalty"]
