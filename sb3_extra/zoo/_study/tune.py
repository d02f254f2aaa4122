"""The ``tune`` command: search, check the best trials on fresh seeds, and write the winner as a config."""

import argparse
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from sb3_extra.zoo._config.requested import budget_of, requested_entry, settings_of
from sb3_extra.zoo._credentials import without_credentials
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._logs.checkpoints import REPLAY_BUFFER
from sb3_extra.zoo._logs.folders import locked
from sb3_extra.zoo._markdown import text
from sb3_extra.zoo._study import shared
from sb3_extra.zoo._study.data_files import recorded_digests
from sb3_extra.zoo._study.identity import run_key
from sb3_extra.zoo._study.report import write_study
from sb3_extra.zoo._study.runner import Runner, RunOutcome
from sb3_extra.zoo._study.runs import RunSpec
from sb3_extra.zoo._study.trials import FAILED, PRUNED, RUNNING, SCORED, Search, TrialRecord, trials_file
from sb3_extra.zoo._study.verdict import judge, trial_summary, trials_section, write_config
from sb3_extra.zoo._training.draws import require_search_space, shown

TRIALS_FOLDER = "trials"
# Trials train with the seeds from here on, so that those of --seeds are fresh.
_FIRST_TRIAL_SEED = 1_000_000
_TRIAL_EPISODES = 10


def tune(words: list[str]) -> None:
    args, flags = _parser().parse_known_args(words)
    folder, seeds = args.log_folder, list(dict.fromkeys(args.seeds))
    default = RunSpec(args.algo, args.env, 0, folder, tuple(flags), args.score_episodes, args.stochastic)
    shared.check_flags("tune", [default])
    if max(seeds) >= _FIRST_TRIAL_SEED:
        raise UsageError(f"--seeds must be below {_FIRST_TRIAL_SEED}, where those of the trials begin")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, f"{folder} is in use by another tune"), shared.running(args) as runner:
        tuning = _Tuning.open(args, default, runner)
        tuning.run_trials()
        trials, finalists = tuning.search.trials, tuning.search.best(args.finalists)
        checked = [trials[0], *finalists]
        shared.tell(f"Training {', '.join(trial.name for trial in checked)} on {len(seeds)} fresh seeds")
        specs = [replace(_with_changes(default, each), seed=seed) for seed in seeds for each in checked]
        outcomes = shared.run_with_progress(runner, specs)
    _conclude(args, words, tuning, finalists, sorted(outcomes, key=lambda each: specs.index(each.spec)))


def _conclude(
    args: argparse.Namespace,
    words: list[str],
    tuning: "_Tuning",
    finalists: list[TrialRecord],
    outcomes: list[RunOutcome],
) -> None:
    trials, config = tuning.search.trials, args.log_folder / "best.yml"
    verdict = judge(trials[0], finalists, outcomes)
    won = [each for each in outcomes if each.spec.name == verdict.winner.name and each.result is not None]
    lead = text(verdict.words)
    config.unlink(missing_ok=True)
    if won:
        write_config(config, won[0], verdict.words)
        lead += f" The settings of {text(verdict.winner.name)} are in [best.yml](best.yml)."
    command, end = shared.command_line("tune", words), trials_section(trials, tuning.n_episodes)
    tables = write_study(outcomes, args.log_folder, command, "Tuning", lead, end)
    shared.tell(f"\n{tables}\n\n{verdict.words}\n\nWrote {args.log_folder / 'report.md'}")
    if won:
        shared.tell(f"Wrote {config}, for --conf-file")
    if n_failed := sum(outcome.result is None for outcome in outcomes):
        raise UsageError(f"{n_failed} of {len(outcomes)} runs on fresh seeds failed; the same command tries them again")


def _with_changes(default: RunSpec, trial: TrialRecord) -> RunSpec:
    changes = [f"{key}:{value!r}" for key, value in trial.changes.items()]
    flags = (*default.flags, "--hyperparams", *changes) if changes else default.flags
    return replace(default, flags=flags, variant=trial.name, subfolder=trial.name)


@dataclass
class _Tuning:
    """Keeps the runner busy with trials, and stops those that the search prunes."""

    args: argparse.Namespace
    default: RunSpec
    runner: Runner
    search: Search
    eval_freq: int
    pruned_runs: dict[int, Path] = field(default_factory=dict)

    @classmethod
    def open(cls, args: argparse.Namespace, default: RunSpec, runner: Runner) -> "_Tuning":
        require_search_space(args.algo)
        flags = default.train_flags()
        if flags.storage and not flags.study_name:
            raise UsageError("tune keeps its trials in its folder, and takes no --storage for them")
        # Trials of another env, budget or entry say nothing about this one, so each has a file of its own.
        name = f"{run_key(flags)}-sampled" if args.stochastic else run_key(flags)
        settings = settings_of(requested_entry(flags), args.algo)
        flags.seed, flags.n_evaluations = args.seed, args.n_evaluations
        flags.n_startup_trials = args.n_startup_trials or min(max(args.trials // 4, 3), 10)
        search = Search(trials_file(args.log_folder / TRIALS_FOLDER, name), flags, settings)
        return cls(args, default, runner, search, max(budget_of(flags, settings) // args.n_evaluations, 1))

    @property
    def n_episodes(self) -> int:
        return min(self.default.n_episodes, _TRIAL_EPISODES)

    def run_trials(self) -> None:
        unfinished = [trial for trial in self.search.trials if trial.state == RUNNING]
        try:
            while unfinished or len(self.search.trials) < self.args.trials or self.runner.active:
                while self.runner.has_room and (unfinished or len(self.search.trials) < self.args.trials):
                    trial = unfinished.pop(0) if unfinished else self.search.new_trial()
                    if (outcome := self.runner.start(self._spec(trial))) is not None:
                        self._take(outcome)
                for outcome in self.runner.collect():
                    self._take(outcome)
                self._prune()
        except KeyboardInterrupt:
            raise UsageError(f"stopped after {self._progress()} trials; the same command goes on") from None

    def _spec(self, trial: TrialRecord) -> RunSpec:
        spec = _with_changes(self.default, trial)
        flags = (*spec.flags, f"--eval-freq={self.eval_freq}")
        seed = _FIRST_TRIAL_SEED + trial.number
        return replace(spec, seed=seed, flags=flags, n_episodes=self.n_episodes, subfolder=TRIALS_FOLDER)

    def _trial_of(self, spec: RunSpec) -> TrialRecord:
        return self.search.trials[spec.seed - _FIRST_TRIAL_SEED]

    def _prune(self) -> None:
        for run in self.runner.active:
            trial = self._trial_of(run.spec)
            if trial.state == RUNNING and self.search.should_prune(trial, _evaluations(run.folder)):
                run.stop()
                self.pruned_runs[trial.number] = run.folder
                self._end(trial, PRUNED)

    def _take(self, outcome: RunOutcome) -> None:
        trial = self._trial_of(outcome.spec)
        if trial.state == PRUNED:  # It has saved itself for a ``resume`` that will not come, and buffers are large.
            (self.pruned_runs.pop(trial.number) / REPLAY_BUFFER).unlink(missing_ok=True)
            return
        if outcome.result is not None:
            self.search.should_prune(trial, _evaluations(outcome.result.folder))
            trial.run = outcome.result.folder.relative_to(outcome.spec.log_folder).as_posix()
            trial.data = recorded_digests(outcome.result.folder)
            self._end(trial, SCORED, outcome.result.score)
        elif trial.number == 0:  # The cause is then not in the draws, and every trial would fail.
            raise UsageError(f"the first trial, which changes no setting, {shared.summary(outcome)}")
        else:
            self._end(trial, FAILED, error=without_credentials(outcome.error))

    def _end(self, trial: TrialRecord, state: str, score: float | None = None, error: str = "") -> None:
        self.search.end(trial, state, score, error)
        scores = [each.score for each in self.search.trials if each.score is not None]
        best = f" (best {max(scores):.5g})" if scores else ""
        shared.tell(f"[{self._progress()}] {trial.name}: {trial_summary(trial)}{best} {shown(trial.changes)}".strip())

    def _progress(self) -> str:
        n_ended = sum(trial.state != RUNNING for trial in self.search.trials)
        return f"{n_ended}/{max(self.args.trials, len(self.search.trials))}"


def _evaluations(run: Path) -> list[float]:
    """Return the mean return of each of a run's evaluations so far."""
    path = (run / "evaluations.npz").absolute()
    with suppress(OSError, ValueError, zipfile.BadZipFile):
        status = path.stat()
        return _read_evaluations(path, (status.st_mtime_ns, status.st_size))
    return []


@lru_cache(maxsize=1024)
def _read_evaluations(path: Path, _version: tuple[int, int]) -> list[float]:
    """Each version is read once: on Windows, the run could not replace the file while it is open here."""
    with np.load(path) as saved:
        return saved["results"].mean(axis=1).tolist()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sb3-extra tune",
        description="Search for settings with Optuna, starting from the config's entry. Then train the best trials and "
        "that entry on fresh seeds, and write the winner as best.yml. The same command goes on after a stop.",
        allow_abbrev=False,
    )
    add, positive = parser.add_argument, shared.positive
    add("--algo", required=True, help="ours or Zoo's")
    add("--env", required=True)
    trials_help = "in all, with those of earlier commands (default: 30)"
    add("--trials", "--n-trials", "--max-total-trials", type=positive, default=30, help=trials_help)
    add("--finalists", type=positive, default=3, help="the best trials that are checked (default: 3)")
    add("--seeds", nargs="+", type=shared.seed_number, default=range(5), help="for that check (default: 0 1 2 3 4)")
    add("--seed", type=shared.seed_number, default=0, help="of the draws (default: 0)")
    add("--n-evaluations", type=positive, default=5, help="of a trial, at which it may be pruned (default: 5)")
    add("--n-startup-trials", type=positive, help="random and not pruned (default: a quarter, from 3 to 10)")
    shared.add_study_flags(parser, "tuning")
    return parser
