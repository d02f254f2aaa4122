"""The one loop that plays a model: for evaluation, ``enjoy``, videos and scores."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_extra.common.evaluation import evaluate_policy
from sb3_extra.zoo._errors import warn

#: An episode of this many steps may never end. The longest game of Atari has 27,000.
SUSPECT_LENGTH = 50_000


class Step(NamedTuple):
    """What one env of the VecEnv has returned."""

    env_index: int
    reward: float
    done: bool
    info: dict[str, Any]


class Episodes(NamedTuple):
    returns: list[float]
    lengths: list[int]
    #: Empty unless the env reports ``is_success``.
    successes: list[bool]


class _OutOfSteps(Exception):
    pass


def play_episodes(
    model: BaseAlgorithm,
    env: VecEnv,
    n_episodes: int,
    deterministic: bool,
    on_step: Callable[[Step], None] = lambda step: None,
) -> Episodes:
    """Play whole episodes, with the model's masks and memory. ``on_step`` may end them by raising."""
    successes = []

    def watch(variables: dict[str, Any], _globals: dict[str, Any]) -> None:
        step = Step(variables["i"], float(variables["reward"]), bool(variables["done"]), variables["info"])
        if step.done and step.info.get("is_success") is not None:
            successes.append(step.info["is_success"])
        if variables["current_lengths"][step.env_index] == SUSPECT_LENGTH and not step.done:
            warn(
                f"an episode has not ended after {SUSPECT_LENGTH:,} steps. If the env never ends one by itself, give "
                "max_episode_steps to gym.register, or pass --env-kwargs max_episode_steps:N"
            )
        on_step(step)

    played: Any = evaluate_policy(model, env, n_episodes, deterministic, callback=watch, return_episode_rewards=True)
    return Episodes(played[0], played[1], successes)


def play_steps(
    model: BaseAlgorithm,
    env: VecEnv,
    n_steps: int,
    deterministic: bool,
    on_step: Callable[[Step], None] = lambda step: None,
) -> None:
    """Play for ``n_steps`` of every env, or until Ctrl-C."""
    n_left = n_total = n_steps * env.num_envs

    def count(step: Step) -> None:
        nonlocal n_left
        on_step(step)
        n_left -= 1
        if n_left == 0:
            raise _OutOfSteps

    if n_steps > 0:
        with suppress(_OutOfSteps, KeyboardInterrupt):
            play_episodes(model, env, n_total, deterministic, count)  # An episode has at least one step.
