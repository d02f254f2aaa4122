"""The benchmarks train through the command."""

from tests.zoo.conftest import zoo

__all__ = ["zoo"]
