"""The paper's GA, recombination and sb3-contrib's ARS, at equal steps."""

from collections.abc import Iterable

from .cells import Cell
from .records import Run

STEPS = {"HalfCheetah-v5": 5_000_000, "Swimmer-v5": 1_000_000}
TITLES = {"paper": "The paper's GA", "recombination": "Recombination", "ars": "sb3-contrib's ARS"}
_MUTATION_ONLY = {"recombination": "False", "rerank_parents": "True", "n_record_episodes": "0"}
#: What turns a shipped entry, which recombines, into the paper's GA with settings tuned for that.
_PAPER = {
    "HalfCheetah-v5": {
        **_MUTATION_ONLY,
        "n_envs": "16",
        "population_size": "48",
        "n_parents": "3",
        "mutation_std": "lin_0.03",
        "n_elite_candidates": "8",
        "n_elite_episodes": "4",
        "max_episode_steps": "None",
    },
    "Swimmer-v5": {**_MUTATION_ONLY, "n_parents": "2", "n_elite_candidates": "4", "n_elite_episodes": "1"},
}


def runs(seeds: Iterable[int]) -> list[Run]:
    made = []
    for seed in seeds:
        for env, steps in STEPS.items():
            budget = {"n_timesteps": str(steps)}
            made += [
                Run("deep_ga", env, seed, "paper", budget | _PAPER[env]),
                Run("deep_ga", env, seed, "recombination", budget),
                Run("ars", env, seed, "ars", budget),
            ]
    return made


def belongs(cell: Cell) -> bool:
    """Tell whether a cell holds runs of this comparison, and not another variant under one of its labels."""
    return any(Run.of(record) in runs([record["seed"]]) for record in cell.records)
