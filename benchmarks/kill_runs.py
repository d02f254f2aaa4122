"""Kill runs at random moments, with SIGKILL and SIGTERM, and check that each resumes to its budget unharmed."""

import argparse
import contextlib
import hashlib
import io
import multiprocessing
import os
import pickle
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # This checkout, whichever copy is installed.

import numpy as np
from stable_baselines3.common.monitor import load_results

import sb3_extra
from sb3_extra.zoo import cli
from sb3_extra.zoo._catalog import CLASS_NAMES
from sb3_extra.zoo._logs.checkpoints import find_statistics

ENV, N_ENVS, BUDGET, PERIOD, EPISODE, ROLLOUT = "Pendulum-v1", 2, 768, 128, 10, 32
# Saving and evaluating take much of such a run, so many kills land in them.
FLAGS = f"--env {ENV} -n {BUDGET} --eval-freq {PERIOD} --eval-episodes 2 --save-replay-buffer"
FLAGS += f" --verbose 0 --device cpu --env-kwargs max_episode_steps:{EPISODE} -params n_envs:{N_ENVS} normalize:true"
SETTINGS = {
    "acer": "n_steps:16 learning_starts:64 buffer_size:1000 replay_ratio:1",
    "ppo_penalty": "n_steps:16 batch_size:16 n_epochs:1",
    "deep_ga": "population_size:4 n_parents:2 n_elite_candidates:2 n_elite_episodes:1 n_eval_episodes:1",
}
# A kill that the clock times all but never falls between two renames, so some wait for one.
KINDS = ["SIGKILL", "SIGTERM", "SIGKILL at a rename"]
N_RENAMES = 25


def fingerprint(model: Any, normalizer: Any) -> str:
    numbers = [model.policy.parameters_to_vector(), normalizer.obs_rms.mean, normalizer.ret_rms.var]
    return f"{model.num_timesteps}:{hashlib.sha256(b''.join(np.asarray(n).tobytes() for n in numbers)).hexdigest()}"


def _noting(method: Any, path: Path) -> Any:
    def call(model: Any, *args: Any, **kwargs: Any) -> Any:
        with path.open("a") as notes:
            print(fingerprint(model, model.get_vec_normalize_env()), file=notes)
        return method(model, *args, **kwargs)

    return call


def _command(algo: str, words: list[str], folder: Path, fatal_rename: int | None) -> None:
    """Run a command, noting which weights and statistics were live together at each save and at the start."""
    algorithm, run = getattr(sb3_extra, CLASS_NAMES[algo]), folder / algo / f"{ENV}_1"
    algorithm.save = _noting(algorithm.save, folder / "save.txt")
    algorithm.learn = _noting(algorithm.learn, folder / "learn.txt")
    renames = []

    def die_at_a_rename(event: str, arguments: tuple) -> None:
        if event == "os.rename" and (run / ENV / "config.yml").exists():
            renames.append(arguments)
            if len(renames) == fatal_rename:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die_at_a_rename)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with (folder / "output.txt").open("a", buffering=1) as output:
        sys.stdout = sys.stderr = output
        cli.main(words)


class Trial:
    """One run in a folder of its own. Each command is a fork of this process, which saves the seconds of imports."""

    def __init__(self, algo: str, seed: int, folder: Path) -> None:
        self.algo, self.folder, self.run = algo, folder, folder / algo / f"{ENV}_1"
        self.train = ["train", *f"--algo {algo} --seed {seed} {FLAGS} {SETTINGS[algo]}".split(), "-f", str(folder)]
        self.resume = ["resume", str(self.run)]

    def command(self, words: list[str], kind: str = "", seconds: float = 0.0, rename: int = 0) -> tuple[int, float]:
        """Run a command, and kill it that long after its run has a config. Return its status and that part's time."""
        arguments = (self.algo, words, self.folder, rename if kind == KINDS[2] else None)
        process = multiprocessing.get_context("fork").Process(target=_command, args=arguments)
        process.start()
        while process.is_alive() and not (self.run / ENV / "config.yml").exists():
            time.sleep(0.001)
        start = time.monotonic()
        if kind in KINDS[:2]:
            process.join(seconds)
            (process.kill if kind == "SIGKILL" else process.terminate)()
        process.join(120)
        process.kill()
        return process.exitcode, time.monotonic() - start

    def notes(self, method: str) -> list[str]:
        path = self.folder / f"{method}.txt"
        return path.read_text().split() if path.exists() else []

    def load(self, path: Path) -> Any:
        return getattr(sb3_extra, CLASS_NAMES[self.algo]).load(path, device="cpu")

    def check_pairs(self) -> None:
        for path in self.run.glob("*.zip"):
            statistics = pickle.loads(find_statistics(path).read_bytes())
            assert fingerprint(self.load(path), statistics) in self.notes("save"), f"{path} has other statistics"
        resumed = [each for each in self.notes("learn") if not each.startswith("0:")]
        assert set(resumed) <= set(self.notes("save")), "the run went on with other statistics"

    def check_finished(self) -> None:
        self.check_pairs()
        assert list(self.run.parent.iterdir()) == [self.run]
        assert not [*self.run.rglob("*.partial"), *self.run.rglob("*.new.pkl")]
        model, n_starts = self.load(self.run / f"{ENV}.zip"), len(self.notes("learn"))
        steps = model.num_timesteps
        assert BUDGET <= steps < BUDGET + ROLLOUT
        statistics = pickle.loads((self.run / ENV / "vecnormalize.pkl").read_bytes())
        assert fingerprint(model, statistics) in self.notes("save")
        with np.load(self.run / "evaluations.npz") as evaluations:
            assert evaluations["timesteps"].tolist() == list(range(PERIOD, BUDGET + 1, PERIOD))
            assert self.load(self.run / "best_model.zip").num_timesteps % PERIOD == 0
        # Each start loses the episodes, and the rollout, that were under way.
        assert steps - n_starts * N_ENVS * EPISODE <= load_results(str(self.run))["l"].sum() <= steps
        if self.algo != "deep_ga":
            assert steps < statistics.obs_rms.count <= steps + (n_starts + 1) * N_ENVS
        if self.algo == "acer" and "an empty one" not in (self.folder / "output.txt").read_text():
            model.load_replay_buffer(self.run / "replay_buffer.pkl")
            assert steps - n_starts * ROLLOUT <= len(model.replay_buffer) <= steps


def duration(algo: str) -> float:
    """Return the seconds that a run takes if it is left alone."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(Trial(algo, 0, Path(first)).train)  # In this process, so that the forks find all imported.
        trial = Trial(algo, 0, Path(second))
        status, seconds = trial.command(trial.train)
        assert status == 0, (trial.folder / "output.txt").read_text()
        trial.check_finished()
    return seconds


def kill_and_resume(algo: str, kind: str, seed: int, seconds: float) -> str:
    """Kill a run, a third of the time its resumption too, and finish it. Return what the first kill left."""
    draw = random.Random(seed)
    while True:
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(algo, seed, Path(folder))
            status, _ = trial.command(trial.train, kind, draw.uniform(0, seconds), draw.randint(1, N_RENAMES))
            if status == 0:  # The run had ended, so this was no kill.
                continue
            try:
                assert status in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)
                is_mid_save = any(trial.run.rglob("*.partial")) or any(trial.run.rglob("*.new.pkl"))
                has_model = any(trial.run.glob("*.zip"))
                if kind == "SIGTERM" and trial.notes("learn"):
                    assert (trial.run / f"{ENV}.zip").exists()
                trial.check_pairs()
                if draw.random() < 1 / 3:
                    trial.command(trial.resume, kind, draw.uniform(0, seconds / 2), draw.randint(1, N_RENAMES // 3))
                    trial.check_pairs()
                assert trial.command(trial.resume)[0] == 0
                trial.check_finished()
            except AssertionError as error:
                output = (trial.folder / "output.txt").read_text()
                raise AssertionError(f"{algo}, {kind}, seed {seed}: {error}\n{output}") from error
            return "in a save" if is_mid_save else "with a checkpoint" if has_model else "before any checkpoint"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moments", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seconds = {algo: duration(algo) for algo in SETTINGS}
    seen: Counter[tuple[str, str]] = Counter()
    for seed in range(args.first_seed, args.first_seed + args.moments):
        algo, kind = list(SETTINGS)[seed % 3], KINDS[seed // 3 % 3]
        seen[kind, left := kill_and_resume(algo, kind, seed, seconds[algo])] += 1
        print(f"{seed}: {algo}, {kind}, {left}: resumed", flush=True)
    for (kind, left), count in sorted(seen.items()):
        print(f"{count:4} {kind}, {left}")
    print(f"All {args.moments} runs reached their budget with matching statistics ({sum(os.times()[:4]):.0f} s CPU)")


if __name__ == "__main__":
    main()
