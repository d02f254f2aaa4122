"""Everything that :func:`sb3_extra.zoo.register` changes in RL Zoo."""

from contextlib import suppress
from functools import cache
from importlib import import_module

import rl_zoo3.train
from rl_zoo3.utils import ALGOS

import sb3_extra
from sb3_extra.zoo._catalog import CLASS_NAMES
from sb3_extra.zoo._manager import ExtraManager


@cache
def install() -> None:
    with suppress(ImportError):
        import_module("sb3_extra.envs")
    for name, class_name in CLASS_NAMES.items():
        with suppress(ImportError, AttributeError):
            ALGOS[name] = getattr(sb3_extra, class_name)
    rl_zoo3.train.ExperimentManager = ExtraManager  # type: ignore[misc]
