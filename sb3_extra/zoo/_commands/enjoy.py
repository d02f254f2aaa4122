"""The ``enjoy`` command, and the flags that it shares with the other commands that play."""

import argparse
from dataclasses import dataclass, field, replace

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import tqdm
from stable_baselines3.common.utils import set_random_seed

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._commands.download import download
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._playing.episodes import Step, play_steps
from sb3_extra.zoo._playing.saved import (
    PUBLISHED_AGENTS,
    ModelNotFoundError,
    SavedModel,
    add_model_flags,
    find_model,
    log_folder,
)
from sb3_extra.zoo._rl_zoo import ALGOS, StoreDict, is_atari, plays_deterministically


def add_playing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--n-timesteps", type=int, default=1000, help="steps to play (default: 1000)")
    add("--n-envs", type=int, default=1, help="default: 1")
    add("--seed", type=int, default=0, help="default: 0")
    add("--deterministic", action="store_true", help="the most likely action, also on Atari and MiniGrid")
    add("--stochastic", action="store_true", help="sample the actions")
    add("--no-render", action="store_true", help="show nothing")
    add("--env-kwargs", nargs="+", action=StoreDict, metavar="KEY:VALUE", help="arguments of the env to change")
    add("--device", help="cpu, cuda or auto (default: the CPU where the fast path applies, else auto)")
    add("--num-threads", type=int, default=-1, help="torch's threads (default: torch's choice)")
    add("--verbose", type=int, default=1, help="0 for little output (default: 1)")
    add("--custom-objects", action="store_true", help="has no effect, as in RL Zoo")


def prepare_playing(args: argparse.Namespace) -> bool:
    """Set the seed and the threads, and return whether to play deterministically."""
    set_random_seed(args.seed)
    if args.num_threads > 0:
        th.set_num_threads(args.num_threads)
    return not args.stochastic and (args.deterministic or plays_deterministically(args.env))


def enjoy_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-extra enjoy", description="Play a trained agent and print its score.")
    add_model_flags(parser)
    add_playing_flags(parser)
    parser.add_argument("--reward-log", help="a folder for monitor files")
    parser.add_argument("--norm-reward", action="store_true", help="has no effect, as in RL Zoo")
    parser.add_argument("-P", "--progress", action="store_true", help="show a progress bar")
    return parser


def enjoy(words: list[str]) -> None:
    args = enjoy_parser().parse_args(words)
    play(_found_or_downloaded(args), args)


def play(saved: SavedModel, args: argparse.Namespace) -> None:
    """Play a model as ``enjoy``'s flags say."""
    deterministic = prepare_playing(args)
    recipe = replace(saved.recipe(args.env_kwargs), vec_env="subproc" if args.n_envs > 1 else "dummy")
    if not args.no_render:
        recipe = recipe.rendering(recipe.env_kwargs.get("render_mode", "human"))
    if args.progress and tqdm is None:
        raise UsageError("--progress needs tqdm and rich. Install with: pip install tqdm rich")
    bar = tqdm(total=args.n_timesteps) if args.progress else None
    tally = _Tally(is_atari(args.env), args.verbose)
    with saved.playing(recipe, args.n_envs, args.seed, args.device, args.reward_log or None) as (model, env):

        def watch(step: Step) -> None:
            tally.add(step)
            if step.env_index == 0 and not args.no_render:
                env.render("human")
            if step.env_index == 0 and bar is not None:
                bar.update()

        play_steps(model, env, args.n_timesteps, deterministic, watch)
    if bar is not None:
        bar.close()
    tally.print_summary()


def _found_or_downloaded(args: argparse.Namespace) -> SavedModel:
    try:
        return find_model(args)
    except ModelNotFoundError:
        if args.algo not in ALGOS or is_ours(args.algo) or PUBLISHED_AGENTS not in str(log_folder(args)):
            raise
    print("The model was not found. Looking among SB3's published agents: https://huggingface.co/sb3")
    download(args.algo, args.env, log_folder(args), args.exp_id)
    return find_model(args)


@dataclass
class _Tally:
    """Prints episodes as they end. On Atari they are whole games, with the game's own score."""

    is_atari: bool
    verbose: int
    running: dict[int, list[float]] = field(default_factory=dict)
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[bool] = field(default_factory=list)

    def add(self, step: Step) -> None:
        self.running.setdefault(step.env_index, []).append(step.reward)
        if not step.done:
            return
        rewards = self.running.pop(step.env_index)
        if step.info.get("is_success") is not None:
            self.successes.append(step.info["is_success"])
        if not self.is_atari:
            self._end(sum(rewards), len(rewards), "Episode Reward", "Episode Length")
        elif (game := step.info.get("episode")) is not None:
            self._end(game["r"], game["l"], "Atari Episode Score", "Atari Episode Length")

    def _end(self, score: float, length: int, score_label: str, length_label: str) -> None:
        self.returns.append(score)
        self.lengths.append(length)
        if self.verbose > 0:
            print(f"{score_label}: {score:.2f}\n{length_label} {length}")

    def print_summary(self) -> None:
        if self.verbose > 0 and self.successes:
            print(f"Success rate: {np.mean(self.successes):.2%}")
        if self.verbose > 0 and self.returns:
            print(f"{len(self.returns)} Episodes")
            print(f"Mean reward: {np.mean(self.returns):.2f} +/- {np.std(self.returns):.2f}")
            print(f"Mean episode length: {np.mean(self.lengths):.2f} +/- {np.std(self.lengths):.2f}")
