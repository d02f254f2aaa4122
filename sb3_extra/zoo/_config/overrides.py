"""Read ``--hyperparams key:value ...``."""

import argparse
from typing import Any

from rl_zoo3.utils import StoreDict

from sb3_extra.zoo._catalog import is_ours
from sb3_extra.zoo._config.scalars import parse_scalar
from sb3_extra.zoo._flags import peek


class StoreOverrides(StoreDict):
    """Zoo's action, which takes only Python expressions. This one also takes what YAML would."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if self.dest != "hyperparams":
            super().__call__(parser, namespace, values, option_string)
            return
        overrides = dict(namespace.hyperparams or {})
        for item in values:
            key, _, text = (part.strip() for part in item.partition(":"))
            if not (key and text):
                raise argparse.ArgumentError(self, f"{item!r} is not key:value (no spaces around the colon)")
            overrides[key] = self._value(parser, text)
        namespace.hyperparams = overrides

    def _value(self, parser: argparse.ArgumentParser, text: str) -> Any:
        value = parse_scalar(text)
        if not isinstance(value, str) and is_ours(peek("--algo")):  # To Zoo's own, 1e3 stays a float.
            return value
        evaluated = argparse.Namespace()
        try:
            super().__call__(parser, evaluated, [f"value:{text}"])
        except Exception:  # Plain text such as lin_0.001; if it is a mistake, the key's own check says so.
            return value
        return evaluated.hyperparams["value"]
