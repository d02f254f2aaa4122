"""Digests of the source files that an env's behaviour may depend on."""

import ast
import hashlib
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from sb3_extra.vec_env._own_code import is_the_users


def source_digests(packages: Collection[str], creators: Collection[str], used: Collection[str]) -> dict[str, str]:
    """
    Return a digest of each module that counts, by its name. Nothing is imported.

    The user's own modules count, with all of the user's that they import. Of installed libraries, only these do:

    :param packages: What ``--gym-packages`` names, with all that it imports from its own package.
    :param creators: The modules that define the env.
    :param used: Other modules that the run names. These count only if they are the user's.
    """
    followed = {name.partition(".")[0] for name in packages} - {"sb3_extra"}
    digests: dict[str, str] = {}
    waiting, seen = [*packages, *creators, *used], set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if (path := _file_of(name)) is None:
            continue
        is_followed = name.partition(".")[0] in followed or is_the_users(name, path)
        if is_followed or name in creators:
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            digests[name], imported = _read(path.read_bytes(), package)
            waiting += imported if is_followed else ()
    return digests


def _file_of(name: str) -> Path | None:
    """Not ``find_spec`` alone, which would import a module's parents."""
    top, *rest = name.split(".")
    if top in sys.stdlib_module_names or top == "__main__":
        return None
    with suppress(ImportError, ValueError, KeyError):
        spec = find_spec(top)
        for part in rest:
            folders = spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(f"{spec.name}.{part}", list(folders)) if spec and folders else None
        if spec is not None and spec.origin is not None and Path(spec.origin).is_file():
            return Path(spec.origin)
    return None


@lru_cache(maxsize=1024)
def _read(content: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    """Return a module's digest, to which comments and layout make no difference, and all that it may import."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # A compiled module.
        return hashlib.sha256(content).hexdigest(), ()
    imported = [package] if package else []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                imported += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).hexdigest(), tuple(imported)
