"""Telling the user's own code from installed libraries."""

import site
import sysconfig
from pathlib import Path

_LIBRARY_FOLDERS = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def is_installed(path: Path) -> bool:
    """Tell whether a file belongs to Python or to an installed library."""
    return any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def is_the_users(module_name: str, path: Path) -> bool:
    return module_name.partition(".")[0] != "sb3_extra" and not is_installed(path)
