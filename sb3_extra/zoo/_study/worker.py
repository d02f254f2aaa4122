"""The process of one run: it trains or resumes the run that is ordered on its input, and scores it."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import psutil
import torch as th
from gymnasium.envs.registration import EnvSpec

from sb3_extra.saving.migrations import STUDY_VERSION
from sb3_extra.vec_env._lifetime import kill_descendants
from sb3_extra.zoo._config.names import import_packages
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import refusals_as_messages
from sb3_extra.zoo._logs.folders import subfolder_of
from sb3_extra.zoo._registration import add_algorithms, add_subclass
from sb3_extra.zoo._study.data_files import DataFiles
from sb3_extra.zoo._study.identity import env_texts
from sb3_extra.zoo._study.runs import RunSpec
from sb3_extra.zoo._study.scoring import score
from sb3_extra.zoo._training.resume import resume_run
from sb3_extra.zoo._training.stopping import signal_main_thread
from sb3_extra.zoo._training.train import train

#: How long a run has to save itself, once it is told to stop.
SAVE_SECONDS = 120.0
_POLL_SECONDS = 0.25


class Order(NamedTuple):
    """
    :param folder: The run's folder, which is empty if the run has not begun.
    :param env_spec: The env's registration, which a script may have made.
    :param algorithms: The user's subclass, if the run is of one.
    """

    spec: RunSpec
    key: str
    folder: Path
    env_spec: EnvSpec | None
    algorithms: dict[str, type]


def carry_out(order: Order, data: DataFiles) -> None:
    spec, flags = order.spec, order.spec.train_flags()
    add_algorithms()
    for name, algorithm in order.algorithms.items():
        add_subclass(name, algorithm)
    import_packages(flags.gym_packages)
    if order.env_spec is not None:
        gym.registry.setdefault(order.env_spec.id, order.env_spec)
    for text in env_texts(flags):
        data.add(text)
    if subfolder_of(order.folder) is None:
        flags.study_key, flags.study_version, flags.stochastic = order.key, STUDY_VERSION, spec.stochastic
        flags.tensorboard_label = f"{spec.name}_seed{spec.seed}"
        train(flags, ["sb3-extra", "train", *spec.words()], order.folder)
    else:  # The process of a command that was killed may still be saving it.
        resume_run(order.folder, flags.env_kwargs, flags.eval_env_kwargs, wait_seconds=SAVE_SECONDS)
    th.set_num_threads(max(flags.num_threads, 1))
    score(spec, order.folder)


def serve(order: Order) -> None:
    """Carry out the order, and record the data files that this process reads for it."""
    data = DataFiles(order.folder, order.spec.study)
    data.watch()
    try:
        carry_out(order, data)
    finally:
        data.save()


def _stop_when_asked(parent_pid: int, stop_file: Path) -> None:
    """A file asks, because Windows has no signal that lets a process save, and no signal reaches another machine."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE and not stop_file.exists():
            time.sleep(_POLL_SECONDS)
    signal_main_thread(signal.SIGTERM)
    time.sleep(SAVE_SECONDS)
    kill_descendants(os.getpid())
    os._exit(1)


def main(parent_pid: str, stop_file: str) -> None:
    threading.Thread(target=_stop_when_asked, args=(int(parent_pid), Path(stop_file)), daemon=True).start()
    try:
        with refusals_as_messages():
            serve(pickle.load(sys.stdin.buffer))
    except Exception:  # The traceback goes into a file of the study, and may quote the env's arguments.
        sys.exit(without_credentials(traceback.format_exc().rstrip()))
