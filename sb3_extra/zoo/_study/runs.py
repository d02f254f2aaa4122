"""One run of a study: what is asked for, where its folder is, and what it scored."""

import argparse
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_sb3 import EnvironmentName

from sb3_extra.saving import migrations
from sb3_extra.zoo._config.flags import train_parser
from sb3_extra.zoo._config.requested import requested_entry, settings_of
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import warn
from sb3_extra.zoo._logs.checkpoints import read_checkpoint
from sb3_extra.zoo._logs.folders import numbered, read_record, write_record
from sb3_extra.zoo._study.data_files import changed_data
from sb3_extra.zoo._study.identity import run_key, spelt_out

SCORE_FILE = "score.json"
OUTPUT_FOLDER = "output"


class RunResult(NamedTuple):
    """
    A finished run.

    :param returns: Those of the final model's fresh episodes.
    :param curve: Pairs of a timestep and the mean return of the training episodes before it.
    :param versions: Those of the packages that scored it.
    """

    folder: Path
    timesteps: int
    wall_seconds: float
    cpu_seconds: float
    returns: list[float]
    curve: list[list[float]]
    is_deterministic: bool
    versions: dict[str, str]

    @property
    def score(self) -> float:
        return sum(self.returns) / len(self.returns)


@dataclass(frozen=True)
class RunSpec:
    """
    A run that a study asks for.

    :param study: The study's folder.
    :param flags: More flags for ``train``.
    :param n_episodes: How many episodes make the score.
    :param stochastic: Whether to score with sampled actions.
    :param variant: The name in the report, if it is not the algorithm's.
    :param subfolder: The log folder within ``study``, if it is not that itself.
    """

    algo: str
    env: str
    seed: int
    study: Path
    flags: tuple[str, ...] = ()
    n_episodes: int = 50
    stochastic: bool = False
    variant: str = ""
    subfolder: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.env} seed {self.seed}"

    @property
    def name(self) -> str:
        return self.variant or self.algo

    @property
    def env_name(self) -> str:
        return EnvironmentName(self.env)

    @property
    def log_folder(self) -> Path:
        return self.study / self.subfolder

    @property
    def log(self) -> Path:
        """The file with all that the run has printed."""
        return self.study / OUTPUT_FOLDER / f"{self.name}_{self.env_name}_seed{self.seed}.txt"

    def words(self) -> list[str]:
        chosen = {"algo": self.algo, "env": self.env, "seed": self.seed, "log-folder": self.log_folder}
        return [*(f"--{name}={value}" for name, value in chosen.items()), "--num-threads=1", *self.flags]

    def train_flags(self) -> argparse.Namespace:
        return train_parser().parse_args(self.words())

    def result(self, folder: Path) -> RunResult | None:
        """Return the run's result, if its final model is the one that was scored, and in the way that is asked."""
        with suppress(OSError, ValueError, KeyError):
            scored = json.loads((folder / SCORE_FILE).read_bytes())
            end = read_checkpoint(folder / f"{self.env_name}.zip")
            asked = [end.timesteps, end.wall_seconds], self.n_episodes, self.stochastic
            if (scored["model"], len(scored["returns"]), scored["stochastic"]) == asked:
                facts = (scored[name] for name in ("returns", "curve", "is_deterministic", "versions"))
                return RunResult(folder, end.timesteps, end.wall_seconds, end.cpu_seconds, *facts)
        return None


class Located(NamedTuple):
    """:param folder: None if the run has not begun."""

    spec: RunSpec
    key: str
    folder: Path | None


class RunIndex:
    """Finds the runs that a study has begun. It reads each one's flags once."""

    def __init__(self) -> None:
        self._recorded: dict[tuple[Path, str], dict[Path, dict[str, Any]]] = {}

    def locate(self, spec: RunSpec) -> Located:
        runs, flags = self._runs_beside(spec), spec.train_flags()
        asked = without_credentials(vars(flags))
        earlier = {run: each for run, each in runs.items() if migrations.is_run_of_first_studies(each, asked)}
        keeps_settings = bool(earlier) and flags.conf_file is None
        if keeps_settings:  # The shipped entry may have changed since, and all seeds must have the same settings.
            spec = replace(spec, flags=(*spec.flags, f"--conf-file={next(iter(earlier)) / spec.env_name}/config.yml"))
            flags = spec.train_flags()
        key = run_key(flags)
        for run, recorded in runs.items():
            if recorded.get("study_key") == key and not changed_data(run):
                return Located(spec, key, run)
        for run, recorded in earlier.items():
            is_free = recorded["seed"] == spec.seed and not migrations.has_current_study_key(recorded)
            if is_free and (keeps_settings or _has_settings(run / spec.env_name, flags)):
                warn(f"{run} did not record its env's code, which is taken to be the same; it is scored anew")
                migrations.give_study_key(recorded, key)
                write_record(run / spec.env_name / "args.yml", recorded)
                return Located(spec, key, run)
        return Located(spec, key, None)

    def _runs_beside(self, spec: RunSpec) -> dict[Path, dict[str, Any]]:
        place = spec.log_folder / spec.algo, spec.env_name
        if place not in self._recorded:
            runs = self._recorded[place] = {}
            for run in numbered(*place).values():
                with suppress(OSError, ValueError):
                    if (run / spec.env_name / "config.yml").exists():
                        runs[run] = without_credentials(read_record(run / spec.env_name / "args.yml"))
        return self._recorded[place]


def _has_settings(subfolder: Path, flags: argparse.Namespace) -> bool:
    both = read_record(subfolder / "config.yml"), settings_of(requested_entry(flags), flags.algo)
    recorded, asked = (spelt_out(migrations.comparable_settings(each, vars(flags))) for each in both)
    return recorded == asked
