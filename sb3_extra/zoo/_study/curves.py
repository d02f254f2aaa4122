"""Training curves over seeds."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter


class Line(NamedTuple):
    """An algorithm on an env, with each seed's ``[timestep, return]`` pairs."""

    name: str
    curves: list[list[list[float]]]
    is_dashed: bool = False

    @property
    def is_silent(self) -> bool:
        """Whether there are runs, but no episode of theirs."""
        return bool(self.curves) and not any(self.curves)

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """Return timesteps that all the curves span, and each seed's return at them."""
        curves = [np.array(curve) for curve in self.curves if curve]
        first, last = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
        steps = np.linspace(min(first, last), last, 50)
        return steps, np.array([np.interp(steps, curve[:, 0], curve[:, 1]) for curve in curves])


@rc_context({"text.parse_math": False})
def draw(panels: dict[str, list[Line]], path: Path, *, log_steps: bool = False, order: Sequence[str] = ()) -> bool:
    """
    Draw one panel an env: the mean over seeds, in a band from worst to best. Return whether there was a curve.

    :param order: Names that get the first colours, drawn or not.
    """
    panels = {env: drawn for env, lines in panels.items() if (drawn := [line for line in lines if any(line.curves)])}
    if not panels:
        return False
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(4.6 * columns, 7), 3.3 * rows + 0.7), layout="constrained")
    names = list(dict.fromkeys([*order, *(line.name for lines in panels.values() for line in lines)]))
    handles = {}
    for index, (env, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, title=env, xlabel="timesteps", ylabel="training return")
        for line in lines:
            steps, returns = line.band()
            number = names.index(line.name)
            color = colormaps["tab10"](number % 10)
            style = "o" if steps[0] == steps[-1] else "--" if line.is_dashed or number >= 10 else "-"
            (handles[line.name],) = axes.plot(steps, returns.mean(axis=0), style, color=color)
            axes.fill_between(steps, returns.min(axis=0), returns.max(axis=0), color=color, alpha=0.15, linewidth=0)
        axes.set_xscale("log" if log_steps else "linear")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(alpha=0.3)
    shown = [name for name in names if name in handles]
    figure.legend([handles[name] for name in shown], shown, loc="outside lower center", ncols=5, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    return True
