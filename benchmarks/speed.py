"""Time the whole learn() of each algorithm beside its peers. Run it on a quiet Linux machine; see docs/speed.md."""

import argparse
import fnmatch
import gc
import json
import multiprocessing
import os
import pkgutil
import platform
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # Measure this checkout, whichever copy is installed.

from benchmarks import speed_rows  # noqa: E402
from benchmarks._commit import commit  # noqa: E402
from benchmarks._pages import write_block  # noqa: E402
from benchmarks.speed_rows import BARE, Contender, Row, Runner  # noqa: E402

RECORDS = ROOT / "benchmarks/speed_results"
PAGE = ROOT / "docs/speed.md"
PACKAGES = {
    *("torch", "numpy", "stable_baselines3", "sb3_contrib", "gymnasium", "mujoco", "envpool"),
    *("sbx-rl", "jax", "evotorch", "rltools", "onnxruntime"),
}

_runner: Runner  # of this process's contender


def start(contender: Contender, cores: int, warm_up_steps: int) -> None:
    global _runner
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    _runner = contender()
    _runner(warm_up_steps)  # which leaves JAX's and RLtools' compile time, and everyone's start-up, out


def stop() -> None:
    """Drop this process's contender, which ends its workers."""
    global _runner
    del _runner
    gc.collect()


def from_checkout(checkout: Path, contender: Contender) -> Runner:
    sys.path.insert(0, str(checkout))
    return contender()


def timed_run(steps: int, clock: Callable[[], float] = time.perf_counter) -> tuple[float, float]:
    """Return steps per second, and the process's peak resident memory so far in MB."""
    began = clock()
    taken = _runner(steps)
    return taken / (clock() - began), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(row: Row, repeats: int, scale: int, at_once: bool) -> dict[str, Any]:
    """
    Run the contenders in turn, ``repeats`` times, so that a change in the machine's load falls on all alike.

    :param at_once: Let them share their core instead, and count CPU time. Even a brief change then falls on all,
        which shows a difference of a few percent between contenders of about one speed.
    """
    results: dict[str, Any] = {name: {"steps_per_second": []} for name in row.contenders}
    clock = time.process_time if at_once else time.perf_counter
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in row.contenders}
        for name, process in processes.items():
            process.submit(start, row.contenders[name], row.cores, row.warm_up_steps).result()
        for _ in range(repeats):
            runs = {}
            for name, process in processes.items():
                runs[name] = process.submit(timed_run, row.steps * scale, clock)
                if not at_once:
                    runs[name].result()
            for name, run in runs.items():
                speed, results[name]["peak_mb"] = run.result()
                results[name]["steps_per_second"].append(round(speed, 1))
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "steps": row.steps * scale,
        "results": results,
        "commit": commit(),
        "processor": processor[1] if processor else platform.machine(),
        "versions": {each.name: each.version for each in metadata.distributions() if each.name in PACKAGES},
    }


def ratios(ours: dict[str, Any], peer: dict[str, Any]) -> list[float]:
    """Return our rate over the peer's, for each turn."""
    return [a / b for a, b in zip(ours["steps_per_second"], peer["steps_per_second"], strict=True)]


def table_lines(row: Row, record: dict[str, Any]) -> list[str]:
    (our_name, ours), *peers = record["results"].items()
    lines = []
    for name, result in [(our_name, ours), *peers]:
        turns = ratios(ours, result)
        cells = [
            f"`{row.name}`: {row.settings}" if result is ours else "",
            f"**{name}**" if result is ours else name,
            f"{statistics.median(result['steps_per_second']):,.0f}",
            "" if result is ours else f"{statistics.median(turns):.2f} ({min(turns):.2f} to {max(turns):.2f})",
            "" if name == BARE else f"{result['peak_mb']:.0f}",
        ]
        lines.append("| " + " | ".join(cells) + " |")
    return lines


def write_page(rows: list[Row]) -> None:
    lines = ["| Row | Contender | Steps/s | Ours ÷ this (range) | Peak MB |", "|---|---|--:|--:|--:|"]
    for row in rows:
        if (path := RECORDS / f"{row.name}.json").exists():
            lines += table_lines(row, json.loads(path.read_text()))
    write_block(PAGE, "speed table", "\n".join(lines))
    if (path := RECORDS / "predict-onnx.json").exists():
        write_block(ROOT / "docs/export.md", "call times", call_times(json.loads(path.read_text())))


def call_times(record: dict[str, Any]) -> str:
    lines = ["| One observation of HalfCheetah-v5, on one core | µs a call |", "|---|--:|"]
    for name, result in record["results"].items():
        lines.append(f"| {name} | {1e6 / statistics.median(result['steps_per_second']):.0f} |")
    return "\n".join(lines)


def main() -> None:
    modules = [
        import_module(f"{speed_rows.__name__}.{each.name}") for each in pkgutil.iter_modules(speed_rows.__path__)
    ]
    rows: list[Row] = [row for module in modules for row in getattr(module, "ROWS", ())]
    parser = argparse.ArgumentParser(description=__doc__, epilog="rows: " + ", ".join(row.name for row in rows))
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns, such as 'ppo-*' (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each contender (default: 3)")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the steps of each run")
    parser.add_argument("--ours-only", action="store_true", help="leave the peers out")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="time another checkout in place of the peers")
    parser.add_argument("--record", action="store_true", help="keep the figures and rewrite docs/speed.md's table")
    args = parser.parse_args()
    if min(args.repeats, args.scale) < 1:
        parser.error("--repeats and --scale must be at least 1")
    if args.record and (args.ours_only or args.beside):
        parser.error("--record needs the peers")
    if args.beside and not (args.beside / "sb3_extra").is_dir():
        parser.error(f"{args.beside} has no folder sb3_extra")
    for pattern in args.rows:
        if not fnmatch.filter([row.name for row in rows], pattern):
            parser.error(f"no row matches {pattern!r}; --help lists them")

    speed_rows.prepare_environment()
    for row in rows:
        if any(fnmatch.fnmatch(row.name, pattern) for pattern in args.rows):
            name, ours = next(iter(row.contenders.items()))
            other = {str(args.beside): partial(from_checkout, args.beside.resolve(), ours)} if args.beside else {}
            chosen = replace(row, contenders={name: ours, **other}) if args.ours_only or other else row
            record = measure(chosen, args.repeats, args.scale, at_once=bool(other) and row.cores == 1)
            print(*table_lines(row, record), sep="\n", flush=True)
            if args.record:
                RECORDS.mkdir(exist_ok=True)
                (RECORDS / f"{row.name}.json").write_text(json.dumps(record, indent=1) + "\n")
                write_page(rows)


if __name__ == "__main__":
    main()
