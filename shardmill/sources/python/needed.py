"""Which keys of nested dicts lead to the columns that are read. The others are never looked into."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from shardmill.spec.columns import fold


@functools.lru_cache(1 << 14)
def _keys_in(name: str) -> str:
    return fold(re.sub(r"\[-?\d*\]", "", name))


class NeededColumns:
    """Compares names whatever their case and their indices.

    >>> needed = NeededColumns(["user.Tags[0]"])
    >>> needed.lead_into("user"), needed.include("user.tags"), needed.include("user.age")
    (True, True, False)
    """

    def __init__(self, names: Iterable[str], objects: Iterable[str] = ()) -> None:
        self._objects = set(map(_keys_in, objects))
        self._whole = set(map(_keys_in, names))
        self._above = {name[: dot.start()] for name in self._whole for dot in re.finditer(r"\.", name)}

    def include(self, name: str) -> bool:
        return _keys_in(name) in self._whole

    def lead_into(self, name: str) -> bool:
        return _keys_in(name) in self._above

    def take_whole(self, name: str) -> bool:
        """Tells whether a column's objects are read as they are, and not by their fields."""
        return bool(self._objects) and _keys_in(name) in self._objects
