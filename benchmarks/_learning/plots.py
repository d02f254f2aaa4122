"""Training curves of cells."""

import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from .cells import Cell, by_env
from .targets import OURS


def band(cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    """Return timesteps that all of a cell's curves span, and each seed's return at them."""
    curves = [np.array(record["curve"]) for record in cell.records if record["curve"]]
    first, last = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    steps = np.linspace(first, last, 50)
    return steps, np.array([np.interp(steps, *curve.T) for curve in curves])


def draw(cells: list[Cell], path: Path, *, log_steps: bool) -> bool:
    """Draw one panel an env: the mean over seeds, in a band from worst to best. Return whether there was a curve."""
    cells = [cell for cell in cells if any(record["curve"] for record in cell.records)]
    if not cells:
        return False
    panels = by_env(cells)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(4.6 * columns, 7), 3.3 * rows + 0.7), layout="constrained")
    names = list(dict.fromkeys([*(OURS if not cells[0].label else []), *(cell.name for cell in cells)]))
    lines = {}
    for index, (env, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, title=env, xlabel="timesteps", ylabel="training return")
        for cell in panel:
            steps, returns = band(cell)
            number = names.index(cell.name)
            color = colormaps["tab10"](number % 10)
            style = "-" if cell.algo in OURS and number < 10 else "--"
            (lines[cell.name],) = axes.plot(steps, returns.mean(axis=0), style, color=color)
            axes.fill_between(steps, returns.min(axis=0), returns.max(axis=0), color=color, alpha=0.15, linewidth=0)
        axes.set_xscale("log" if log_steps else "linear")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
    shown = [name for name in names if name in lines]
    figure.legend([lines[name] for name in shown], shown, loc="outside lower center", ncols=5, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    return True
