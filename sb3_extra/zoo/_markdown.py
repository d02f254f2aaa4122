"""Markdown tables."""

import re


def text(words: str) -> str:
    """Keep a name or a value as text inside a Markdown table, whatever it holds."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(words.split()))


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
