"""
Records of what a simulator was asked to do, from which the state that it hides can be made again.

A journal never changes. Each step puts a new one on the env, so a snapshot of the env's attributes has the right one.
"""

import copy
import math
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

#: A method's name, its arguments and its keywords.
Call = tuple[str, tuple[Any, ...], dict[str, Any]]

_JOURNAL = "_sb3_extra_journal"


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
            journal = cls._with(env, (name, tuple(map(copy.copy, args)), copy.deepcopy(kwargs) if kwargs else kwargs))
            result = method(*args, **kwargs)
            vars(env)[_JOURNAL] = journal
            return result

        return MethodType(call_and_note, env)

    @classmethod
    def _with(cls, env: Any, call: Call) -> "Journal | None":
        """Return the journal that ``env`` is to have after ``call``, which it has yet to make."""
        raise NotImplementedError


def _make(env: Any, call: Call) -> None:
    name, args, kwargs = call
    getattr(env, name)(*args, **kwargs)


@dataclass(frozen=True)
class EpisodeJournal(Journal):
    """An episode's reset and actions, for an env whose only randomness is its ``np_random``."""

    random_state: dict[str, Any]
    calls: tuple[Call, ...]

    @classmethod
    def _with(cls, env: Any, call: Call) -> "EpisodeJournal | None":
        if call[0] == "reset":
            return cls(env.np_random.bit_generator.state, (call,))
        journal = cls.of(env)
        return journal and cls(journal.random_state, (*journal.calls, call))

    def replay(self, env: Any) -> None:
        env.np_random.bit_generator.state = self.random_state
        for call in self.calls:
            _make(env, call)


@dataclass(frozen=True)
class AtariJournal(Journal):
    """
    The latest calls to a game with sticky actions, each with the emulator's state before it.

    A cloned state lacks the action that is stuck. Which one that is depends only on the emulator's generator and on the
    actions asked for, so making the latest calls again puts it back, unless every one of their frames stuck.
    """

    entries: tuple[tuple[Any, Call], ...]

    @classmethod
    def _with(cls, env: Any, call: Call) -> "AtariJournal":
        sticking = min(env.ale.getFloat("repeat_action_probability"), 0.99) ** np.min(env._frameskip)
        n_kept = math.ceil(math.log(1e-9, sticking))  # the chance that all their frames stuck
        earlier = journal.entries if (journal := cls.of(env)) else ()
        return cls((*earlier, (env.ale.cloneState(include_rng=True), call))[-n_kept:])

    def replay(self, env: Any) -> None:
        for state, call in self.entries:
            env.ale.restoreState(state)
            _make(env, call)
