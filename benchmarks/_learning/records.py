"""What identifies a run, and the JSON record that it leaves."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from sb3_extra.zoo._catalog import CLASS_NAMES, borrowed_configs, shipped_config, zoo_config

Record = dict[str, Any]
#: Entries for RL Zoo's own algorithms, on tasks that its files lack.
_PEERS = Path(__file__).resolve().parent.parent / "peers"
#: The label of a run that has the ``default`` entry, even on a task with an entry of its own.
UNTUNED = "untuned"
#: Runs with these labels have someone else's settings, and take nothing from a shipped entry.
_FILE_BY_LABEL = {
    **dict.fromkeys(["sb3-defaults", "sb3-defaults-normalized"], _PEERS / "sb3_defaults.yml"),
    **dict.fromkeys(["clipping", "adaptive-beta", "fixed-beta", "no-penalty"], _PEERS / "ppo_paper.yml"),
}


class BenchmarkError(Exception):
    """A failure that its message explains."""


@dataclass(frozen=True)
class Run:
    """
    One training run.

    :param label: Names a variant; empty for the shipped config.
    :param overrides: Values given to ``--hyperparams``, as typed.
    """

    algo: str
    env: str
    seed: int
    label: str = ""
    overrides: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Record) -> "Run":
        return cls(record["algo"], record["env"], record["seed"], record["label"], record["overrides"])

    def __str__(self) -> str:
        return " ".join(filter(None, [self.algo, self.label, self.env, f"seed {self.seed}"]))

    def path(self, results: Path) -> Path:
        name = "_".join(filter(None, [self.env.replace("/", "-"), self.label, f"seed{self.seed}"]))
        return results / self.algo / f"{name}.json"

    def _find_entry(self) -> tuple[str, dict[str, Any]]:
        """Return the name and the values of the run's entry."""
        files = [_FILE_BY_LABEL[self.label]] if self.label in _FILE_BY_LABEL else config_files(self.algo)
        fallback = "atari" if re.search("^ALE/|NoFrameskip-", self.env) else "default"
        for name in ["default"] if self.label == UNTUNED else [self.env, fallback]:
            for entries in map(_entries, files):
                if name in entries:
                    return name, entries[name]
        raise BenchmarkError(f"{files[0].name} has no entry for {self.env}")

    def entry(self) -> dict[str, Any]:
        return self._find_entry()[1]

    def has_tuned_entry(self) -> bool:
        return self._find_entry()[0] != "default"

    def copy_entry(self, folder: Path) -> Path:
        """Write the entry to a file. The command does not fit a copy to the env, so it trains as the record says."""
        (path := folder / "config.yml").write_text(yaml.safe_dump({"default": self.entry()}), encoding="utf-8")
        return path

    def config(self) -> dict[str, Any]:
        """Return the entry with the overrides applied."""
        return plain({**self.entry(), **self.overrides})


def config_files(algo: str) -> list[Path]:
    """Return the hyperparameter files of one of our algorithms, or of one of RL Zoo's own."""
    files = [shipped_config(algo), *borrowed_configs(algo)] if algo in CLASS_NAMES else [zoo_config(algo)]
    if not files[0].is_file():
        raise BenchmarkError(f"there are no hyperparameters for an algorithm named {algo!r}")
    return [*files, *_PEERS.glob(f"{algo}.yml")]


def _entries(file: Path) -> dict[str, Any]:
    return _parsed(file.read_bytes())


_parsed = cache(yaml.safe_load)


def plain(value: Any) -> Any:
    """Give each value one spelling, so that writing 1e6 for 1000000 does not outdate a record."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bool) or value is None:
        return value
    if value in ("True", "False"):
        return value == "True"
    if isinstance(value, str) and value.startswith("lin_"):
        return f"lin_{plain(value.removeprefix('lin_'))}"
    try:
        number = float(value)
    except ValueError:
        return value
    if not math.isfinite(number):
        return str(value)
    return int(number) if number.is_integer() else number


def is_current(record: Record) -> bool:
    return record["config"] == Run.of(record).config()


def read(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        Run.of(record)
        record["config"] = plain(record["config"])
    except (ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"{path} is not a run's record ({error!r}); delete it to repeat the run") from error
    return record


def read_all(results: Path) -> list[Record]:
    return [read(path) for path in sorted(results.glob("*/*.json"))]


def write(record: Record, results: Path) -> None:
    """Write a record whole or not at all, one field a line."""
    path = Run.of(record).path(results)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in record.items()]
    partial = path.with_suffix(f".{os.getpid()}.tmp")
    partial.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    partial.replace(path)
