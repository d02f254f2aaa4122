"""Markdown tables of cells."""

from statistics import fmean, stdev

from sb3_extra.zoo._study.markdown import table, text

from .cells import Cell, by_env
from .objectives import OBJECTIVES, TASKS
from .targets import OURS


def _spread(scores: list[float], digits: int = 1) -> str:
    return f"{fmean(scores):.{digits}f}" + (f" ± {stdev(scores):.{digits}f}" if len(scores) > 1 else "")


def _score(cell: Cell) -> str:
    if not cell.records:
        return "not measured" + " with this config" * bool(cell.n_outdated)
    return _spread([record["mean"] for record in cell.records])


def _steps(steps: float) -> str:
    return f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.3g}k"


def _measurements(cell: Cell) -> list[str]:
    if not cell.records:
        return [_score(cell), "", "", "", ""]
    return [
        _score(cell),
        ", ".join(f"{record['mean']:.0f}" for record in cell.records),
        _steps(cell.mean("steps")),
        f"{cell.mean('wall_seconds'):.0f}",
        f"{cell.mean('cpu_seconds'):.0f}",
    ]


_MEASUREMENTS = ["Score", "Each seed", "Steps", "Wall (s)", "CPU (s)"]


def overview(cells: list[Cell]) -> str:
    """One row an algorithm and one column an env."""
    envs = list(by_env(cells))
    scores = {(cell.name, cell.env): _score(cell) + " (one seed)" * (len(cell.records) == 1) for cell in cells}
    names = dict.fromkeys(cell.name for cell in sorted(cells, key=lambda cell: cell.algo not in OURS))
    rows = [[text(name), *(scores.get((name, env), "") for env in envs)] for name in names]
    return table(["Algorithm", *map(text, envs)], rows)


def shipped(cells: list[Cell]) -> str:
    """The algorithms on one env, each against its target."""
    rows = [
        [text(cell.name), *_measurements(cell), f"{cell.target.score:g}" if cell.target else "", cell.verdict()]
        for cell in cells
    ]
    return table(["Algorithm", *_MEASUREMENTS, "Target", "Result"], rows)


def variants(cells: list[Cell]) -> str:
    """The variants of one algorithm on one env."""
    rows = [[text(cell.name), text(cell.overrides), *_measurements(cell)] for cell in cells]
    return table(["Variant", "Changed", *_MEASUREMENTS], rows)


def comparison(cells: list[Cell], normalized: dict[str, list[float]]) -> str:
    """PPO's objectives on each task, and their normalised scores beside the paper's."""
    scores = {(cell.label, cell.env): _score(cell) for cell in cells}
    rows = [
        [
            objective.title,
            *(scores.get((objective.label, env), "not measured") for env in TASKS),
            _spread(normalized[objective.label], digits=2) if normalized.get(objective.label) else "",
            f"{objective.published:.2f}",
        ]
        for objective in OBJECTIVES
    ]
    return table(["Objective", *TASKS, "Normalised", "In the paper"], rows)
