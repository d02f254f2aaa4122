"""Time per step and memory per env of PPO's whole learn(), at 64 and at 640 envs. Run it on a quiet Linux machine."""

import argparse
import multiprocessing
import resource
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # Measure this checkout, whichever copy is installed.

from benchmarks import speed
from benchmarks.speed_rows import Contender, Maker, learner, make_envs, make_pool, prepare_environment

ENV, SIZES, N_STEPS = "CartPole-v1", (64, 640), 256
MAKERS = {"DummyVecEnv": make_envs, "EnvPool": make_pool}


def contender(n_envs: int, envs: Maker) -> Contender:
    return learner("sb3_extra.PPO", ENV, n_envs, envs=envs, n_steps=N_STEPS, n_epochs=2, batch_size=256)


def fixed_memory(envs: Maker) -> float:
    """Train on one env, and return the peak in MB: what the libraries take, however many envs follow."""
    speed.start(contender(1, envs), 1, 1)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(envs: Maker, repeats: int) -> dict[int, tuple[float, float]]:
    """Return µs per step and kB per env. The sizes take turns, so that a change in load falls on both."""
    runs: dict[int, list[tuple[float, float]]] = {n_envs: [] for n_envs in SIZES}
    with ExitStack() as stack:
        context, fixed = multiprocessing.get_context("spawn"), {}
        processes = {n_envs: stack.enter_context(ProcessPoolExecutor(1, context)) for n_envs in SIZES}
        for n_envs, process in processes.items():
            fixed[n_envs] = process.submit(fixed_memory, envs).result()
            process.submit(speed.start, contender(n_envs, envs), 1, 1).result()
        for _ in range(repeats):
            for n_envs, process in processes.items():
                rate, peak = process.submit(speed.timed_run, max(SIZES) * N_STEPS).result()
                runs[n_envs].append((1e6 / rate, (peak - fixed[n_envs]) * 1e3 / n_envs))
    return {n_envs: (statistics.median(time for time, _ in each), each[-1][1]) for n_envs, each in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each size (default: 3)")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    prepare_environment()
    print("| Envs | n_envs | µs per step | kB per env |\n|---|--:|--:|--:|")
    for name, envs in MAKERS.items():
        for n_envs, (time, memory) in measure(envs, args.repeats).items():
            print(f"| {name} | {n_envs} | {time:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
