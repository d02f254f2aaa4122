"""A callback's locals."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback


class Locals(dict[str, Any]):
    """
    A dict with further entries that cost nothing until they are read. All of a run's callbacks share one.

    :param absent: By name, why one of SB3's usual locals does not exist here.
    """

    def __init__(self, entries: Mapping[str, Any] | None = None, absent: Mapping[str, str] | None = None) -> None:
        super().__init__(entries or {})
        self._absent = absent or {}
        #: Each entry's function of ``moment``, which is replaced at every step.
        self.computed: dict[str, Callable[..., Any]] = {}
        self.moment: tuple[Any, ...] = ()
        self._cache: dict[str, tuple[object, Any]] = {}

    def show(self, callback: BaseCallback, moment: tuple[Any, ...], entries: dict[str, Any]) -> None:
        """Move on to ``moment``. A callback that a user's own loop gave a plain dict gets every entry computed."""
        self.moment = moment
        callback.update_locals(entries if callback.locals is self else {**self, **entries})

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"{name}: {self._absent[name]}" if name in self._absent else name)
        if name not in self._cache or self._cache[name][0] is not self.moment:
            self._cache[name] = self.moment, self.computed[name](*self.moment)
        return self._cache[name][1]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*super().__iter__(), *(self.computed if self.moment else ())]))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (bool(self.moment) and name in self.computed)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    # A dict's own versions do not go through the methods above.
    get, keys, items, values = Mapping.get, Mapping.keys, Mapping.items, Mapping.values  # type: ignore[assignment]
