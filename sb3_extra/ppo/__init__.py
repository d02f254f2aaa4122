"""PPO, under the names that ``stable_baselines3.ppo`` has."""

from stable_baselines3.ppo import CnnPolicy, MlpPolicy, MultiInputPolicy

from sb3_extra.ppo._algorithm import PPO

__all__ = ["PPO", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
