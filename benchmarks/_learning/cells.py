"""Gather the records of a setting's seeds."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from .records import BenchmarkError, Record, is_current
from .tasks import ENVS, OURS, PEERS


@dataclass
class Cell:
    """
    One algorithm on one env, with the shipped config or a variant of it.

    :param records: Those whose config is current, by seed.
    :param n_outdated: How many more there are, from an earlier config.
    :param is_untuned: Whether the ``default`` entry stands in a table of tuned ones.
    """

    algo: str
    env: str
    label: str = ""
    overrides: str = ""
    records: list[Record] = field(default_factory=list)
    n_outdated: int = 0
    is_untuned: bool = False

    @property
    def name(self) -> str:
        return self.label or (self.algo if self.algo in OURS else f"{self.algo} (RL Zoo)")

    def mean(self, key: str = "mean") -> float:
        return fmean(record[key] for record in self.records)


def gather(records: list[Record]) -> list[Cell]:
    """Return, in reading order, every cell that has a record."""
    groups: dict[tuple[str, str, str, str], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record["seed"]):
        overrides = " ".join(f"{key}:{value}" for key, value in sorted(record["overrides"].items()))
        groups[record["algo"], record["env"], record["label"], overrides].append(record)
    cells = []
    for key, group in groups.items():
        current = [record for record in group if is_current(record)]
        cells.append(Cell(*key, current, len(group) - len(current)))
    return sorted(cells, key=reading_order)


def reading_order(cell: Cell) -> tuple:
    def rank(name: str, order: list[str]) -> tuple[int, str]:
        return (order.index(name) if name in order else len(order), name)

    # ratio-4 before ratio-16
    label = [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+\.?\d*)", cell.label))]
    return rank(cell.env, ENVS), rank(cell.algo, OURS + PEERS), label, cell.overrides


def by_env(cells: list[Cell]) -> dict[str, list[Cell]]:
    return {env: [cell for cell in cells if cell.env == env] for env in dict.fromkeys(cell.env for cell in cells)}


def require_records(cells: list[Cell], folder: Path) -> None:
    """Refuse a report that would empty the page's tables."""
    if not any(cell.records for cell in cells):
        raise BenchmarkError(f"{folder} has no current records; make some with the run command")
