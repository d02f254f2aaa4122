"""Schedules as a config spells them: ``lin_0.3``, ``lin_0.3_to_0.1``, or a function's dotted name."""

import math
import pkgutil
import re
from collections.abc import Callable

from stable_baselines3.common.utils import LinearSchedule

from sb3_extra.common.arguments import Rule
from sb3_extra.zoo._config.scalars import parse_scalar

DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
#: What is meant as a schedule, of a kind that we have or not.
SPELT_SCHEDULE = re.compile(r"\s*([A-Za-z]+)_(.*)", re.DOTALL)
_TO = "_to_"


def checked_linear(key: str, text: str, rule: Rule) -> str:
    """Return a linear schedule in its standard spelling. Any may end at 0; else ``rule`` must allow both ends."""
    kind, _, rest = text.strip().lower().partition("_")
    ends = [parse_scalar(each) for each in rest.split(_TO, 1)]
    if kind != "lin" or not all(type(each) in (int, float) and math.isfinite(each) for each in ends):
        raise ValueError(
            f"{text!r} is not a schedule; write lin_<number>, which falls linearly to 0, lin_<first>_to_<last>, "
            "or a function's dotted name (a plain number stays constant)"
        )
    if ends[1:] == [0]:
        del ends[1]
    return "lin_" + _TO.join(repr(rule.check(key, each)) for each in ends)


def schedule_of(text: str) -> Callable[[float], float]:
    if not DOTTED_NAME.fullmatch(text):  # SB3's class and not Zoo's, so that the model loads without Zoo.
        first, _, last = text.removeprefix("lin_").partition(_TO)
        return LinearSchedule(float(first), end=float(last or 0), end_fraction=1.0)
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{text!r} could not be imported: {error}") from error
