"""A study's ``scores.csv`` and ``report.md``."""

import csv
import io
import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from sb3_extra.zoo._catalog import ZOOS_PPOS, is_ours
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._logs.checkpoints import FINAL_STATISTICS
from sb3_extra.zoo._logs.folders import write_bytes
from sb3_extra.zoo._markdown import table, text
from sb3_extra.zoo._study.curves import Line, draw
from sb3_extra.zoo._study.differences import differences_table
from sb3_extra.zoo._study.runner import RunOutcome
from sb3_extra.zoo._study.runs import RunResult, RunSpec
from sb3_extra.zoo._study.statistics import Estimate, decimals, estimate, interquartile_mean

_CURVES, _COLOUR_ORDER = "curves.png", ".colours.json"
_METHOD = (
    "A run's score is its final model's mean return over {n_episodes} whole episodes, with {actions}. Training did not "
    "use their env seeds, which are the same for every algorithm.\n\n"
    "The intervals are bootstrapped over seeds; with fewer than about ten seeds they are too narrow. The "
    "interquartile mean (IQM) leaves out the best and the worst quarter of the seeds, so below four it is the mean. "
    "Timesteps and CPU time are those of a run, start-up and evaluations included."
)

#: The finished runs by env and by name.
Cells = dict[str, dict[str, list[RunResult]]]


def write_study(
    outcomes: list[RunOutcome], folder: Path, command: str, title: str = "Study", lead: str = "", end: str = ""
) -> str:
    """
    Write the scores, the curves and the report, and return the report's tables of scores.

    :param lead: Markdown to put before the scores.
    :param end: Markdown to put after the curves.
    """
    cells: Cells = {}
    for spec, result, *_ in outcomes:
        cells.setdefault(spec.env, {}).setdefault(spec.name, []).extend([result] if result else [])
    write_bytes(folder / "scores.csv", _scores(outcomes, folder).encode())
    tables = {env: f"## {text(env)}\n\n{_env_table(row)}" for env, row in cells.items()}
    blocks = [f"# {title}", _code_line(command), lead]
    for env, scores in tables.items():
        finished = [(spec, result) for spec, result, *_ in outcomes if spec.env == env and result is not None]
        blocks += [scores, *_settings(finished), *_model_to_ship(finished)]
    blocks += [*_curves(cells, folder), end, *_failures(outcomes, folder), *_method(outcomes)]
    report = "\n\n".join(filter(None, blocks)) + "\n"
    write_bytes(folder / "report.md", report.encode(errors="backslashreplace"))
    return "\n\n".join(tables.values())


def _code_line(line: str) -> str:
    return "\n".join(f"    {each}" for each in line.splitlines())


def _spreadsheet_text(name: str) -> str:
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _scores(outcomes: list[RunOutcome], folder: Path) -> str:
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(["algo", "env", "seed", "score", "std", "episodes", "timesteps", "cpu_seconds", "folder"])
    for spec, result, *_ in outcomes:
        if result is not None:
            run = result.folder.relative_to(folder).as_posix()
            algo, env, run = map(_spreadsheet_text, [spec.name, spec.env, run])
            mean, std = (float(f"{each:.10g}") for each in (result.score, np.std(result.returns)))
            episodes = [mean, std, len(result.returns)]
            writer.writerow([algo, env, spec.seed, *episodes, result.timesteps, round(result.cpu_seconds, 1), run])
    return content.getvalue()


def _env_table(row: dict[str, list[RunResult]]) -> str:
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
    return table(["Name", "Seeds", "Mean [95% interval]", "IQM [95% interval]", "Timesteps", "CPU (s)"], rows)


def _shown(each: Estimate, digits: int) -> str:
    interval = "" if each.interval is None else f" [{each.interval[0]:.{digits}f}, {each.interval[1]:.{digits}f}]"
    return f"{each.value:.{digits}f}{interval}"


def _settings(finished: list[tuple[RunSpec, RunResult]]) -> Iterator[str]:
    one_run_each = {spec.name: (spec, result.folder) for spec, result in finished}
    if len(one_run_each) < 2:
        return
    yield "### Settings that differ"
    if differences := differences_table(list(one_run_each.values())):
        has_several_algorithms = len({spec.algo for spec, _ in finished}) > 1
        if has_several_algorithms:
            yield "A gap between two scores may come from these settings, and not from the algorithms."
        yield differences
        dash = " A dash means that the algorithm has no such setting." if has_several_algorithms else ""
        yield f"A value in parentheses is the constructor's default.{dash}"
    else:
        yield "None."


def _model_to_ship(finished: list[tuple[RunSpec, RunResult]]) -> Iterator[str]:
    if not finished:
        return

    def mean_of(name: str) -> float:
        return fmean(result.score for spec, result in finished if spec.name == name)

    spec, result = max(finished, key=lambda run: (mean_of(run[0].name), run[1].score))
    yield "### The model to ship"
    yield _code_line(str(result.folder / f"{spec.env_name}.zip"))
    yield (
        f"That is the best seed of {text(spec.name)}, which has the highest mean. It scored {result.score:.5g}. "
        "It was picked by that score, so expect a little less."
    )
    if (result.folder / spec.env_name / FINAL_STATISTICS).exists():
        yield f"It needs observations normalised by {text(f'{spec.env_name}/{FINAL_STATISTICS}')}, in the same folder."
    number = result.folder.name.rpartition("_")[2]
    run = shlex.join(["--algo", spec.algo, "--env", spec.env, "-f", str(spec.log_folder), "--exp-id", number])
    commands = [f"enjoy {run} --no-render"]
    if is_ours(spec.algo) or spec.algo in ZOOS_PPOS:
        commands.append(f"export {run} -o policy.onnx")
    yield "\n".join(_code_line(f"sb3-extra {command}") for command in commands)


def _curves(cells: Cells, folder: Path) -> Iterator[str]:
    panels = {
        env: [Line(name, [each.curve for each in results]) for name, results in row.items()]
        for env, row in cells.items()
    }
    (folder / _CURVES).unlink(missing_ok=True)
    if draw(panels, folder / _CURVES, order=_colour_order(cells, folder / _COLOUR_ORDER)):
        yield f"## Training curves\n\n![Training curves]({_CURVES})"
        yield (
            "The return of training episodes: the mean over seeds, in a band from the worst seed to the best. Those "
            "episodes explore, so the curves may rank the runs otherwise than the scores do."
        )
        if absent := [f"{line.name} on {env}" for env, lines in panels.items() for line in lines if line.is_silent]:
            yield f"No training episode was logged for {text(', '.join(absent))}."


def _colour_order(cells: Cells, path: Path) -> list[str]:
    """Return every name that the folder's reports have had, oldest first, so that each keeps its colour."""
    earlier = []
    with suppress(OSError, ValueError):
        earlier = json.loads(path.read_bytes())
    order = list(dict.fromkeys([*earlier, *(name for row in cells.values() for name in row)]))
    write_bytes(path, json.dumps(order).encode())
    return order


def _failures(outcomes: list[RunOutcome], folder: Path) -> Iterator[str]:
    rows = []
    for spec, result, error, _ in outcomes:
        if result is None:
            output = spec.log.relative_to(folder).as_posix() if spec.log.exists() else ""
            rows.append([text(str(spec)), text(without_credentials(error)), text(output)])
    if rows:
        yield "## Failed runs\n\nThese are in none of the figures above."
        yield table(["Run", "Cause", "Output"], rows)


def _method(outcomes: list[RunOutcome]) -> Iterator[str]:
    finished = [(spec, result) for spec, result, *_ in outcomes if result is not None]
    if not finished:
        return
    sampled = list(dict.fromkeys(spec.env for spec, result in finished if not result.is_deterministic))
    actions = "deterministic actions"
    if all(spec.env in sampled for spec, _ in finished):
        actions = "sampled actions"
    elif sampled:
        actions = f"sampled actions on {text(', '.join(sampled))} and deterministic ones elsewhere"
    yield "## How the scores were made"
    yield _METHOD.format(n_episodes=outcomes[0].spec.n_episodes, actions=actions)
    versions: dict[str, set[str]] = {}
    for _, result in finished:
        for package, version in result.versions.items():
            versions.setdefault(package, set()).add(version)
    yield (
        "Versions: " + text(", ".join(f"{name} {' and '.join(sorted(each))}" for name, each in versions.items())) + "."
    )
