"""Zoo's ``push_to_hub`` and ``load_from_hub`` commands."""

import re
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import huggingface_sb3
from huggingface_hub import errors, repocard
from requests.exceptions import HTTPError
from rl_zoo3.utils import ALGOS

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._commands.scripts import run_script
from sb3_extra.zoo._commands.video import working_ffmpeg
from sb3_extra.zoo._flags import peek


def push_to_hub() -> None:
    stock_save = repocard.metadata_save

    def metadata_save(card: Path, metadata: dict[str, Any]) -> None:
        # The one call that Zoo makes between writing the card and uploading it.
        card.write_text(_with_our_commands(card.read_text("utf-8"), card.parent.name), "utf-8")
        stock_save(card, metadata)

    packaging = import_module("huggingface_sb3.push_to_hub")
    with working_ffmpeg(), ExitStack() as patches:
        if not hasattr(packaging, "generate_metadata"):  # Zoo imports it under this, its former name.
            patches.enter_context(
                patch.object(packaging, "generate_metadata", packaging._generate_metadata, create=True)
            )
        if (algorithm := ALGOS.get(peek("--algo") or "ppo")) is not None:
            patches.enter_context(patch.object(algorithm, "save", _with_suffix(algorithm.save)))
        if is_ours(peek("--algo")):
            patches.enter_context(patch.object(repocard, "metadata_save", metadata_save))
        run_script("push_to_hub")


def _with_suffix(save: Callable[..., None]) -> Callable[..., None]:
    """Zoo saves under a bare name and then opens NAME.zip, but SB3 adds no suffix to a name that has a dot."""
    return lambda model, path, *args, **kwargs: save(model, f"{path}.zip", *args, **kwargs)


def _with_our_commands(card: str, repo_name: str) -> str:
    """Replace the commands of Zoo's model card, which do not know our algorithms."""
    usage, heading, settings = card.partition("## Hyperparameters")
    usage = usage.replace("pip install rl_zoo3", 'pip install "sb3_extra[video]"')
    usage = usage.replace("python -m rl_zoo3.", "sb3-extra ")
    usage = re.sub(r"(?m)^sb3-extra \w+_hub .*", lambda command: f"{command[0]} -name {shlex.quote(repo_name)}", usage)
    download = "sb3-extra load_from_hub"
    warning = "# Loading a model runs code that is stored in it: do this only if you trust its author"
    usage = usage.replace(download, f"{warning}\nTRUST_REMOTE_CODE=True {download}")
    return usage + heading + settings


def load_from_hub() -> None:
    stock_load = huggingface_sb3.load_from_hub

    def load(repo_id: str, filename: str) -> str:
        try:
            return stock_load(repo_id, filename)
        except errors.EntryNotFoundError as error:
            # Zoo knows a run without statistics by an error class that huggingface_hub stopped using in 1.0.
            if isinstance(error, HTTPError | errors.LocalEntryNotFoundError):
                raise
            raise HTTPError(f"{repo_id} has no file {filename}") from error

    with patch.object(huggingface_sb3, "load_from_hub", load):
        run_script("load_from_hub")
