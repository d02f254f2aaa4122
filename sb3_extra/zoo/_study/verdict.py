"""What ``tune`` has found: whether the winner is really better, its config, and the table of trials."""

from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml

from sb3_extra.zoo._config.file import entry_text
from sb3_extra.zoo._logs.folders import read_record, record_text, write_bytes
from sb3_extra.zoo._markdown import table, text
from sb3_extra.zoo._study.runner import RunOutcome
from sb3_extra.zoo._study.statistics import gain
from sb3_extra.zoo._study.trials import FAILED, PRUNED, TrialRecord


class Verdict(NamedTuple):
    """:param winner: The trial with the highest mean on the fresh seeds. It may be the default."""

    winner: TrialRecord
    words: str


def judge(default: TrialRecord, finalists: list[TrialRecord], outcomes: list[RunOutcome]) -> Verdict:
    """Compare the finalists with the default on the fresh seeds. One that has failed on a seed cannot win."""

    def scores(trial: TrialRecord) -> list[float]:
        return [result.score for spec, result, *_ in outcomes if spec.name == trial.name and result is not None]

    failed = {spec.name for spec, result, *_ in outcomes if result is None}
    sound = [trial for trial in finalists if trial.name not in failed]
    if not sound:
        return Verdict(default, "No other trial could be checked on all the fresh seeds, so the default stays.")
    best, baseline = max(sound, key=lambda trial: fmean(scores(trial))), scores(default)
    mean, n_seeds = fmean(scores(best)), len(scores(best))
    facts = f"In the search {best.name} scored {best.score:.5g}. On {n_seeds} fresh seeds its mean is {mean:.5g}"
    if not baseline:
        return Verdict(best, f"{best.name} wins, because the default failed on every fresh seed. {facts}.")
    facts += f", and the default's is {fmean(baseline):.5g}."
    difference, interval = gain(scores(best), baseline, len(finalists))
    if difference <= 0:
        return Verdict(default, f"No trial is better than the default, so the default stays. {facts}")
    if interval is None:
        return Verdict(best, f"{best.name} is ahead, but one seed cannot show that it is better. {facts}")
    facts += f" The gain is {difference:.4g}, with a 95% interval from {interval[0]:.4g} to {interval[1]:.4g}."
    facts += " That interval allows for the few seeds, so trust it over the narrower ones in the tables."
    if interval[0] > 0:
        return Verdict(best, f"{best.name} is better than the default. {facts}")
    advice = "Run again with more --seeds to find out."
    return Verdict(best, f"{best.name} is ahead, but is not shown to be better than the default. {facts} {advice}")


def write_config(path: Path, outcome: RunOutcome, words: str) -> None:
    """Write the settings that a finished run trained with, as a config for its env."""
    assert outcome.result is not None
    spec = outcome.spec
    settings, flags = read_record(outcome.result.folder / spec.env_name / "config.yml"), spec.train_flags()
    if flags.n_timesteps > 0:
        settings["n_timesteps"] = flags.n_timesteps
    comments = [f"Settings for --algo {spec.algo}, from sb3-extra tune.", *words.replace(". ", ".\n").splitlines()]
    header = "".join(f"# {line}\n" for line in comments)
    write_bytes(path, (header + _config_text(spec.env, settings)).encode())


def _config_text(env_id: str, settings: dict[str, Any]) -> str:
    try:
        plain = entry_text(env_id, settings)
        if yaml.safe_load(plain)[env_id] == settings:
            return plain
    except yaml.YAMLError:
        pass
    return record_text(settings)  # It holds a class, a function or a tuple, which only this form keeps.


def trials_section(trials: list[TrialRecord], n_episodes: int) -> str:
    keys = list(dict.fromkeys(key for trial in trials for key in trial.changes))
    rows = [
        [text(trial.name), text(trial_summary(trial)), *(text(str(trial.changes.get(key, ""))) for key in keys)]
        for trial in trials
    ]
    note = (
        f"Each trial trained with one seed, and was scored on {n_episodes} episodes. The best of many such scores is "
        "partly luck, so only the fresh seeds above count. A pruned trial was stopped early, because it was behind the "
        "other trials at the same step. An empty cell keeps the default's value."
    )
    return f"## Trials\n\n{note}\n\n{table(['Trial', 'Score', *map(text, keys)], rows)}"


def trial_summary(trial: TrialRecord) -> str:
    if trial.state == FAILED:
        return f"failed: {trial.error}"
    if trial.state == PRUNED:
        return f"pruned at {trial.evaluations[-1]:.5g}"
    return "unfinished" if trial.score is None else f"{trial.score:.5g}"
