"""A genetic algorithm for deep networks, with novelty search."""

from sb3_extra.deep_ga._algorithm import DeepGA
from sb3_extra.deep_ga._policies import (
    CnnLstmPolicy,
    CnnPolicy,
    MlpLstmPolicy,
    MlpPolicy,
    MultiInputLstmPolicy,
    MultiInputPolicy,
)

__all__ = [
    "CnnLstmPolicy",
    "CnnPolicy",
    "DeepGA",
    "MlpLstmPolicy",
    "MlpPolicy",
    "MultiInputLstmPolicy",
    "MultiInputPolicy",
]
