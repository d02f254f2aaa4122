"""The ``resume`` command."""

import argparse
from itertools import islice
from pathlib import Path
from typing import Any

from rl_zoo3.utils import ALGOS

from sb3_extra.saving import migrations
from sb3_extra.zoo._commands.scripts import train_parser, train_with
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._flags import import_packages
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._logs.folders import locked, read_record, subfolder_of
from sb3_extra.zoo._training.run import Resumption


def resume() -> None:
    parser = argparse.ArgumentParser(
        description="Take a stopped run from its newest whole checkpoint to its own budget, with its own flags."
    )
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER", help="such as logs/acer/CartPole-v1_1")
    resume_run(parser.parse_args().folder)


def resume_run(folder: Path) -> None:
    subfolder = subfolder_of(folder)
    if subfolder is None or not (subfolder / "args.yml").is_file():
        raise UsageError(f"{folder} holds no run; give the folder of one, such as logs/acer/CartPole-v1_1")
    flags = read_record(subfolder / "args.yml")
    import_packages(flags.get("gym_packages", []))
    if flags.get("algo") not in ALGOS:
        raise UsageError(f"{folder} was trained with {flags.get('algo')!r}, a name that is not registered here")
    settings = read_record(subfolder / "config.yml")
    with locked(subfolder):
        checkpoints.clear_up(subfolder)
        final = folder / f"{subfolder.name}.zip"
        models = _newest_models(final, bool(settings.get("normalize")))
        if final in models and _is_finished(models[final], flags, settings):
            print(f"{folder} is finished, at timestep {models[final].timesteps}: there is nothing to resume")
            return
        model, best = _starting_point(models), models.get(folder / checkpoints.BEST_MODEL)
        if model is None and any(folder.glob("*.zip")):
            raise UsageError(f"{folder} has no whole checkpoint; to train from the start, move its .zip files away")
        if model is None:
            print(f"{folder} has no checkpoint: training from the start")
        else:
            print(f"Resuming at timestep {models[model].timesteps}")
            flags["trained_agent"] = str(model)
        resumption = Resumption(folder, settings, models[model] if model else None, best.score if best else None)
        defaults = vars(train_parser().parse_args([]))
        train_with(argparse.Namespace(**{**defaults, **flags, "_resumption": resumption}))


def _newest_models(final: Path, normalized: bool) -> dict[Path, checkpoints.Moment]:
    """Return the whole ones of the final and the best model and the last two checkpoints, the newest first."""
    periodic = reversed(checkpoints.periodic_models(final.parent).values())
    whole = (path for path in periodic if checkpoints.is_whole(path, normalized))
    others = (final, final.with_name(checkpoints.BEST_MODEL))
    paths = [path for path in others if path.exists() and checkpoints.is_whole(path, normalized)]
    moments = {path: checkpoints.read_moment(path) for path in [*paths, *islice(whole, 2)]}
    return dict(sorted(moments.items(), key=lambda item: -item[1].timesteps))


def _is_finished(moment: checkpoints.Moment, flags: dict[str, Any], settings: dict[str, Any]) -> bool:
    if moment.is_recorded:
        return moment.finished
    return migrations.unrecorded_run_is_finished(moment.timesteps, flags, settings)


def _starting_point(models: dict[Path, checkpoints.Moment]) -> Path | None:
    """
    Return the newest model, or the one before it if the run was killed before it had replaced that one's buffer.

    An older buffer is one that a full disk has kept from being replaced, and not worth the training since.
    """
    with_buffers = [path for path in models if path.name != checkpoints.BEST_MODEL][:2]
    return next((path for path in with_buffers if checkpoints.has_buffer(path)), next(iter(models), None))
