"""The generated parts of the manual."""

import re
from pathlib import Path


def write_block(page: Path, name: str, body: str) -> None:
    """Replace what stands between ``<!-- name -->`` and ``<!-- /name -->``."""
    before, _, after = re.split(f"<!-- /?{name} -->", page.read_text(encoding="utf-8"))
    page.write_text(f"{before}<!-- {name} -->\n\n{body}\n\n<!-- /{name} -->{after}", encoding="utf-8")
