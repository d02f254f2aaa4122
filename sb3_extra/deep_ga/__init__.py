"""A genetic algorithm for deep networks, with novelty search."""

from sb3_extra.deep_ga._algorithm import DeepGA
from sb3_extra.deep_ga._policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["CnnPolicy", "DeepGA", "MlpPolicy", "MultiInputPolicy"]
