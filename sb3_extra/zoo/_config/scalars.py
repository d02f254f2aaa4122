"""One meaning for each number and boolean, however it is spelt."""

import re
from typing import Any

# Decimal only: to YAML 1.1, 010 is eight and 1:30 is ninety.
NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?(\d+(_\d+)*)?|\.\d+(_\d+)*)([eE][-+]?\d+)?\Z", re.ASCII)
_INFINITY = re.compile(r"([-+]?)\.?inf(inity)?\Z")
_WORDS = {
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
    **dict.fromkeys(["none", "null", "~"], None),
}
_LARGEST_EXACT_FLOAT = 2**53


def parse_scalar(text: str) -> Any:
    """Return the number, boolean or ``None`` that ``text`` spells, or else ``text`` itself."""
    word = text.strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    if infinity := _INFINITY.match(word):
        return float(f"{infinity[1]}inf")
    if not NUMBER.match(word):
        return text
    if "e" in word:
        return whole(float(word))
    # Python refuses to read an int of thousands of digits.
    return float(word) if "." in word or len(word) > 100 else int(word)


def whole(value: Any) -> Any:
    """Return a float that is a whole number as an int, and anything else as it is."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT
    return int(value) if is_whole else value
