"""Read one entry of a YAML hyperparameter file."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from sb3_extra.zoo._config.scalars import NUMBER, parse_scalar
from sb3_extra.zoo._errors import UsageError, suggestion

MAX_BYTES = 1_000_000
_FLOAT_TAG, _INT_TAG, _MERGE_TAG = (f"tag:yaml.org,2002:{name}" for name in ("float", "int", "merge"))


@dataclass
class Entry:
    """
    The settings for one run.

    :param source: The config that they came from.
    :param origins: For messages, where a key was set, if that is known more exactly.
    :param name: The entry's name in the config.
    :param open_keys: Keys whose value is a guess, made for no env in particular, that may be fitted to this one.
    """

    source: str
    values: dict[str, Any]
    origins: dict[str, str]
    name: str = ""
    open_keys: frozenset[str] = frozenset()

    def update(self, values: dict[str, Any], origin: str) -> None:
        self.values.update(values)
        self.origins.update(dict.fromkeys(values, origin))
        self.open_keys -= set(values)

    def remove(self, keys: Collection[str]) -> None:
        self.values = {key: value for key, value in self.values.items() if key not in keys}
        self.open_keys -= set(keys)

    def error(self, key: str, cause: object) -> UsageError:
        return UsageError(f"{self.origins.get(key, self.source)}: {key}: {cause}")


class _Loader(yaml.SafeLoader):
    """
    Reads numbers as people write them: PyYAML takes 3e-4 for text.

    A YAML 1.2 library would not, but it takes ``yes`` and ``off`` for text, which Zoo's configs mean as booleans.
    """

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.aliased: set[yaml.Node] = set()

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and node is not None:
            self.aliased.add(node)
        return node

    def construct_number(self, node: Any) -> Any:
        text = self.construct_scalar(node)
        return self.construct_yaml_int(node) if text.startswith(("0x", "0b")) else parse_scalar(text)

    def construct_float(self, node: Any) -> Any:
        number = self.construct_number(node)
        return float(number) if isinstance(number, int) and node.tag == _FLOAT_TAG else number

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError) as error:  # Such as "!!bool maybe", or the 13th month.
            problem = f"cannot read {node.value!r} as {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


_Loader.add_implicit_resolver("!number", NUMBER, list("-+.0123456789"))
_Loader.add_constructor("!number", _Loader.construct_number)
_Loader.add_constructor(_INT_TAG, _Loader.construct_number)
_Loader.add_constructor(_FLOAT_TAG, _Loader.construct_float)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that ``_Loader`` would take for a number."""


_Dumper.add_implicit_resolver("!number", NUMBER, list("-+.0123456789"))


def entry_text(name: str, settings: dict[str, Any]) -> str:
    """Return a config with one entry. Raise a ``YAMLError`` if a value is not plain data."""
    return yaml.dump({name: settings}, Dumper=_Dumper)


def read_entry(path: str, names: list[str], settings: Collection[str] = ()) -> Entry:
    """
    Return the first of the entries ``names`` that the file has.

    :param settings: Keys that belong inside an entry, and would be ignored outside one.
    """
    root, entries, aliased = _load(path)
    if not entries:
        raise UsageError(f"{path}: the file is empty; it needs an entry named {' or '.join(names)}")
    layout = f"write '{names[0]}:' and under it, indented, one 'key: value' a line"
    if not isinstance(entries, dict):
        raise UsageError(f"{path}: the file has no entries; {layout}")
    name = next((name for name in names if name in entries), None)
    if name is None:
        hint = suggestion(names[0], map(str, entries)) or f"; {layout}"
        raise UsageError(f"{path}: there is no entry named {' or '.join(names)}{hint}")
    # Constructing the document has replaced each "<<" by the keys that it merges.
    key, node = {key.value: (key, node) for key, node in root.value}[name]
    if not isinstance(entries[name], dict):
        raise UsageError(f"{_place(path, key)}: {name}: the entry has no settings; {layout}")
    for stray, value in root.value:
        if stray.value in settings and value not in aliased:
            raise UsageError(f"{_place(path, stray)}: {stray.value}: the key is outside every entry; indent it")
    origins = {key.value: _place(path, key) for key, _ in node.value}
    return Entry(path, {str(key): value for key, value in entries[name].items()}, origins, name)


def entry_names(path: str) -> Collection[str]:
    _, entries, _ = _load(path)
    return entries if isinstance(entries, dict) else ()


def _load(path: str) -> tuple[Any, Any, set[yaml.Node]]:
    """Return the file's root node, its value, and the nodes that an alias refers to."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path}: the file is larger than 1 MB, the limit for a config")
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is not None:
            _check(root, path, {})
        entries = root and loader.construct_document(root)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except RecursionError as error:
        raise UsageError(f"{path}: values are nested too deeply, or an alias contains itself") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        context = f"{error.context} (line {error.context_mark.line + 1}), " if error.context_mark else ""
        raise UsageError(f"{path}{line}: not valid YAML: {context}{error.problem}{_invisible(content)}") from error
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{path}: not UTF-8 or UTF-16 text (at position {error.position}); save it as UTF-8"
        ) from error
    return root, entries, loader.aliased


def _invisible(content: bytes) -> str:
    """Point at what looks like a space but is none to YAML, as in text pasted from a web page."""
    for number, line in enumerate(content.decode(errors="replace").splitlines(), start=1):
        if found := re.match(r"[^#\t\xa0]*([\t\xa0])", line):
            return f"; line {number} has a {unicodedata.name(found[1], 'tab').lower()}: use plain spaces"
    return ""


def _place(path: str, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _check(node: yaml.Node, path: str, sizes: dict[yaml.Node, int]) -> int:
    """Refuse repeated keys, and return the size that ``node`` has once its aliases are written out."""
    if node not in sizes:
        if isinstance(node, yaml.ScalarNode):
            sizes[node] = len(node.value) + 1
        else:
            sizes[node] = 1 + sum(_check(child, path, sizes) for child in _children(node, path))
        if sizes[node] > MAX_BYTES:
            raise UsageError(f"{_place(path, node)}: aliases expand to more than 1 MB, the limit for a config")
    return sizes[node]


def _children(node: yaml.Node, path: str) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        yield from node.value
        return
    first_lines: dict[str, int] = {}
    for key, value in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
            if key.value in first_lines:
                raise UsageError(f"{_place(path, key)}: {key.value}: already set on line {first_lines[key.value]}")
            first_lines[key.value] = key.start_mark.line + 1
        yield key
        yield value
