"""A run that is training: what it saves, and when."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._logs.checkpoints import Moment
from sb3_extra.zoo._training.history import cpu_seconds, monitor_sizes, wall_seconds
from sb3_extra.zoo._training.stopping import StopRequest


@dataclass(frozen=True)
class Resumption:
    """
    What ``resume`` tells the manager, as the flag ``_resumption``.

    :param start: The moment of the checkpoint, or None if the run has none and begins again.
    :param best_score: The score of the run's best model.
    """

    folder: Path
    settings: dict[str, Any]
    start: Moment | None
    best_score: float | None


@dataclass
class Run:
    """
    The state of a run in this process.

    :param settings: What ``config.yml`` is to say.
    :param start: Where an earlier process left the run.
    :param held: The folder's lock.
    :param made: The folders to remove if the run cannot begin.
    """

    settings: dict[str, Any]
    start: Moment
    stop: StopRequest = field(default_factory=StopRequest)
    held: ExitStack = field(default_factory=ExitStack)
    made: list[Path] = field(default_factory=list)
    is_stopped: bool = False

    def save(self, model: BaseAlgorithm, path: Path, subfolder: Path, **facts: Any) -> Moment:
        moment = Moment(
            int(model.num_timesteps),
            checkpoints.digest(model.get_vec_normalize_env()),
            monitor_sizes(path.parent),
            self.start.wall_seconds + wall_seconds(),
            self.start.cpu_seconds + cpu_seconds(),
            **facts,
        )
        try:
            checkpoints.save_model(model, moment, path, subfolder)
        except OSError as error:
            raise UsageError(f"could not save {path}: {error.strerror or error}") from error
        return moment


def is_sound(model: BaseAlgorithm) -> bool:
    """Tell whether the weights and the statistics are finite."""
    return all(np.isfinite(each).all() for each in checkpoints.learned_numbers(model))


class Every(BaseCallback):
    """Calls ``action`` with the model at every ``period``-th step."""

    def __init__(self, period: int, action: Callable[[BaseAlgorithm], None]) -> None:
        super().__init__()
        self._period, self._action = period, action

    def _on_step(self) -> bool:
        if self.n_calls % self._period == 0:
            self._action(self.model)
        return True
