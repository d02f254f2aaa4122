"""A run's monitor files, TensorBoard log and clocks, which go on from a checkpoint as if nothing had followed it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, configure
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from sb3_extra.vec_env import BatchedVecEnv

_LOOK_SECONDS = 5.0


def monitor_sizes(run: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in run.glob(f"*.{Monitor.EXT}")}


def rewind_monitors(run: Path, n_envs: int, sizes: dict[str, int], extra_keys: tuple[str, ...]) -> float:
    """Cut the monitor files to ``sizes``, or to whole lines, ready for more. Return the last episode's time."""
    last_time = 0.0
    for path in (run / f"{index}.{Monitor.EXT}" for index in range(n_envs)):
        content = path.read_bytes()[: sizes.get(path.name)] if path.exists() else b""
        lines = content.split(b"\n")[:-1]
        if len(lines) < 2:
            ResultsWriter(str(path), {"t_start": time.time()}, extra_keys).close()
            continue
        os.truncate(path, content.rindex(b"\n") + 1)
        with suppress(ValueError, IndexError):  # There may be only the header.
            last_time = max(last_time, float(lines[-1].split(b",")[2]))
    return last_time


def start_monitors_at(env: VecEnv, seconds: float) -> None:
    """Set the monitors' clocks, by which plots order the episodes of all files."""
    batched: Any = unwrap_vec_wrapper(env, BatchedVecEnv)
    if batched is not None:
        batched.t_start = time.time() - seconds
    else:
        env.env_method("set_wrapper_attr", "t_start", time.time() - seconds)


def tensorboard_logger(folder: Path, verbose: int, resumed_at: int | None) -> Logger:
    """Return the logger that SB3 would make, writing to ``folder``. TensorBoard drops what followed ``resumed_at``."""
    logger = configure(str(folder), ["stdout", "tensorboard"] if verbose >= 1 else ["tensorboard"])
    if resumed_at is not None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # SB3 has checked that it is installed.

        board: Any = logger.output_formats[-1]
        for _ in range(2):  # TensorBoard's server takes a run's first mark for its start, and drops nothing.
            board.writer.file_writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), resumed_at + 1)
    return logger


def wall_seconds() -> float:
    """Return the age of this process."""
    return time.time() - psutil.Process().create_time()


class CpuClock(BaseCallback):
    """
    The CPU time of this process and of its workers, living or ended.

    Windows does not say what ended children have used. So, as a callback, this notes their times while they live.
    """

    def __init__(self) -> None:
        super().__init__()
        self._living: dict[psutil.Process, float] = {}
        self._ended = 0.0
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def seconds(self) -> float:
        self._look()
        own = os.times()
        ended = max(self._ended, own.children_user + own.children_system)
        return own.user + own.system + sum(self._living.values()) + ended

    def _look(self) -> None:
        living = {}
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                times = child.cpu_times()
                living[child] = times.user + times.system
        self._ended += sum(seconds for child, seconds in self._living.items() if child not in living)
        self._living, self._next_look = living, time.monotonic() + _LOOK_SECONDS

    def _on_step(self) -> bool:
        if time.monotonic() >= self._next_look:
            self._look()
        return True

    def _on_training_end(self) -> None:
        self._look()
