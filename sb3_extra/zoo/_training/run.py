"""A run's folder while it trains: its records, its lock and its checkpoints."""

import argparse
import inspect
import shlex
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_sb3 import EnvironmentName
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.requested import budget_of
from sb3_extra.zoo._credentials import words_without_credentials
from sb3_extra.zoo._errors import NO_ROOM, UsageError, warn
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._logs.checkpoints import Checkpoint
from sb3_extra.zoo._logs.folders import claim, locked, write_bytes, write_record
from sb3_extra.zoo._rl_zoo import ALGOS
from sb3_extra.zoo._training.history import CpuClock, monitor_sizes, wall_seconds
from sb3_extra.zoo._training.stopping import StopRequest


@dataclass
class Settings:
    """
    What a run trains with.

    :param values: What ``config.yml`` is to say.
    :param entry: Where the values came from, for messages.
    :param statistics: The ``VecNormalize`` file of the model that training goes on from.
    """

    values: dict[str, Any]
    entry: Entry
    statistics: Path | None = None


@dataclass
class Run:
    """
    The state of a run in this process.

    :param start: The checkpoint that ``resume`` goes on from. None for a run that starts at timestep 0.
    :param best_score: The score of the best model that an earlier process has saved.
    :param held: The folder's lock.
    :param made: The folders to remove if the run cannot begin.
    :param keeps_folder: Whether ``folder`` is then only emptied. A study has claimed it, and frees its number itself.
    """

    flags: argparse.Namespace
    settings: Settings
    folder: Path
    is_resumed: bool = False
    start: Checkpoint | None = None
    best_score: float | None = None
    held: ExitStack = field(default_factory=ExitStack)
    made: list[Path] = field(default_factory=list)
    keeps_folder: bool = False
    callbacks: list[BaseCallback] = field(default_factory=list)
    stop: StopRequest = field(default_factory=StopRequest)
    clock: CpuClock = field(default_factory=CpuClock)
    is_stopped: bool = False

    @classmethod
    def create(
        cls, flags: argparse.Namespace, settings: Settings, command: list[str], folder: Path | None = None
    ) -> "Run":
        """Claim the next folder, unless one is given, and write the records that ``resume`` needs."""
        is_given = folder is not None
        with _write_errors_named(Path(flags.log_folder)):
            folder = folder or claim(Path(flags.log_folder, flags.algo), EnvironmentName(flags.env))
            if flags.uuid:
                folder = folder.rename(f"{folder}_{uuid.uuid4()}")
        run = cls(flags, settings, folder, made=[folder], keeps_folder=is_given)
        with run.starting():
            run.subfolder.mkdir(parents=True, exist_ok=True)
            run.held.enter_context(locked(run.subfolder, f"{folder} is in use: its run is still training"))
            if (parent := run.tensorboard_parent) is not None:
                run.made.append(claim(parent, getattr(flags, "tensorboard_label", None) or _log_name(flags.algo)))
                flags.tensorboard_name = run.made[-1].name
            line = shlex.join(words_without_credentials(command))
            write_bytes(run.subfolder / "command.txt", line.encode(errors="backslashreplace"))
            run.write_records()
        return run

    @property
    def subfolder(self) -> Path:
        return self.folder / EnvironmentName(self.flags.env)

    @property
    def final_name(self) -> str:
        return f"{self.subfolder.name}.zip"

    @property
    def tensorboard_parent(self) -> Path | None:
        return Path(self.flags.tensorboard_log, self.subfolder.name) if self.flags.tensorboard_log else None

    @property
    def n_envs(self) -> int:
        return int(self.settings.values.get("n_envs", 1))

    @property
    def budget(self) -> int:
        return budget_of(self.flags, self.settings.values)

    @property
    def first_timestep(self) -> int:
        return 0 if self.start is None else self.start.timesteps

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Leave nothing of a new run behind if the block fails."""
        try:
            with _write_errors_named(self.folder):
                yield
        except BaseException:
            self.held.close()
            for folder in self.made:
                if folder == self.folder and self.keeps_folder:
                    _empty(folder)
                else:
                    shutil.rmtree(folder, ignore_errors=True)
            raise

    def write_records(self) -> None:
        write_record(self.subfolder / "args.yml", vars(self.flags))
        write_record(self.subfolder / "config.yml", self.settings.values)

    def save(self, model: Any, name: str, *, with_buffer: bool = False, **facts: Any) -> None:
        """
        Save a checkpoint. The buffer comes last, so that a full disk costs only that.

        :param facts: ``score`` for the best model, and ``finished`` for the last one of this process.
        """
        path, start = self.folder / name, self.start or Checkpoint(0)
        checkpoint = Checkpoint(
            int(model.num_timesteps),
            checkpoints.digest(model.get_vec_normalize_env()),
            monitor_sizes(self.folder),
            start.wall_seconds + wall_seconds(),
            start.cpu_seconds + self.clock.seconds(),
            **facts,
        )
        try:
            checkpoints.save_model(model, checkpoint, path, self.subfolder)
        except OSError as error:
            raise UsageError(f"could not save {path}: {error.strerror or error}") from error
        if with_buffer and hasattr(model, "save_replay_buffer"):
            try:
                checkpoints.save_buffer(model, checkpoint, self.folder)
            except OSError as error:
                message = f"{path} is saved, but its replay buffer is not: {error.strerror or error}"
                if "finished" in facts:
                    raise UsageError(message) from error
                warn(message)

    def save_if_sound(self, model: BaseAlgorithm, name: str, **options: Any) -> bool:
        """Save a checkpoint, unless ``resume`` could only fail from it. Return whether it is saved."""
        if not all(np.isfinite(each).all() for each in checkpoints.learned_numbers(model)):
            warn(f"{name} is not saved: the weights or statistics are not finite")
            return False
        self.save(model, name, **options)
        return True


def _empty(folder: Path) -> None:
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


@contextmanager
def _write_errors_named(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise UsageError(f"could not start a run in {folder}: {error.strerror}") from error


def _log_name(algo: str) -> str:
    """Return the name that an algorithm gives its TensorBoard runs."""
    algorithm = ALGOS[algo]
    parameter = inspect.signature(algorithm.learn).parameters.get("tb_log_name")
    name = parameter and parameter.default
    return name if isinstance(name, str) else getattr(algorithm, "algorithm_name", algorithm.__name__)
