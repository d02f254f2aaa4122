"""The ``record_video`` and ``record_training`` commands."""

import argparse
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_sb3 import EnvironmentName, ModelName
from stable_baselines3.common.vec_env import VecVideoRecorder

from sb3_extra.zoo._commands.enjoy import add_playing_flags, prepare_playing
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs import checkpoints
from sb3_extra.zoo._playing.episodes import play_steps
from sb3_extra.zoo._playing.saved import SavedModel, add_model_flags, add_run_flags, find_model, find_run

_GIF_FRAMES_PER_SECOND = 10


def record_video(words: list[str]) -> None:
    parser = _parser("record_video", "Record a video of an agent.")
    add_model_flags(parser)
    args = parser.parse_args(words)
    saved = find_model(args)
    print(f"Saved {record(saved, args, args.output_folder or saved.path.parent / 'videos')}")


def record_training(words: list[str]) -> None:
    parser = _parser("record_training", "Record each model of a run, and join the videos.")
    add_run_flags(parser)
    parser.add_argument("-g", "--gif", action="store_true", help="also write a GIF")
    args = parser.parse_args(words)
    run = find_run(args, "*.zip")
    others = (checkpoints.ROLLING_MODEL, f"{EnvironmentName(args.env)}.zip", checkpoints.BEST_MODEL)
    models = [*checkpoints.periodic_models(run).values(), *(run / name for name in others if (run / name).is_file())]
    if not models:
        raise UsageError(f"{run} has no model")
    folder = args.output_folder or run / "videos"
    videos = {record(SavedModel.at(path, args.algo, args.env), args, folder): _label(path) for path in models}
    for path in [*videos, *_joined(videos, folder, args.gif)]:
        print(f"Saved {path}")


def _parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"sb3-extra {name}", description=description)
    add_playing_flags(parser)
    parser.add_argument("-o", "--output-folder", type=Path, help="default: videos, in the run's folder")
    return parser


def record(saved: SavedModel, args: argparse.Namespace, folder: Path) -> Path:
    """Record a model as the flags of ``add_playing_flags`` say, and return the video's path."""
    deterministic, recipe = prepare_playing(args), saved.recipe(args.env_kwargs).rendering("rgb_array")
    prefix = f"{_label(saved.path).replace(' ', '-')}-{ModelName(args.algo, EnvironmentName(args.env))}"
    env = recipe.make(args.n_envs, args.seed)
    with closing(VecVideoRecorder(env, str(folder), lambda step: step == 0, args.n_timesteps, prefix)) as recorder:
        play_steps(saved.load(env, args.device, seed=args.seed), recorder, args.n_timesteps, deterministic)
    return folder / recorder.video_name


def _label(model: Path) -> str:
    if model.name == checkpoints.BEST_MODEL:
        return "best model"
    if model.name == checkpoints.ROLLING_MODEL or model.name.startswith("rl_model_"):
        return f"checkpoint {checkpoints.read_checkpoint(model).timesteps}"
    return "final model"


def _joined(captions: dict[Path, str], folder: Path, with_gif: bool) -> list[Path]:
    from moviepy import VideoFileClip, concatenate_videoclips

    video, gif = folder / "training.mp4", folder / "training.gif"
    with ExitStack() as files:
        clips = [
            files.enter_context(VideoFileClip(str(path))).image_transform(partial(_captioned, caption))
            for path, caption in captions.items()
        ]
        whole = concatenate_videoclips(clips)
        whole.write_videofile(str(video), logger=None)
        if with_gif:
            whole.write_gif(str(gif), fps=_GIF_FRAMES_PER_SECOND, logger=None)
    return [video, gif] if with_gif else [video]


def _captioned(caption: str, frame: np.ndarray) -> np.ndarray:
    from PIL import Image, ImageDraw  # Comes with MoviePy.

    picture = Image.fromarray(frame)
    style = {"font_size": 24, "fill": "white", "stroke_fill": "black", "stroke_width": 2, "anchor": "ma"}
    ImageDraw.Draw(picture).text((picture.width / 2, 12), caption, **style)  # type: ignore[arg-type]
    return np.asarray(picture)
