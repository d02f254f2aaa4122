"""Training curves of cells."""

from pathlib import Path

from sb3_extra.zoo._study import curves

from .cells import Cell, by_env
from .tasks import OURS


def draw(cells: list[Cell], path: Path, *, log_steps: bool) -> bool:
    """Draw one panel an env, with Zoo's algorithms dashed. Return whether there was a curve."""
    panels = {
        env: [curves.Line(cell.name, [each["curve"] for each in cell.records], cell.algo not in OURS) for cell in panel]
        for env, panel in by_env(cells).items()
    }
    return curves.draw(panels, path, log_steps=log_steps, order=() if cells[0].label else OURS)
