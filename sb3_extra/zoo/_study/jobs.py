"""One run of a study: what identifies it, where its folder is, and what it scored."""

import argparse
import hashlib
import inspect
import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from huggingface_sb3 import EnvironmentName

from sb3_extra.zoo._commands.scripts import train_parser
from sb3_extra.zoo._config.batched import register_pool_task
from sb3_extra.zoo._config.lookup import find_entry
from sb3_extra.zoo._errors import UsageError, suggestion
from sb3_extra.zoo._logs.checkpoints import read_moment
from sb3_extra.zoo._logs.folders import numbered, read_record

SCORE_FILE = "score.json"
# With the config's entry, the flags that decide what a run learns and scores.
_DECISIVE = ["algo", "env", "seed", "n_timesteps", "hyperparams", "env_kwargs", "eval_env_kwargs"]
_DECISIVE += ["trained_agent", "study_name", "trial_id"]


class Result(NamedTuple):
    """
    A finished run.

    :param returns: Those of the final model's fresh episodes.
    :param curve: Pairs of a timestep and the mean return of the training episodes before it.
    """

    folder: Path
    timesteps: int
    wall_seconds: float
    cpu_seconds: float
    returns: list[float]
    curve: list[list[float]]

    @property
    def score(self) -> float:
        return sum(self.returns) / len(self.returns)


@dataclass(frozen=True)
class Job:
    """
    :param study: The log folder, laid out as Zoo's is.
    :param flags: More flags for ``train``.
    :param n_episodes: How many episodes make the score.
    """

    algo: str
    env: str
    seed: int
    study: Path
    flags: tuple[str, ...] = ()
    n_episodes: int = 50

    def __str__(self) -> str:
        return f"{self.algo} {self.env} seed {self.seed}"

    @property
    def log(self) -> Path:
        """The file with all that the run has printed."""
        return self.study / "output" / f"{self.algo}_{EnvironmentName(self.env)}_seed{self.seed}.txt"

    def command(self) -> list[str]:
        chosen = {"algo": self.algo, "env": self.env, "seed": self.seed, "log-folder": self.study, "num-threads": 1}
        return ["sb3-extra", "train", *(f"--{name}={value}" for name, value in chosen.items()), *self.flags]

    def arguments(self) -> argparse.Namespace:
        with patch.object(sys, "argv", self.command()[1:]):
            return train_parser().parse_args()

    def key(self) -> str:
        """Return a digest of all that makes this run what it is. A run with other settings is never taken for it."""
        register_pool_task(self.env)
        if self.env not in gym.registry:
            raise UsageError(f"{self.env} not found in Gymnasium's registry{suggestion(self.env, gym.registry)}")
        flags = vars(self.arguments())
        entry = find_entry(self.algo, self.env, flags["conf_file"])
        return hashlib.sha256(_spelt([entry.values, *(flags[name] for name in _DECISIVE)]).encode()).hexdigest()[:16]

    def folder(self, key: str) -> Path | None:
        """Return the folder of the run, if it has begun."""
        name = EnvironmentName(self.env)
        for run in numbered(self.study / self.algo, name).values():
            with suppress(OSError, ValueError):
                flags = read_record(run / name / "args.yml")
                if flags.get("study_key") == key and (run / name / "config.yml").exists():
                    return run
        return None

    def result(self, folder: Path | None) -> Result | None:
        """Return the run's result, if its final model is the one that was scored, on as many episodes."""
        if folder is not None:
            with suppress(OSError, ValueError, KeyError):
                scored = json.loads((folder / SCORE_FILE).read_bytes())
                end = read_moment(folder / f"{EnvironmentName(self.env)}.zip")
                if scored["model"] == [end.timesteps, end.wall_seconds] and len(scored["returns"]) == self.n_episodes:
                    times = end.wall_seconds, end.cpu_seconds
                    return Result(folder, end.timesteps, *times, scored["returns"], scored["curve"])
        return None


def _spelt(value: Any, within: tuple[int, ...] = ()) -> str:
    """
    Describe a setting in full, and in the same words in every process. The ``repr`` of a function does neither.

    :param within: The ids of the values that hold this one, which may refer back to them.
    """
    if id(value) in within:
        return "..."
    spelt = partial(_spelt, within=(*within, id(value)))
    if isinstance(value, dict):
        return repr(sorted((str(key), spelt(item)) for key, item in value.items()))
    if isinstance(value, list | tuple):
        return repr([spelt(item) for item in value])
    if isinstance(value, set | frozenset):
        return repr(sorted(map(spelt, value)))
    if isinstance(value, np.ndarray):
        return spelt(value.tolist())
    if isinstance(value, partial):
        return spelt([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return spelt([value.__code__, value.__defaults__, value.__kwdefaults__, captured, _globals_used(value)])
    if inspect.iscode(value):
        return spelt([value.co_code, value.co_names, value.co_consts])
    if type(value).__repr__ is object.__repr__:
        return spelt([type(value), getattr(value, "__dict__", None)])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _globals_used(function: FunctionType) -> list[Any]:
    """Return the data, and the functions of its own module, that a function names."""
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    return [
        each
        for each in named
        if isinstance(each, int | float | str | list | tuple | dict | np.ndarray)
        or (inspect.isfunction(each) and each.__globals__ is function.__globals__)
    ]
