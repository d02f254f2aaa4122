"""
Records of what a simulator was asked to do, from which the state that it hides can be made again.

A journal never changes. Each step puts a new one on the env, so a snapshot of the env's attributes has the right one.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

_JOURNAL = "_sb3_extra_journal"


class Call(NamedTuple):
    """A call, with what it found. Between two calls, a wrapper may draw from the generator or change a setting."""

    method: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    random_state: dict[str, Any]
    numbers: dict[str, Any]

    @classmethod
    def to(cls, env: Any, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Call":
        numbers = {key: value for key, value in vars(env).items() if isinstance(value, (int, float, np.number))}
        kwargs = copy.deepcopy(kwargs) if kwargs else kwargs
        return cls(method, tuple(map(copy.copy, args)), kwargs, env.np_random.bit_generator.state, numbers)

    def make(self, env: Any) -> None:
        vars(env).update(self.numbers)
        env.np_random.bit_generator.state = self.random_state
        self.method(*self.args, **self.kwargs)


class Journal:
    @classmethod
    def keep(cls, env: Any) -> None:
        """Follow ``env`` from now on."""
        if _JOURNAL not in vars(env):
            vars(env).update({_JOURNAL: None, "reset": cls._tap(env, "reset"), "step": cls._tap(env, "step")})

    @staticmethod
    def of(env: Any) -> Any:
        return vars(env).get(_JOURNAL)

    @classmethod
    def _tap(cls, env: Any, name: str) -> MethodType:
        method = getattr(env, name)

        def call_and_note(env: Any, *args: Any, **kwargs: Any) -> Any:
            journal = cls._with(env, name, Call.to(env, method, args, kwargs))
            result = method(*args, **kwargs)
            vars(env)[_JOURNAL] = journal
            return result

        return MethodType(call_and_note, env)

    @classmethod
    def _with(cls, env: Any, name: str, call: Call) -> "Journal | None":
        """Return the journal that ``env`` is to have after this call of ``name``, which it has yet to make."""
        raise NotImplementedError


@dataclass(frozen=True)
class EpisodeJournal(Journal):
    """An episode's reset and actions, for an env whose only randomness is its ``np_random``."""

    calls: tuple[Call, ...]

    @classmethod
    def _with(cls, env: Any, name: str, call: Call) -> "EpisodeJournal | None":
        if name == "reset":
            return cls((call,))
        journal = cls.of(env)
        return journal and cls((*journal.calls, call))

    def replay(self, env: Any) -> None:
        for call in self.calls:
            call.make(env)


@dataclass(frozen=True)
class AtariJournal(Journal):
    """
    The latest calls to a game with sticky actions, each with the emulator's state before it.

    A cloned state lacks the action that is stuck. Which one that is depends only on the emulator's generator and on the
    actions asked for, so making the latest calls again puts it back, unless every one of their frames stuck.
    """

    entries: tuple[tuple[Any, Call], ...]

    @classmethod
    def _with(cls, env: Any, name: str, call: Call) -> "AtariJournal":
        sticking = min(env.ale.getFloat("repeat_action_probability"), 0.99) ** np.min(env._frameskip)
        n_kept = math.ceil(math.log(1e-9, sticking))  # the chance that all their frames stuck
        earlier = journal.entries if (journal := cls.of(env)) else ()
        return cls((*earlier, (env.ale.cloneState(include_rng=True), call))[-n_kept:])

    def replay(self, env: Any) -> None:
        for state, call in self.entries:
            env.ale.restoreState(state)
            call.make(env)
