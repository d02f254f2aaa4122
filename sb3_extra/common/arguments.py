"""Rules for constructor arguments, and the errors that name a broken one."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Rule:
    """
    What one argument may be.

    :param allowed: The allowed values in words, to follow "must be".
    :param accepts: Whether a value is allowed.
    :param convert: Turns an allowed value into a plain Python one, which saves as JSON.
    :param optional: Whether ``None`` is allowed too.
    :param schedule: Whether a function of the remaining progress is allowed too.
    """

    allowed: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value
    optional: bool = False
    schedule: bool = False

    def or_none(self) -> "Rule":
        return replace(self, optional=True)

    def or_schedule(self) -> "Rule":
        return replace(self, schedule=True)

    def check(self, name: str, value: Any) -> Any:
        """Return ``value`` as plain data, or raise a ``ValueError`` that names the argument, value and range."""
        if value is None and self.optional:
            return None
        if self.schedule and callable(value):
            self.at(name, value, 1.0)
            return value
        if not self.accepts(value):
            others = ", or a schedule" * self.schedule + ", or None" * self.optional
            raise ValueError(f"{name}={value!r} is not allowed: it must be {self.allowed}{others}")
        return self.convert(value)

    def at(self, name: str, value: float | Callable[[float], float], progress_remaining: float) -> float:
        """Return the current value of a number or schedule. A schedule may always decay to zero."""
        if not callable(value):
            return value
        current = float(value(progress_remaining))
        if current != 0 and not self.accepts(current):
            raise ValueError(
                f"the schedule for {name} gave {current!r} at progress {progress_remaining:g}: "
                f"it must be {self.allowed}"
            )
        return current


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def real(low: float, high: float = math.inf, ends: str = "[)") -> Rule:
    """A number between ``low`` and ``high``. ``ends`` says which ends are included, in interval notation."""

    def accepts(value: Any) -> bool:
        return (
            _is_number(value)
            and (low <= value if ends[0] == "[" else low < value)
            and (value <= high if ends[1] == "]" else value < high)
        )

    return Rule(f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}", accepts, float)


def integer(low: int, high: float = math.inf) -> Rule:
    """A whole number from ``low`` to ``high``. ``1e6`` counts as one."""
    allowed = f"an integer >= {low}" if high == math.inf else f"an integer in [{low}, {high}]"
    return Rule(allowed, lambda value: _is_number(value) and low <= value <= high and float(value).is_integer(), int)


def one_of(*choices: str) -> Rule:
    return Rule("one of " + ", ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices)


FLAG = Rule("True or False", lambda value: isinstance(value, int | np.integer | np.bool_) and value in (0, 1), bool)
FRACTION = real(0, 1, "[]")
POSITIVE = real(0, ends="()")
NON_NEGATIVE = real(0)
MAPPING = Rule("a dict", lambda value: isinstance(value, dict))


def inherits_arguments(cls: Class) -> Class:
    """Show the parent's keyword arguments in place of a constructor's ``**kwargs``, to ``help`` and to the checks."""
    parent, constructor = cls.__bases__[0], vars(cls)["__init__"]
    signature = inspect.signature(constructor)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    inherited = [each for each in inspect.signature(parent).parameters.values() if each.kind is each.KEYWORD_ONLY]
    constructor.__signature__ = signature.replace(parameters=own + inherited)
    cls.__doc__ = "\n".join(
        [inspect.getdoc(cls) or "", "".join((inspect.getdoc(parent) or "").partition(":param")[1:])]
    )
    return cls


def refuse_unknown(names: Iterable[str], known: Collection[str], owner: str) -> None:
    """Raise a ``ValueError`` for the first of ``names`` that is not ``known``, with the closest name that is."""
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, [other for other in known if not other.startswith("_")], n=1)
            raise ValueError(f"{owner} has no argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
