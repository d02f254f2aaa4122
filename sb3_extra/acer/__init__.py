"""Actor-critic with experience replay."""

from sb3_extra.acer._algorithm import ACER
from sb3_extra.acer._policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["ACER", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
