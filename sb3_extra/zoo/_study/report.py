"""A study's ``scores.csv`` and ``report.md``."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

from sb3_extra.zoo._logs.folders import write_bytes
from sb3_extra.zoo._study.curves import Line, draw
from sb3_extra.zoo._study.jobs import Result
from sb3_extra.zoo._study.markdown import table, text
from sb3_extra.zoo._study.runner import Outcome
from sb3_extra.zoo._study.statistics import Estimate, decimals, estimate, interquartile_mean

_CURVES = "curves.png"
_METHOD = (
    "A run's score is its final model's mean return over {n_episodes} fresh episodes. The brackets are 95% bootstrap "
    "intervals over seeds; with fewer than about ten seeds they are too narrow. The interquartile mean (IQM) leaves "
    "out the best and the worst quarter of the seeds, so below four it is the mean. Timesteps and CPU time are those "
    "of a run, start-up and evaluations included."
)

Cells = dict[str, dict[str, list[Result]]]


def write_study(outcomes: list[Outcome], folder: Path, command: str) -> str:
    """Write the scores, the curves and the report, and return the report's tables."""
    cells: Cells = {}
    for job, result, *_ in outcomes:
        cells.setdefault(job.env, {}).setdefault(job.algo, []).extend([result] if result else [])
    write_bytes(folder / "scores.csv", _scores(outcomes, folder).encode())
    tables = "\n\n".join(f"## {text(env)}\n\n{_env_table(row)}" for env, row in cells.items())
    blocks = [
        "# Study",
        f"    {' '.join(command.split())}",
        tables,
        _METHOD.format(n_episodes=outcomes[0].job.n_episodes),
    ]
    blocks += [*_curves(cells, folder), *_failures(outcomes, folder)]
    write_bytes(folder / "report.md", ("\n\n".join(blocks) + "\n").encode(errors="backslashreplace"))
    return tables


def _spreadsheet_text(name: str) -> str:
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _scores(outcomes: list[Outcome], folder: Path) -> str:
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(["algo", "env", "seed", "score", "std", "episodes", "timesteps", "cpu_seconds", "folder"])
    for job, result, *_ in outcomes:
        if result is not None:
            algo, env, run = map(_spreadsheet_text, [job.algo, job.env, result.folder.relative_to(folder).as_posix()])
            mean, std = (float(f"{each:.10g}") for each in (result.score, np.std(result.returns)))
            episodes = [mean, std, len(result.returns)]
            writer.writerow([algo, env, job.seed, *episodes, result.timesteps, round(result.cpu_seconds, 1), run])
    return content.getvalue()


def _env_table(row: dict[str, list[Result]]) -> str:
    estimates = {
        algo: [estimate([each.score for each in results], statistic) for statistic in (np.mean, interquartile_mean)]
        for algo, results in row.items()
        if results
    }
    digits = max(decimals(pair[column] for pair in estimates.values()) for column in (0, 1))
    rows = [
        [
            text(algo),
            str(len(results)),
            *(_shown(each, digits) for each in estimates[algo]),
            f"{fmean(each.timesteps for each in results):,.0f}",
            f"{fmean(each.cpu_seconds for each in results):,.1f}",
        ]
        if results
        else [text(algo), "0", "failed", "", "", ""]
        for algo, results in row.items()
    ]
    return table(["Algorithm", "Seeds", "Mean", "IQM", "Timesteps", "CPU (s)"], rows)


def _shown(each: Estimate, digits: int) -> str:
    interval = "" if each.interval is None else f" [{each.interval[0]:.{digits}f}, {each.interval[1]:.{digits}f}]"
    return f"{each.value:.{digits}f}{interval}"


def _curves(cells: Cells, folder: Path) -> Iterator[str]:
    panels = {
        env: [Line(algo, [each.curve for each in results]) for algo, results in row.items()]
        for env, row in cells.items()
    }
    (folder / _CURVES).unlink(missing_ok=True)
    if draw(panels, folder / _CURVES):
        yield f"## Training curves\n\n![Training curves]({_CURVES})"
        yield "The return of training episodes: the mean over seeds, in a band from the worst seed to the best."
        if absent := [f"{line.name} on {env}" for env, lines in panels.items() for line in lines if line.is_silent]:
            yield f"No training episode was logged for {text(', '.join(absent))}."


def _failures(outcomes: list[Outcome], folder: Path) -> Iterator[str]:
    rows = [
        [text(str(job)), text(error), text(job.log.relative_to(folder).as_posix()) if job.log.exists() else ""]
        for job, result, error, _ in outcomes
        if result is None
    ]
    if rows:
        yield "## Failed runs\n\nThese are in none of the figures above."
        yield table(["Run", "Cause", "Output"], rows)
