"""The ``benchmark`` command: RL Zoo's table of the scores of every agent in a log folder."""

import argparse
import glob
import shutil
from pathlib import Path

from huggingface_sb3 import EnvironmentName, ModelName
from stable_baselines3.common.monitor import load_results

from sb3_extra.zoo._commands.download import download
from sb3_extra.zoo._commands.enjoy import enjoy_parser, play
from sb3_extra.zoo._config.requested import budget_of
from sb3_extra.zoo._errors import UsageError, describe
from sb3_extra.zoo._logs.folders import read_record, write_bytes
from sb3_extra.zoo._markdown import table, text
from sb3_extra.zoo._playing.saved import PUBLISHED_AGENTS, find_model
from sb3_extra.zoo._rl_zoo import get_hf_trained_models

_COLUMNS = ["algo", "env_id", "mean_reward", "std_reward", "n_timesteps", "eval_timesteps", "eval_episodes"]
_HEADER = """## Performance of trained agents

Each agent was trained for `n_timesteps`, and played for `eval_timesteps`. Actions are deterministic, except on Atari
and MiniGrid. A row is one run, so it does not say which algorithm is better; `sb3-extra compare` does.
"""


def benchmark(words: list[str]) -> None:
    args = _parser().parse_args(words)
    local = {(path.parts[-4], read_record(path)["env"]) for path in args.log_dir.glob("*/*/*/args.yml")}
    published = set(get_hf_trained_models().values()) if args.hub else set()
    if not (local or published):
        raise UsageError(f"there are no trained models in {args.log_dir}; give the folder with --log-dir")
    agents = [(algo, env) for algo, env in sorted(local | published) if args.with_mujoco or "Fetch" not in env]
    rows = []
    for algo, env_id in agents[: 1 if args.test_mode else None]:
        print(f"Evaluating {algo} on {env_id}...")
        try:
            if (algo, env_id) not in local:
                download(algo, env_id, args.log_dir)
            rows.append(_scored(algo, env_id, args))
        except Exception as error:
            print(f"Error during evaluation, skipping: {describe(error)}")
    path = args.benchmark_dir / "benchmark.md"
    write_bytes(path, f"{_HEADER}\n{table(_COLUMNS, rows)}\n".encode())
    print(f"Results written to: {path}")
    if not args.test_mode and path.resolve() != Path("benchmark.md").resolve():
        print(f"Results copied to: {shutil.copy(path, 'benchmark.md')}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-extra benchmark", description="Score every agent in a log folder.")
    add = parser.add_argument
    add("--log-dir", type=Path, default=Path(PUBLISHED_AGENTS), help=f"default: {PUBLISHED_AGENTS}")
    add("--benchmark-dir", type=Path, default=Path("logs/benchmark"), help="default: logs/benchmark")
    add("-n", "--n-timesteps", type=int, default=150_000, help="steps to play (default: 150000)")
    add("--n-envs", type=int, default=1, help="default: 1")
    add("--seed", type=int, default=0, help="default: 0")
    add("--num-threads", type=int, default=2, help="torch's threads (default: 2)")
    add("--verbose", type=int, default=1, help="0 for little output (default: 1)")
    add("--test-mode", action="store_true", help="score only the first agent")
    add("--with-mujoco", action="store_true", help="also score the Fetch envs")
    hub_help = "also download and score all of SB3's published agents"
    add("--hub", action=argparse.BooleanOptionalAction, default=False, help=hub_help)
    return parser


def _scored(algo: str, env_id: str, args: argparse.Namespace) -> list[str]:
    env_name = EnvironmentName(env_id)
    monitors = args.benchmark_dir / ModelName(algo, env_name)
    for earlier in monitors.glob("*monitor.csv"):  # They may be another run's.
        earlier.unlink()
    playing = enjoy_parser().parse_args(["--no-render", "--verbose=0"])
    vars(playing).update({name: getattr(args, name) for name in ("n_timesteps", "n_envs", "seed", "num_threads")})
    vars(playing).update(algo=algo, env=env_id, folder=args.log_dir, reward_log=str(monitors))
    saved = find_model(playing)
    play(saved, playing)
    episodes = load_results(glob.escape(str(monitors)))
    if episodes.empty:
        raise UsageError("no episode has ended; raise --n-timesteps")
    mean, deviation = (
        f"{each:.3f}".rstrip("0").rstrip(".") for each in (episodes["r"].mean(), episodes["r"].std(ddof=0))
    )
    if args.verbose >= 1:
        print(f"Mean reward: {mean} +- {deviation} over {len(episodes)} episodes\n")
    budget = budget_of(saved.flags, saved.record)
    trained = f"{budget // 1000}k" if budget < 10**6 else f"{budget // 10**6}M"
    return [text(algo), text(env_name), mean, deviation, trained, str(episodes["l"].sum()), str(len(episodes))]
