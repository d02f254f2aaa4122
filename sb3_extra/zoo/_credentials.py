"""Keep passwords and keys out of all that the command writes or prints."""

import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "<hidden>"

_PASSWORD = r"(?:\w*_)?(?:password|passwd|passphrase|pwd)"
_KEY = r"(?:\w*_)?(?:secret|credentials?|authorization|(?:api|secret|access|private|license)[_-]?key)"
# Not every name that ends in "token": a language env has a pad_token.
_TOKEN = r"(?:token|(?:\w*_)?(?:access|api|auth|bearer|github|hf|refresh|session)_?token)"
_NAME = f"(?:{_PASSWORD}|{_KEY}|{_TOKEN})"
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
# What follows the colon is no password if it is a port.
_URL_PASSWORD = re.compile(r"(://[^\s:@]*:)(?!\d+/)\S+(?=@)")
# A web address with a user and no password has a token in the user's place.
_URL_TOKEN = re.compile(r"((?:http|ws)s?://)[^\s:@/]+(?=@)")
_URL_PARAMETER = re.compile(rf"([?&;]{_NAME}=)[^\s&;'\"]+", re.IGNORECASE)
# As in "api_key:'abc'" or "dict(api_key='abc')".
_QUOTED_VALUE = re.compile(rf"(\b{_NAME}['\"]?\s*[:=]\s*(['\"])).+?(?=\2)", re.IGNORECASE)
_FLAG_VALUE = re.compile(rf"^({_NAME}:)(?!['\"]).+", re.IGNORECASE)


def without_credentials(value: Any, name: object = "") -> Any:
    """Return a value in which each URL's password, and each text under a name such as ``api_key``, is hidden."""
    if type(value) is int and re.fullmatch(_PASSWORD, str(name), re.IGNORECASE):  # As YAML reads one of digits.
        return HIDDEN
    is_secret = _SECRET_NAME.fullmatch(str(name).replace("-", "_")) is not None
    if isinstance(value, str):
        if value and is_secret:
            return HIDDEN
        for pattern in (_URL_PASSWORD, _URL_TOKEN, _URL_PARAMETER, _QUOTED_VALUE):
            value = pattern.sub(rf"\g<1>{HIDDEN}", value)
        return value
    if type(value) is dict:
        return {key: without_credentials(item, name if is_secret else key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(without_credentials(item, name) for item in value)
    return value


def words_without_credentials(words: Iterable[str]) -> list[str]:
    """Return the words of a command line, with credentials hidden."""
    return [_FLAG_VALUE.sub(rf"\g<1>{HIDDEN}", without_credentials(word)) for word in words]


def hidden_names(value: Any, name: str = "") -> list[str]:
    """Return the dotted names under which a value holds a hidden credential."""
    if isinstance(value, dict):
        return [each for key, item in value.items() for each in hidden_names(item, f"{name}.{key}".lstrip("."))]
    if isinstance(value, list | tuple):
        return [each for item in value for each in hidden_names(item, name)]
    return [name] if isinstance(value, str) and HIDDEN in value else []


def with_credentials(recorded: Any, source: Any) -> Any:
    """Return a recorded value, with each hidden credential taken from the same place in ``source``, if it has one."""
    if isinstance(recorded, dict) and isinstance(source, dict):
        return {key: with_credentials(item, source.get(key)) for key, item in recorded.items()}
    if type(recorded) in (list, tuple) and isinstance(source, list | tuple) and len(recorded) == len(source):
        return type(recorded)(with_credentials(item, other) for item, other in zip(recorded, source, strict=True))
    return source if isinstance(source, str | int) and hidden_names(recorded) else recorded
