"""The ``export`` command."""

import argparse
from contextlib import closing
from pathlib import Path

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.exporting import export_model
from sb3_extra.ppo import PPO
from sb3_extra.zoo._catalog import ZOOS_PPOS
from sb3_extra.zoo._config.names import algorithm_named
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._playing.saved import NO_SCHEDULES, add_model_flags, find_model
from sb3_extra.zoo._rl_zoo import StoreDict


def export(words: list[str]) -> None:
    args = _parser().parse_args(words)
    saved = find_model(args)
    algorithm = PPO if args.algo in ZOOS_PPOS else algorithm_named(args.algo)
    if not issubclass(algorithm, ExtraAlgorithm):
        raise UsageError(f"{args.algo} cannot be exported: only sb3_extra's algorithms, ppo and ppo_lstm can")
    path = args.output or saved.path.with_suffix(".onnx")
    # The env shows the wrappers, and has the statistics of a run that keeps them beside its model.
    with closing(saved.recipe(args.env_kwargs).make(n_envs=1, seed=0)) as env:
        model = algorithm.load(saved.path, env, "cpu", NO_SCHEDULES, verbose=0)
        left_out = export_model(model, path)
    print(f"Wrote {path}. It gave the actions of predict on every test input.")
    if left_out:
        print(f"Note: {left_out.advice()}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sb3-extra export", description="Write a trained policy as a file that runs without sb3_extra or SB3."
    )
    add_model_flags(parser)
    parser.add_argument("-o", "--output", type=Path, help="a .onnx or .pt2 file (default: .onnx, beside the model)")
    parser.add_argument("--env-kwargs", nargs="+", action=StoreDict, metavar="KEY:VALUE", help="as for enjoy")
    return parser
