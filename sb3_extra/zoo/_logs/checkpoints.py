"""
A checkpoint is a saved model, perhaps with a replay buffer and with Zoo's file of ``VecNormalize`` statistics.

Those are three files, where Zoo has them, so no rename can replace them together. Instead the model's zip has one more
member, ``moment.json``, with the digest of its statistics, and the buffer ends with the checkpoint's name. A file of
another checkpoint is then never taken for the model's own. New statistics wait as ``NAME.new.pkl`` until their model is
in place.
"""

import hashlib
import io
import json
import os
import pickle
import re
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.networks.normalizer import normalizer_of
from sb3_extra.networks.tensors import to_numpy
from sb3_extra.saving import migrations
from sb3_extra.saving.files import damage_named, safe_writer, whole_archive
from sb3_extra.zoo._errors import UsageError, warn
from sb3_extra.zoo._logs.folders import subfolder_of, write_bytes

BEST_MODEL = "best_model.zip"
#: The one checkpoint that a run keeps unasked until it has finished.
ROLLING_MODEL = "checkpoint.zip"
FINAL_STATISTICS = "vecnormalize.pkl"
REPLAY_BUFFER = "replay_buffer.pkl"
_MEMBER = "moment.json"
_PERIODIC = re.compile(r"rl_model_([0-9]+)_steps\.zip")
_BUFFER_MARK = b"\nsb3_extra moment "


@dataclass(frozen=True)
class Checkpoint:
    """
    The state of a run when a model was saved.

    :param statistics: The digest of the normalisation statistics, or None without normalisation.
    :param monitor_sizes: The length in bytes of each monitor file.
    :param score: For the best model, its mean return.
    :param finished: Whether training had ended by itself.
    :param is_recorded: False for a model that stock Zoo or an earlier release saved. Only its timesteps are known.
    """

    timesteps: int
    statistics: str | None = None
    monitor_sizes: dict[str, int] = field(default_factory=dict)
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    score: float | None = None
    finished: bool = False
    is_recorded: bool = True

    @property
    def name(self) -> bytes:
        return f"{self.timesteps} {self.statistics}".encode()


def read_checkpoint(model: Path) -> Checkpoint:
    """Return what a model records of its run, having checked that the file is whole."""
    with model.open("rb") as file, damage_named(model, "a saved model"), whole_archive(file) as archive:
        if _MEMBER in archive.namelist():
            return Checkpoint(**json.loads(archive.read(_MEMBER)))
        return Checkpoint(**migrations.unrecorded_checkpoint(archive))


def periodic_name(timesteps: int) -> str:
    return f"rl_model_{timesteps}_steps.zip"


def periodic_models(run: Path) -> dict[int, Path]:
    """Return what ``--save-freq`` saved, by timestep and in order."""
    return dict(
        sorted((int(match[1]), path) for path in run.glob("*.zip") if (match := _PERIODIC.fullmatch(path.name)))
    )


def running_moments(normalizer: VecNormalize | None) -> list[np.ndarray]:
    """Return all that a normaliser has learned."""
    if normalizer is None:
        return []
    observed = vars(normalizer).get("obs_rms", {})
    running = [*(observed.values() if isinstance(observed, dict) else [observed]), normalizer.ret_rms]
    return [np.asarray(value, np.float64) for each in running for value in (each.mean, each.var, each.count)]


def learned_numbers(model: BaseAlgorithm) -> list[np.ndarray]:
    """Return the policy's weights, and the statistics of its own normaliser and of the env's."""
    own = normalizer_of(model.policy)
    statistics = [] if own is None else [to_numpy(each) for each in own.buffers()]
    return [model.policy.parameters_to_vector(), *statistics, *running_moments(model.get_vec_normalize_env())]


def digest(normalizer: VecNormalize | None) -> str | None:
    """Name statistics by their numbers, so that a file may be saved again, with other switches too."""
    if normalizer is None:
        return None
    return hashlib.sha256(b"".join(each.tobytes() for each in running_moments(normalizer))).hexdigest()


def _statistics_name(model: Path) -> str:
    has_own_name = model.name in (BEST_MODEL, ROLLING_MODEL) or _PERIODIC.fullmatch(model.name)
    return f"{model.stem}.pkl" if has_own_name else FINAL_STATISTICS


def save_model(model: BaseAlgorithm, checkpoint: Checkpoint, path: Path, subfolder: Path) -> None:
    """Save a model with its statistics. Whenever that fails, ``path`` is the old model or the new, with its own."""
    content = io.BytesIO()
    model.save(content)
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr(_MEMBER, json.dumps(asdict(checkpoint)))
    statistics = subfolder / _statistics_name(path)
    waiting = statistics.with_suffix(".new.pkl")
    if (normalizer := model.get_vec_normalize_env()) is not None:
        write_bytes(waiting, pickle.dumps(normalizer))
    write_bytes(path, content.getvalue())
    if normalizer is not None:
        waiting.replace(statistics)


def find_statistics(model: Path) -> Path | None:
    """Return the file with a model's statistics, or None if it has none. Refuse a model whose own are lost."""
    checkpoint, name = read_checkpoint(model), _statistics_name(model)
    if not checkpoint.is_recorded:
        return _statistics_by_name(model)
    if checkpoint.statistics is None:
        return None
    # The subfolder is named after the env that the model was trained on, which -i may change.
    for path in sorted(model.parent.glob("*/*.pkl"), key=lambda path: not path.name.startswith(name[:-3])):
        if re.match(r"(vecnormalize|best_model|checkpoint|rl_model_\d+_steps)\.", path.name):
            with suppress(Exception):  # A damaged file is not the one.
                if digest(pickle.loads(path.read_bytes())) == checkpoint.statistics:
                    return path
    expected = (subfolder_of(model.parent) or model.parent / "ENV") / name
    cause = f"{expected} is missing, damaged or of another checkpoint"
    raise UsageError(f"{model} has no normalisation statistics: {cause}")


def _statistics_by_name(model: Path) -> Path | None:
    folders = [path.parent for path in sorted(model.parent.glob(f"*/{FINAL_STATISTICS}"))]
    folders = [subfolder] if (subfolder := subfolder_of(model.parent)) else folders
    found = migrations.unrecorded_statistics(model, folders)
    if found is not None and found.name == FINAL_STATISTICS != _statistics_name(model):
        warn(f"{model} has no statistics of its own; using {found}, which may be of another checkpoint")
    return found


def is_whole(model: Path, normalized: bool) -> bool:
    """Tell whether a model and, if the run is ``normalized``, its own statistics are there and undamaged."""
    try:
        if read_checkpoint(model).is_recorded:
            find_statistics(model)
        elif normalized and not any(model.parent.glob(f"*/{_statistics_name(model)}")):
            raise UsageError(f"{model} has no statistics of its own")
    except (ValueError, UsageError) as error:
        warn(f"{error}; passing over it")
        return False
    return True


def clear_up(subfolder: Path) -> None:
    """Finish or undo the saves that were killed in a run that nobody else is writing to."""
    run = subfolder.parent
    for waiting in subfolder.glob("*.new.pkl"):
        statistics = waiting.with_name(waiting.name.replace(".new.pkl", ".pkl"))
        model = run / f"{subfolder.name if statistics.name == FINAL_STATISTICS else statistics.stem}.zip"
        with suppress(FileNotFoundError, ValueError, UsageError):
            if find_statistics(model) == waiting:
                waiting.replace(statistics)
        waiting.unlink(missing_ok=True)
    for partial in [*run.glob(".*.partial"), *subfolder.glob(".*.partial")]:
        partial.unlink()


def remove_rolling(subfolder: Path) -> None:
    model = subfolder.parent / ROLLING_MODEL
    model.unlink(missing_ok=True)
    (subfolder / _statistics_name(model)).unlink(missing_ok=True)


def save_buffer(model: Any, checkpoint: Checkpoint, run: Path) -> None:
    """Replace the run's replay buffer: they are large, so only one is kept."""
    with safe_writer(run / REPLAY_BUFFER, "pkl") as file:
        model.save_replay_buffer(file)
        file.write(_BUFFER_MARK + checkpoint.name)  # Neither pickle nor zipfile minds what follows its data.


def has_buffer(model: Path) -> bool:
    """Tell whether the replay buffer beside a model was saved with it, as far as either says."""
    path, checkpoint = model.with_name(REPLAY_BUFFER), read_checkpoint(model)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(os.path.getsize(path) - 200, 0))
        _, mark, name = file.read().rpartition(_BUFFER_MARK)
    return name == checkpoint.name if mark else not checkpoint.is_recorded
