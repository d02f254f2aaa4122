"""Take a stopped run from its newest whole checkpoint to its own budget."""

from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from sb3_extra.saving import migrations
from sb3_extra.zoo._config.file import Entry
from sb3_extra.zoo._config.flags import completed_flags
from sb3_extra.zoo._config.names import import_packages
from sb3_extra.zoo._config.requested import recorded_settings, require_credentials, settings_of
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._logs.checkpoints import Checkpoint
from sb3_extra.zoo._logs.folders import locked, read_record, subfolder_of
from sb3_extra.zoo._rl_zoo import ALGOS
from sb3_extra.zoo._training.normalization import keep_normalization
from sb3_extra.zoo._training.run import Run, Settings
from sb3_extra.zoo._training.tracking import start_tracking
from sb3_extra.zoo._training.train import finish, learn, prepare_process, set_up


def resume_run(
    folder: Path,
    env_kwargs: dict[str, Any] | None = None,
    eval_env_kwargs: dict[str, Any] | None = None,
    wait_seconds: float = 0.0,
) -> None:
    """
    Finish a run with its own flags and settings.

    :param env_kwargs: Arguments of the env that are given again, because they hold a credential.
    :param eval_env_kwargs: The same for the env of the evaluations.
    :param wait_seconds: How long to wait for another process to let go of the run.
    """
    subfolder = subfolder_of(folder)
    if subfolder is None or not (subfolder / "args.yml").is_file():
        raise UsageError(f"{folder} holds no run; give the folder of one, such as logs/acer/CartPole-v1_1")
    with ExitStack() as held:
        held.enter_context(locked(subfolder, f"{folder} is in use: its run is still training", wait_seconds))
        if (run := _reopened(subfolder, env_kwargs or {}, eval_env_kwargs or {})) is None:
            return
        run.held = held
        model = set_up(run)
        learn(run, model)
        finish(run, model)


def _reopened(subfolder: Path, env_kwargs: dict[str, Any], eval_env_kwargs: dict[str, Any]) -> Run | None:
    """Return the run as it was at the checkpoint to go on from, or None if it is finished."""
    folder, flags = subfolder.parent, completed_flags(read_record(subfolder / "args.yml"))
    import_packages(flags.gym_packages)
    if flags.algo not in ALGOS:
        raise UsageError(f"{folder} was trained with {flags.algo!r}, a name that is not registered here")
    record = read_record(subfolder / "config.yml")
    checkpoints.clear_up(subfolder)
    final = folder / f"{subfolder.name}.zip"
    models = _newest_models(final, bool(record.get("normalize")))
    if final in models and _is_finished(models[final], vars(flags), record):
        print(f"{folder} is finished, at timestep {models[final].timesteps}: there is nothing to resume")
        return None
    model, best = _starting_point(models), models.get(folder / checkpoints.BEST_MODEL)
    if model is None and any(folder.glob("*.zip")):
        raise UsageError(f"{folder} has no whole checkpoint; to train from the start, move its .zip files away")
    if model is None:
        print(f"{folder} has no checkpoint: training from the start")
    else:
        print(f"Resuming at timestep {models[model].timesteps}")
        flags.trained_agent = str(model)

    prepare_process(flags)
    if flags.eval_env_kwargs:
        flags.eval_env_kwargs = {**flags.eval_env_kwargs, **eval_env_kwargs}
    entry = Entry(f"the config.yml of {folder}", recorded_settings(flags, record, env_kwargs), {})
    settings = Settings(settings_of(entry, flags.algo), entry)
    require_credentials(settings.values, flags.eval_env_kwargs)
    if flags.trained_agent:
        settings.statistics = keep_normalization(Path(flags.trained_agent), subfolder.name, settings.values)
    start_tracking(flags, settings.values)
    start, best_score = models[model] if model else None, best.score if best else None
    return Run(flags, settings, folder, is_resumed=True, start=start, best_score=best_score)


def _newest_models(final: Path, normalized: bool) -> dict[Path, Checkpoint]:
    """Return the whole ones of the final, rolling and best model and the last two periodic ones, the newest first."""
    periodic = reversed(checkpoints.periodic_models(final.parent).values())
    whole = (path for path in periodic if checkpoints.is_whole(path, normalized))
    others = (final, final.with_name(checkpoints.ROLLING_MODEL), final.with_name(checkpoints.BEST_MODEL))
    paths = [path for path in others if path.exists() and checkpoints.is_whole(path, normalized)]
    models = {path: checkpoints.read_checkpoint(path) for path in [*paths, *islice(whole, 2)]}
    return dict(sorted(models.items(), key=lambda item: -item[1].timesteps))


def _is_finished(checkpoint: Checkpoint, flags: dict[str, Any], settings: dict[str, Any]) -> bool:
    if checkpoint.is_recorded:
        return checkpoint.finished
    return migrations.unrecorded_run_is_finished(checkpoint.timesteps, flags, settings)


def _starting_point(models: dict[Path, Checkpoint]) -> Path | None:
    """
    Return the newest model, or the one before it if only that one has its replay buffer.

    An older buffer is one that a full disk has kept from being replaced, and not worth the training since.
    """
    with_buffers = [path for path in models if path.name != checkpoints.BEST_MODEL]
    recent = sorted({models[path].timesteps for path in with_buffers})[-2:]
    candidates = (path for path in with_buffers if models[path].timesteps in recent)
    return next((path for path in candidates if checkpoints.has_buffer(path)), next(iter(models), None))
