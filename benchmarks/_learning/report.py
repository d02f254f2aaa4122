"""Write the measured part of docs/results.md."""

import sys
from collections.abc import Iterator
from pathlib import Path

from . import evolution, objectives, plots, tables, untuned
from .cells import Cell, gather, reading_order, require_records
from .records import BenchmarkError, read_all
from .tasks import ENVS, GROUPS, Group

BEGIN, END = "<!-- results:begin -->", "<!-- results:end -->"
COSTS = "Seeds × steps, and the CPU time of a run:"
LEGEND = (
    "A score is the final model's mean return over fresh deterministic episodes ({episodes}), averaged over seeds. "
    "The brackets are 95% bootstrap intervals, which so few seeds make too narrow. Plots show the return of training "
    "episodes: the mean over seeds, in a band from the worst seed to the best. A † marks the `default` entry, where "
    "an algorithm has no tuned one for the task."
)


def write_report(results: Path, docs: Path) -> None:
    """
    Replace what stands between the markers of ``docs/results.md``, and draw the plots that it shows.

    :param results: The folder of the records. Those of the ``default`` entries lie in ``untuned_results`` beside it.
    """
    page = docs / "results.md"
    old = page.read_text(encoding="utf-8") if page.exists() else f"# Results\n\n{BEGIN}\n{END}\n"
    before, _, rest = old.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchmarkError(f"{page} needs the lines {BEGIN} and {END}, in that order")
    cells = gather(read_all(results))
    require_records(cells, results)
    for cell in cells:
        if cell.n_outdated:
            print(f"left out {cell.n_outdated} outdated runs: {cell.algo} {cell.label} {cell.env}", file=sys.stderr)
    defaults = untuned.current_cells(read_all(results.parent / "untuned_results"))
    cells = sorted([*cells, *untuned.in_place_of_tuned(defaults)], key=reading_order)
    blocks = list(_blocks(cells, docs))
    counts = sorted({record["eval_episodes"] for cell in cells for record in cell.records})
    first_table = next(index for index, block in enumerate(blocks) if block.startswith("|"))
    blocks.insert(first_table + 1, LEGEND.format(episodes=" or ".join(map(str, counts))))
    body = "\n\n".join(blocks)
    docs.mkdir(parents=True, exist_ok=True)
    partial = page.with_suffix(".tmp")
    partial.write_text(f"{before}{BEGIN}\n\n{body}\n\n{END}{after}", encoding="utf-8")
    partial.replace(page)
    print(f"wrote {page}")


def _blocks(cells: list[Cell], docs: Path) -> Iterator[str]:
    def plot(name: str, shown: list[Cell], *, log_steps: bool) -> list[str]:
        path = f"img/learning-{name}.png"
        return [f"![Training curves]({path})"] if plots.draw(shown, docs / path, log_steps=log_steps) else []

    main = [cell for cell in cells if not cell.label]
    others = Group("other", "Other tasks", [cell.env for cell in main if cell.env not in ENVS])
    for group in (*GROUPS, others):
        if shown := [cell for cell in main if cell.env in group.envs]:
            yield from (f"## {group.title}", tables.scores(shown, dict(zip(group.envs, group.published, strict=False))))
            yield from (COSTS, tables.costs(shown), *plot(group.name, shown, log_steps=True))
    if compared := [cell for cell in cells if objectives.belongs(cell)]:
        yield from ("## PPO's objectives", *_comparison(compared), *plot("objectives", compared, log_steps=False))
    if evolved := [cell for cell in cells if evolution.belongs(cell)]:
        yield "## Evolution at equal steps"
        yield from (tables.contenders(evolved, evolution.TITLES), *plot("evolution", evolved, log_steps=False))
    variants = [cell for cell in cells if cell.label and cell not in compared + evolved]
    for algo in dict.fromkeys(cell.algo for cell in variants):
        shown = [cell for cell in variants if cell.algo == algo]
        yield from (f"## Variants of {algo}", tables.variants(shown), *plot(f"{algo}-variants", shown, log_steps=False))


def _comparison(cells: list[Cell]) -> Iterator[str]:
    random_returns = {env: objectives.random_return(env) for env in objectives.TASKS}
    is_complete = len(cells) == len(objectives.TASKS) * len(objectives.OBJECTIVES)
    scores = objectives.normalized_scores(cells, random_returns) if is_complete else {}
    baselines = ", ".join(f"{value:.1f} on {env}" for env, value in random_returns.items())
    yield f"The normalised score is a mean over the tasks, with 1 for the best run and 0 for random play ({baselines})."
    yield tables.comparison(cells, scores)
    if scores and all(scores.values()):
        yield objectives.verdict(scores)
