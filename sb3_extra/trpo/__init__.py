"""The natural-gradient methods."""

from sb3_extra.common.policies import (
    CnnLstmPolicy,
    CnnPolicy,
    MlpLstmPolicy,
    MlpPolicy,
    MultiInputLstmPolicy,
    MultiInputPolicy,
)
from sb3_extra.trpo._acktr import ACKTR
from sb3_extra.trpo._npg import NPG
from sb3_extra.trpo._trpo import TRPO
from sb3_extra.trpo._vine import VineTRPO

__all__ = [
    "ACKTR",
    "NPG",
    "TRPO",
    "CnnLstmPolicy",
    "CnnPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "MultiInputLstmPolicy",
    "MultiInputPolicy",
    "VineTRPO",
]
