"""One setting for every task: who takes part, on which tasks, and the tables of their scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sb3_extra.zoo._config.defaults import FOR_CHOICES, FOR_TABLES
from sb3_extra.zoo._markdown import table
from sb3_extra.zoo._study.statistics import N_RESAMPLES, Estimate, interquartile_mean

from .cells import Cell, gather
from .records import UNTUNED, Record, Run
from .tasks import ENVS

#: CleanRL's PPO at 1M steps, from its documentation. Settings are chosen on these nine tasks alone.
TUNING_TASKS = {
    "BallInCupCatch-v1": 901,
    "CartpoleSwingup-v1": 641,
    "CartpoleSwingupSparse-v1": 51,
    "CheetahRun-v1": 433,
    "FingerSpin-v1": 590,
    "HopperStand-v1": 3,
    "PendulumSwingup-v1": 243,
    "ReacherEasy-v1": 626,
    "WalkerWalk-v1": 393,
}
HELD_OUT_TASKS = {
    "AcrobotSwingup-v1": 28,
    "CartpoleBalance-v1": 855,
    "CartpoleBalanceSparse-v1": 1000,
    "FingerTurnEasy-v1": 180,
    "FingerTurnHard-v1": 61,
    "HopperHop-v1": 1,
    "ReacherHard-v1": 444,
    "WalkerRun-v1": 126,
    "WalkerStand-v1": 564,
}
DM_CONTROL = {**HELD_OUT_TASKS, **TUNING_TASKS}
#: CleanRL's scores are from the -v4 tasks.
GYMNASIUM = {"HalfCheetah-v5": 1443, "Hopper-v5": 2383, "Walker2d-v5": 2288, "LunarLander-v3": None, "Taxi-v4": None}
ON_ENVPOOL = {"batched": "envpool", "policy": "MultiInputPolicy"}
_FOR_DISCRETE_ACTIONS = {"Taxi-v4": FOR_TABLES, "LunarLander-v3": FOR_CHOICES}
#: Seeds that a later change of the settings has seen, and those that take their place.
_REPLACED_SEEDS = {
    ("acer", "LunarLander-v3", 10): 13,
    **{("ppo_penalty", "Taxi-v4", seed): seed + 5 for seed in range(10, 15)},
}
CLEANRL = "*CleanRL's PPO*"


class Contender(NamedTuple):
    algo: str
    label: str
    overrides: dict[str, str]

    def run(self, env: str, seed: int) -> Run:
        seed = _REPLACED_SEEDS.get((self.algo, env, seed), seed)
        overrides = {**self._for_spaces(env), **self.overrides}
        if env == "Taxi-v4" and "normalize" in overrides:  # VecNormalize refuses Discrete observations.
            overrides["normalize"] = "dict(norm_obs=False)"
        return Run(self.algo, env, seed, self.label, overrides)

    def has_made(self, record: Record) -> bool:
        """Tell whether a record is of a run that this contender would make today."""
        return Run.of(record) == self.run(record["env"], record["seed"])

    def _for_spaces(self, env: str) -> dict[str, str]:
        """The command fits only a shipped file to an env's spaces, and a run has a copy of its entry."""
        if env in DM_CONTROL:
            return ON_ENVPOOL
        if self.label == UNTUNED:
            return {key: str(value) for key, value in _FOR_DISCRETE_ACTIONS.get(env, {}).get(self.algo, {}).items()}
        return {}


CONTENDERS = {
    **{algo: Contender(algo, UNTUNED, {}) for algo in ("ppo_extra", "ppo_penalty", "trpo_extra", "acer")},
    "sb3": Contender("ppo_extra", "sb3-defaults", {}),
    "sb3-normalized": Contender("ppo_extra", "sb3-defaults-normalized", {"normalize": "True"}),
}
_TITLES = {"sb3": "PPO at SB3's defaults", "sb3-normalized": "The same under `VecNormalize`"}


def runs(names: Iterable[str], envs: Iterable[str], seeds: Iterable[int]) -> list[Run]:
    """Return the runs seed by seed, so that a benchmark that is stopped has whole seeds."""
    made = (CONTENDERS[name].run(env, seed) for seed in seeds for name in names for env in envs)
    return list({str(run): run for run in made}.values())  # A replaced seed may also be asked for by its own number.


def current_cells(records: Iterable[Record]) -> list[Cell]:
    """Gather the records, but for those whose settings for the spaces have changed since."""
    return gather([record for record in records if any(each.has_made(record) for each in CONTENDERS.values())])


def in_place_of_tuned(cells: list[Cell]) -> list[Cell]:
    """Return the cells of the tuned tables' tasks on which an algorithm has only its ``default`` entry."""
    return [
        replace(cell, label="", is_untuned=True)
        for cell in cells
        if cell.label == UNTUNED and cell.env in ENVS and not Run(cell.algo, cell.env, seed=0).has_tuned_entry()
    ]


def across_tasks(scores: list[list[float]], statistic: Callable[..., np.ndarray]) -> Estimate:
    """
    Return a statistic of all runs, with its stratified bootstrap interval (Agarwal et al. 2021, arXiv 2108.13264).

    :param scores: For each task, the scores of the same number of seeds. Each task's are resampled on their own.
    """
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(np.sort(each), (N_RESAMPLES, len(each))) for each in scores])
    low, high = np.percentile(statistic(resampled, axis=-1), [2.5, 97.5]).tolist()
    return Estimate(float(statistic(np.ravel(scores), axis=-1)), (low, high) if len(scores[0]) > 1 else None)


def _by_contender(cells: list[Cell]) -> Iterator[tuple[str, dict[str, Cell]]]:
    """Yield the title of each contender that has runs, and its cells by task."""
    for name, contender in CONTENDERS.items():
        own = {each.env: each for each in cells if (each.algo, each.label) == contender[:2] and each.records}
        if own:
            yield _TITLES.get(name, f"`{name}`"), own


def _whole_seeds(own: dict[str, Cell]) -> list[int]:
    """Return the seeds that have run on all dm_control tasks. Only those count in a mean over tasks."""
    seeds = [{record["seed"] for record in own[env].records} if env in own else set() for env in DM_CONTROL]
    return sorted(set.intersection(*seeds))


def _spelt(estimate: Estimate) -> str:
    interval = "" if estimate.interval is None else " [{:.0f}, {:.0f}]".format(*estimate.interval)
    return f"{estimate.value:.0f}{interval}"


def summary(cells: list[Cell]) -> str:
    """One row a contender, with its scores over all dm_control tasks and over the held-out ones."""
    rows = []
    for title, own in _by_contender(cells):
        if not (seeds := _whole_seeds(own)):
            continue
        records = {env: [each for each in own[env].records if each["seed"] in seeds] for env in DM_CONTROL}
        scores = {env: [each["mean"] for each in group] for env, group in records.items()}
        estimates = [
            across_tasks([scores[env] for env in tasks], statistic)
            for tasks in (DM_CONTROL, HELD_OUT_TASKS)
            for statistic in (np.mean, interquartile_mean)
        ]
        cpu_seconds = fmean(each["cpu_seconds"] for group in records.values() for each in group)
        rows.append([title, *map(_spelt, estimates), str(len(seeds)), f"{cpu_seconds:.0f} s"])
    published = [f"{fmean(tasks.values()):.0f}" for tasks in (DM_CONTROL, HELD_OUT_TASKS)]
    rows.append([CLEANRL, published[0], "", published[1], "", "", ""])
    return table(["Settings", "All 18: mean", "IQM", "Held-out 9: mean", "IQM", "Seeds", "CPU a run"], rows)


def by_task(cells: list[Cell], published: dict[str, int] | dict[str, int | None]) -> str:
    """One row a task, with the mean of each contender's seeds, and the lowest and the highest."""
    columns = {title: own for title, own in _by_contender(cells) if not own.keys().isdisjoint(published)}
    rows = [
        [env, *(_mean_and_range(own.get(env)) for own in columns.values()), "" if score is None else str(score)]
        for env, score in published.items()
    ]
    return table(["Task", *columns, CLEANRL], rows)


def _mean_and_range(cell: Cell | None) -> str:
    if cell is None:
        return "not measured"
    scores = [record["mean"] for record in cell.records]
    digits = int(cell.env == "Taxi-v4")  # Its best return is about 8.
    spread = f" ({min(scores):.{digits}f} to {max(scores):.{digits}f})" if len(scores) > 1 else ""
    return f"{fmean(scores):.{digits}f}{spread}"
