"""Zoo's ``record_training`` command, and the ffmpeg that it needs."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from sb3_extra.zoo._commands.scripts import run_script, spawning_in_process
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._flags import peek
from sb3_extra.zoo._playing.player import only_runs_with_models


@contextmanager
def working_ffmpeg() -> Iterator[None]:
    """Run Zoo's ``os.system("ffmpeg ...")`` without a shell, without needing ffmpeg on PATH, and report failure."""
    stock_system = os.system

    def system(command: str) -> int:
        if not command.startswith("ffmpeg "):
            return stock_system(command)
        words = shlex.shlex(command, posix=True)
        words.whitespace_split, words.escape, words.commenters = True, "", ""
        arguments = list(words)[1:]
        result = _ffmpeg(arguments)
        captions = [index for index, word in enumerate(arguments) if word.startswith("drawtext=")]
        if result.returncode != 0 and captions:
            print("ffmpeg could not draw a caption (it needs the drawtext filter and a font): leaving it out")
            arguments[captions[0]] = "null"
            result = _ffmpeg(arguments)
        if result.returncode != 0:
            raise UsageError(f"ffmpeg failed: {result.stderr.strip()}")
        return 0

    with patch.object(os, "system", system):
        yield


def _ffmpeg(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    from imageio_ffmpeg import get_ffmpeg_exe  # Comes with MoviePy.

    program = shutil.which("ffmpeg") or get_ffmpeg_exe()
    return subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)


def record_training() -> None:
    """Record in a scratch folder: Zoo deletes whatever its output folder holds, and does not quote the name."""
    output = peek("-o", "--output-folder")
    with (
        tempfile.TemporaryDirectory() as scratch,
        spawning_in_process(),
        working_ffmpeg(),
        only_runs_with_models("*.zip"),
    ):

        def print_unless_scratch(text: str) -> None:
            if scratch not in text:
                print(text)

        names = run_script("record_training", [*sys.argv[1:], "-o", scratch], print=print_unless_scratch)
        folder = Path(output or Path(names["log_path"], "videos"))
        folder.mkdir(parents=True, exist_ok=True)
        for video in sorted(Path(scratch).iterdir()):
            print(f"Saved {shutil.copy(video, folder)}")
