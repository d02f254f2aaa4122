"""The names of ``stable_baselines3.ppo``, for scripts that import them from there."""

from stable_baselines3.ppo import CnnPolicy, MlpPolicy, MultiInputPolicy

from sb3_extra.ppo_penalty import PPO

__all__ = ["PPO", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
