"""What ``DeepGA``'s arguments may be, alone and together."""

import math
import pkgutil
from collections.abc import Callable
from typing import Any

from sb3_extra.common.arguments import FLAG, FRACTION, NON_NEGATIVE, POSITIVE, Rule, integer, one_of, real
from sb3_extra.deep_ga._evaluator import BehaviorFn
from sb3_extra.deep_ga._population import Selection

#: A stage lists its episodes before it plays the first, at some hundred bytes each.
MAX_STAGE_EPISODES = 1_000_000


class _Steps(Rule):
    """A number of steps, whose schedule may give any number: that is rounded up, to at least 1."""

    def at(self, name: str, value: float | Callable[[float], float], progress_remaining: float) -> float:
        return max(math.ceil(NON_NEGATIVE.at(name, value, progress_remaining)), 1)


ARGUMENT_RULES: dict[str, Rule] = {
    "population_size": integer(2, MAX_STAGE_EPISODES),
    "n_parents": integer(0),
    "mutation_std": real(0, 1e6, "()").or_schedule(),
    "recombination": FLAG,
    "n_eval_episodes": integer(1),
    "n_elite_candidates": integer(2),
    "n_elite_episodes": integer(0),
    "n_record_episodes": integer(0),
    "rerank_parents": FLAG,
    "common_env_seeds": FLAG,
    "max_episode_steps": _Steps(**vars(integer(1))).or_schedule().or_none(),
    "alive_bonus_offset": real(-math.inf, ends="()"),
    "novelty_weight": FRACTION,
    "behavior_fn": Rule("a callable or a dotted path", lambda x: callable(x) or isinstance(x, str)).or_none(),
    "n_neighbors": integer(1),
    "archive_probability": FRACTION,
    "n_workers": integer(0),
    "backend": one_of("process", "ray"),
    "env_factory": Rule("a callable that returns an env", callable).or_none(),
    "worker_timeout": POSITIVE.or_none(),
    "ray_address": Rule("a string", lambda value: isinstance(value, str)).or_none(),
}


def check_selection(how: Selection) -> None:
    """Raise a ``ValueError`` for an argument that another rules out."""

    def require(cause: str, **rules: Rule) -> None:
        for name, rule in rules.items():
            rule.check(f"with {cause}={getattr(how, cause)}, {name}", getattr(how, name))

    size = how.population_size
    require("population_size", n_parents=integer(0, size), n_elite_candidates=integer(2, size))
    require("population_size", n_eval_episodes=integer(1, MAX_STAGE_EPISODES // size))
    require("n_elite_candidates", n_elite_episodes=integer(0, MAX_STAGE_EPISODES // how.n_elite_candidates))
    if how.n_record_episodes:
        require("n_record_episodes", n_elite_episodes=integer(1, how.n_record_episodes))
    if how.recombination:
        even = Rule("even, since children come in pairs", lambda value: value % 2 == 0)
        require("recombination", population_size=even, n_parents=integer(1), rerank_parents=_exactly(False))
    if how.rerank_parents:
        require("rerank_parents", n_elite_episodes=integer(1), n_elite_candidates=integer(max(how.n_parents, 2)))
        require("rerank_parents", novelty_weight=_exactly(0))


def _exactly(wanted: Any) -> Rule:
    return Rule(repr(wanted), lambda value: value == wanted)


def resolve_behavior_fn(behavior_fn: BehaviorFn | str | None) -> BehaviorFn | None:
    if not isinstance(behavior_fn, str):
        return behavior_fn
    try:
        function = pkgutil.resolve_name(behavior_fn)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"behavior_fn={behavior_fn!r} could not be imported: {error}") from error
    if not callable(function):
        raise ValueError(f"behavior_fn={behavior_fn!r} is not allowed: it must be the path of a callable")
    return function
