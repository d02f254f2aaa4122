"""The flags of ``train``, which are RL Zoo's."""

import argparse
from collections.abc import Mapping
from typing import Any

from sb3_extra.zoo._config.scalars import parse_scalar
from sb3_extra.zoo._rl_zoo import StoreDict


class StoreOverrides(StoreDict):
    """Reads ``--hyperparams key:value ...``. Zoo's action takes only Python expressions; this also takes YAML's."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if self.dest != "hyperparams":
            super().__call__(parser, namespace, values, option_string)
            return
        overrides = dict(namespace.hyperparams or {})
        for item in values:
            key, _, text = (part.strip() for part in item.partition(":"))
            if not (key and text):
                raise argparse.ArgumentError(self, f"{item!r} is not key:value (no spaces around the colon)")
            overrides[key] = self._value(parser, text)
        namespace.hyperparams = overrides

    def _value(self, parser: argparse.ArgumentParser, text: str) -> Any:
        evaluated = argparse.Namespace()
        try:
            super().__call__(parser, evaluated, [f"value:{text}"])
        except Exception:  # Plain text such as lin_0.001; if it is a mistake, the key's own check says so.
            return parse_scalar(text)
        return evaluated.hyperparams["value"]


def train_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-extra train", description="Train an agent, with RL Zoo's flags.")
    _add_task_flags(parser.add_argument_group("what to train"))
    _add_output_flags(parser.add_argument_group("evaluation, checkpoints and logs"))
    _add_search_flags(parser.add_argument_group("a search in this process (see also: sb3-extra tune)"))
    _add_tracking_flags(parser.add_argument_group("Weights & Biases"))
    return parser


def completed_flags(recorded: Mapping[str, Any]) -> argparse.Namespace:
    """Return a run's recorded flags, with the default of each that it lacks."""
    return argparse.Namespace(**{**vars(train_parser().parse_args([])), **recorded})


def _add_task_flags(group: Any) -> None:
    add = group.add_argument
    add("--algo", default="ppo", help="ours or Zoo's; sb3-extra --help lists ours (default: ppo)")
    add("--env", default="CartPole-v1", help="the env's id (default: CartPole-v1)")
    add("--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules that register envs or algorithms")
    add("--env-kwargs", nargs="+", action=StoreDict, metavar="KEY:VALUE", help="arguments of the env")
    add("-conf", "--conf-file", help="a YAML or Python config, a folder of ALGO.yml files, or a run's config.yml")
    add("-params", "--hyperparams", nargs="+", action=StoreOverrides, metavar="KEY:VALUE", help="settings to change")
    add("-n", "--n-timesteps", type=int, default=-1, help="the budget (default: the config's)")
    add("-i", "--trained-agent", default="", metavar="MODEL", help="a .zip file to train further, as a new run")
    add("--truncate-last-trajectory", type=bool, default=True, help="end the last episode of a loaded HER buffer")
    add("--seed", type=int, default=-1, help="default: a random one")
    add("--vec-env", default="dummy", choices=["dummy", "subproc", "parallel"], help="default: dummy")
    add("--device", help="cpu, cuda or auto (default: the CPU where the fast path applies, else auto)")
    add("--num-threads", type=int, default=-1, help="torch's threads (default: torch's choice)")


def _add_output_flags(group: Any) -> None:
    add = group.add_argument
    add("-f", "--log-folder", default="logs", help="default: logs")
    add("-uuid", "--uuid", action="store_true", help="add a unique id to the run's folder name")
    add("--eval-freq", type=int, default=25000, help="timesteps between evaluations; -1 for none (default: 25000)")
    add("--eval-episodes", type=int, default=5, help="episodes of an evaluation (default: 5)")
    add("--n-eval-envs", type=int, default=1, help="envs of an evaluation (default: 1)")
    add("--eval-env-kwargs", nargs="+", action=StoreDict, metavar="KEY:VALUE", help="default: --env-kwargs")
    add("--save-freq", type=int, default=-1, help="timesteps between checkpoints that are all kept (default: none)")
    add("--save-replay-buffer", action="store_true", help="keep the replay buffer when the run has finished")
    add("-tb", "--tensorboard-log", default="", metavar="FOLDER", help="where to write TensorBoard's logs")
    add("--log-interval", type=int, default=-1, help="-1 for the algorithm's own, -2 for no log")
    add("--verbose", type=int, default=1, help="0 for little output (default: 1)")
    add("-P", "--progress", action="store_true", help="show a progress bar")


def _add_search_flags(group: Any) -> None:
    add = group.add_argument
    add("-optimize", "--optimize-hyperparameters", action="store_true", help="search with Optuna")
    add("--n-trials", type=int, default=500, help="trials of this process (default: 500)")
    add("--max-total-trials", type=int, help="trials of all processes together; replaces --n-trials")
    add("--n-jobs", type=int, default=1, help="trials at a time, in threads (default: 1)")
    add("--sampler", default="tpe", choices=["random", "tpe", "auto"], help="default: tpe")
    add("--pruner", default="median", choices=["halving", "median", "none"], help="default: median")
    add("--n-startup-trials", type=int, default=10, help="random trials, none of them pruned (default: 10)")
    add("--n-evaluations", type=int, help="evaluations of a trial (default: one for each 100,000 timesteps)")
    add("--storage", help="Optuna's storage: a .log file or a database URL")
    add("--study-name", help="the study in the storage. Without -optimize, train with one of its trials")
    add("--trial-id", type=int, help="the trial to train with (default: the best)")
    add("--optimization-log-path", help="where to keep each trial's evaluations and best model")
    add("--no-optim-plots", action="store_true", help="show no plots at the end of a search")


def _add_tracking_flags(group: Any) -> None:
    add = group.add_argument
    add("--track", action="store_true", help="send the run's logs to Weights & Biases")
    add("--wandb-project-name", default="sb3", help="default: sb3")
    add("--wandb-entity", help="the project's team")
    add("--wandb-group", help="the run's group")
    add("-tags", "--wandb-tags", nargs="+", default=[], metavar="TAG", help="the run's tags")
