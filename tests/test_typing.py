"""Type checkers and ``help`` see the public classes' arguments."""

import inspect
import pydoc
import re
from pathlib import Path

import pytest
from mypy import api

import sb3_extra

CLASSES = [getattr(sb3_extra, name) for name in sb3_extra.__all__ if hasattr(getattr(sb3_extra, name), "learn")]


def test_mypy_knows_every_argument_and_no_other(tmp_path, monkeypatch):
    calls = [(each.__name__, name) for each in CLASSES for name in [*list(inspect.signature(each).parameters)[2:], "x"]]
    lines = ["import sb3_extra", *(f"sb3_extra.{cls}('MlpPolicy', 'Id-v0', {name}=b'')" for cls, name in calls)]
    (tmp_path / "use.py").write_text("\n".join(lines))
    monkeypatch.chdir(Path(__file__).parents[1])  # where ``make lint`` has left its cache
    report = api.run([str(tmp_path / "use.py")])[0]
    for line, (cls, name) in enumerate(calls, start=2):
        complaint = "Unexpected keyword" if name == "x" else f'Argument "{name}" to "{cls}" has incompatible type'
        assert re.search(rf"use\.py:{line}: error: {complaint}", report), (cls, name)


@pytest.mark.parametrize("algorithm", CLASSES)
def test_help_describes_every_argument(algorithm):
    text = pydoc.render_doc(algorithm).partition("Method resolution order")[0]
    names = [name for name in inspect.signature(algorithm).parameters if not name.startswith("_")]
    assert [name for name in names if f":param {name}:" not in text] == []
