"""Markdown tables of cells."""

from collections.abc import Callable, Mapping

import numpy as np

from sb3_extra.zoo._markdown import table, text
from sb3_extra.zoo._study.statistics import estimate

from .cells import Cell, by_env
from .objectives import OBJECTIVES, TASKS
from .tasks import OURS, PEERS


def _mean(scores: list[float], digits: int | None = None) -> str:
    """With the interval that ``sb3-extra compare`` gives."""
    mean, interval = estimate(scores, np.mean)
    digits = int(abs(mean) < 100) if digits is None else digits
    spread = "(1 seed)" if interval is None else f"[{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]"
    return f"{mean:.{digits}f} {spread}"


def _score(cell: Cell) -> str:
    if not cell.records:
        return "not measured with this config"
    return _mean([record["mean"] for record in cell.records]) + (" †" if cell.is_untuned else "")


def _cost(cell: Cell) -> str:
    if not cell.records:
        return ""
    steps = cell.mean("steps")
    shown = f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.3g}k"
    return f"{len(cell.records)} × {shown}, {cell.mean('cpu_seconds'):.0f} s"


def _grid(cells: list[Cell], describe: Callable[[Cell], str], published: Mapping[str, int]) -> str:
    """One row an algorithm and one column an env."""
    envs = list(by_env(cells))
    texts = {(cell.name, cell.env): describe(cell) for cell in cells}
    order = {algo: rank for rank, algo in enumerate(OURS + PEERS)}
    names = dict.fromkeys(cell.name for cell in sorted(cells, key=lambda cell: order.get(cell.algo, len(order))))
    rows = [[text(name), *(texts.get((name, env), "") for env in envs)] for name in names]
    if published:
        rows.append(["*Published*", *(str(published[env]) for env in envs)])
    return table(["Algorithm", *map(text, envs)], rows)


def scores(cells: list[Cell], published: Mapping[str, int]) -> str:
    return _grid(cells, _score, published)


def costs(cells: list[Cell]) -> str:
    """The seeds, and the mean steps and CPU time of a run."""
    return _grid(cells, _cost, {})


def variants(cells: list[Cell]) -> str:
    """The variants of one algorithm."""
    rows = [[text(cell.env), text(cell.name), text(cell.overrides), _score(cell), _cost(cell)] for cell in cells]
    return table(["Task", "Variant", "Changed", "Score", "Seeds × steps, CPU time"], rows)


def contenders(cells: list[Cell], titles: Mapping[str, str]) -> str:
    """One row a label, with its score and its cost on each task."""
    envs = list(by_env(cells))
    texts = {(cell.label, cell.env): (_score(cell), _cost(cell)) for cell in cells}
    rows = [
        [title, *(each for env in envs for each in texts.get((label, env), ("not measured", "")))]
        for label, title in titles.items()
    ]
    return table(["Method", *(each for env in envs for each in (env, "Seeds × steps, CPU time"))], rows)


def comparison(cells: list[Cell], normalized: dict[str, list[float]]) -> str:
    """PPO's objectives on each task, and their normalised scores beside the paper's."""
    texts = {(cell.label, cell.env): _score(cell) for cell in cells}
    rows = [
        [
            objective.title,
            *(texts.get((objective.label, env), "not measured") for env in TASKS),
            _mean(normalized[objective.label], digits=2) if normalized.get(objective.label) else "",
            f"{objective.published:.2f}",
        ]
        for objective in OBJECTIVES
    ]
    return table(["Objective", *TASKS, "Normalised", "In the paper"], rows)
