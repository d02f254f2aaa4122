"""MkDocs hooks that let the same Markdown serve the repository and the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    """Add the pages at the repository's root, with their links as seen from docs/."""
    for source in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        page = "index.md" if source == "README.md" else source
        text = re.sub(
            r"\]\((?!https?:|#|docs/|CHANGELOG|CONTRIBUTING)", "](../", (ROOT / source).read_text(encoding="utf-8")
        )
        files.append(File.generated(config, page, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The site holds no source files, so a link to one becomes its text."""
    return re.sub(r"\[([^\]]+)\]\(\.\./[^)]+\)", r"\1", markdown)
