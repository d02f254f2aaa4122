"""Time per step and memory per env of PPO's whole learn(), at ten times the envs. Run it on a quiet Linux machine."""

import argparse
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks import speed  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from benchmarks.speed_rows import (  # noqa: E402
    Contender,
    Maker,
    learner,
    make_envs,
    make_pool,
    parallel,
    prepare_environment,
)

N_STEPS = 256
ESTIMATED_CORES = (2, 16, 64)


class Setup(NamedTuple):
    name: str
    envs: Maker
    env_id: str
    sizes: tuple[int, int]
    cores: int = 1
    n_epochs: int = 2

    def contender(self, n_envs: int) -> Contender:
        settings: dict[str, Any] = {"n_steps": N_STEPS, "n_epochs": self.n_epochs, "batch_size": 256}
        return learner("sb3_extra.PPO", self.env_id, n_envs, envs=self.envs, **settings)


SETUPS = [
    Setup("DummyVecEnv", make_envs, "CartPole-v1", (64, 640)),
    Setup("EnvPool", make_pool, "CartPole-v1", (64, 640)),
    Setup("ParallelVecEnv", parallel.make_parallel, "Pendulum-v1", (16, 160), cores=2, n_epochs=4),
    Setup("ParallelVecEnv", parallel.make_parallel, "HalfCheetah-v5", (16, 160), cores=2, n_epochs=4),
]


def peak_memory() -> float:
    """Return the sum of the peaks of this process and its workers, in MB."""
    pids = ["self", *(each.pid for each in multiprocessing.active_children())]
    statuses = [Path(f"/proc/{pid}/status") for pid in pids]
    return sum(int(re.findall(r"VmHWM:\s*(\d+)", each.read_text())[0]) for each in statuses) * 1024 / 1e6


def fixed_memory(setup: Setup) -> float:
    """Train on one env in each process, and return the peak in MB: what the libraries take, with any envs."""
    speed.start(setup.contender(setup.cores), setup.cores, 1)
    return peak_memory()


def measure(setup: Setup, repeats: int) -> list[str]:
    """Return a table's lines. The sizes take turns, so that a change in load falls on both."""
    times: dict[int, list[float]] = {n_envs: [] for n_envs in setup.sizes}
    with ExitStack() as stack:
        context, fixed = multiprocessing.get_context("spawn"), {}
        processes = {n_envs: stack.enter_context(ProcessPoolExecutor(1, context)) for n_envs in setup.sizes}
        for n_envs, process in processes.items():
            fixed[n_envs] = process.submit(fixed_memory, setup).result()
            process.submit(speed.stop).result()
            process.submit(speed.start, setup.contender(n_envs), setup.cores, 1).result()
        for _ in range(repeats):
            for n_envs, process in processes.items():
                times[n_envs].append(1e6 / process.submit(speed.timed_run, max(setup.sizes) * N_STEPS).result()[0])
        peaks = {n_envs: process.submit(peak_memory).result() for n_envs, process in processes.items()}
    return [
        f"| {setup.name} | {setup.env_id} | {setup.cores} | {n_envs} | {statistics.median(times[n_envs]):.1f} | "
        f"{peaks[n_envs]:.0f} | {(peaks[n_envs] - fixed[n_envs]) * 1e3 / (n_envs - setup.cores):.0f} |"
        for n_envs in setup.sizes
    ]


def serial_share(env_id: str, repeats: int) -> float:
    """Return the share of a one-process ``learn`` on 160 envs that is not spent stepping them."""
    import sb3_extra

    env = parallel.make_parallel(env_id, 160, n_processes=1)
    n_steps = 16 if env_id == parallel.SLOW_ENV else 64  # A step's costs do not depend on the rollout's length.
    model = sb3_extra.PPO("MlpPolicy", env, seed=0, device="cpu", **{**parallel.SETTINGS, "n_steps": n_steps}).learn(1)
    group, stepping, shares = env._local, [], []
    step = group.step

    def timed_step(*arguments: Any) -> Any:
        began = time.perf_counter()
        result = step(*arguments)
        stepping.append(time.perf_counter() - began)
        return result

    group.step = timed_step
    for _ in range(repeats):
        stepping.clear()
        began = time.perf_counter()
        model.learn(1, reset_num_timesteps=False)
        shares.append(1 - sum(stepping) / (time.perf_counter() - began))
    return statistics.median(shares)


def size_table(names: list[str], repeats: int) -> list[str]:
    lines = ["| VecEnv | Env | Cores | n_envs | µs per step | Peak MB | kB per env |", "|---|---|--:|--:|--:|--:|--:|"]
    return lines + [line for setup in SETUPS if setup.name in names for line in measure(setup, repeats)]


def estimate_table(repeats: int) -> list[str]:
    """By Amdahl's law."""
    headings = "".join(f" Estimate, {cores} cores |" for cores in ESTIMATED_CORES)
    lines = [f"| Env | Measured serial share |{headings}", "|---|--:|" + "--:|" * len(ESTIMATED_CORES)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        for env_id in ("Pendulum-v1", "HalfCheetah-v5", parallel.SLOW_ENV):
            share = process.submit(serial_share, env_id, repeats).result()
            estimates = "".join(f" {1 / (share + (1 - share) / cores):.1f} |" for cores in ESTIMATED_CORES)
            lines.append(f"| {env_id} | {share:.1%} |{estimates}")
    return lines


def main() -> None:
    tables = {
        "one-core": lambda repeats: size_table(["DummyVecEnv", "EnvPool"], repeats),
        "parallel": lambda repeats: size_table(["ParallelVecEnv"], repeats),
        "estimate": estimate_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables), help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each size (default: 3)")
    parser.add_argument("--record", action="store_true", help="rewrite these tables in docs/speed.md")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    prepare_environment()
    for name in args.tables:
        table = "\n".join(tables[name](args.repeats))
        print(table, end="\n\n", flush=True)
        if args.record:
            write_block(speed.PAGE, f"{name} table", table)


if __name__ == "__main__":
    main()
