"""A source's `rename`. A format knows its columns by their names in a file, and features by their new names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.columns import fold


def _replaced(name: str, replacements: Mapping[str, str]) -> str | None:
    """Replaces a column's name, or that of a field that it is nested in. The keys have been folded."""
    for end in (len(name), *reversed([match.start() for match in re.finditer(r"[.\[]", name)])):
        if new := replacements.get(fold(name[:end])):
            return new + name[end:]
    return None


class Renaming:
    def __init__(self, rename: Mapping[str, str]) -> None:
        self._rename, self._by_fold = dict(rename), {fold(old): new for old, new in rename.items()}

    def __bool__(self) -> bool:
        return bool(self._rename)

    def mentions(self, name: str) -> bool:
        """Checks whether a column, by its new name, is one that the user has renamed, even to itself."""
        return _replaced(name, {fold(new): new for new in self._rename.values()}) is not None

    def new_name(self, name: str) -> str:
        return (_replaced(name, self._by_fold) or name) if self._rename else name

    def new_names(self, names: Iterable[str]) -> list[str]:
        return list(map(self.new_name, names))

    def old_names(self, name: str) -> list[str]:
        """Lists the names that a column may have in a file."""
        olds = (_replaced(name, {fold(new): old}) for old, new in self._rename.items())
        own = [name] if self.new_name(name) == name else []
        return list(dict.fromkeys([*own, *filter(None, olds)]))

    def in_file(self, name: str, available: Sequence[str]) -> str:
        """Gives a file's name for a column that its header does not list: one inside a list, or one that it lacks."""
        nested = (
            old for old in self.old_names(name) if any(item.startswith(old.partition("[")[0]) for item in available)
        )
        return next(nested, None) or [*self.old_names(name), f"{name} (renamed)"][0]

    def require_distinct(self, available: Sequence[str], place: str) -> None:
        olds: dict[str, str] = {}
        for old in available:
            if (other := olds.setdefault(self.new_name(old), old)) != old:
                raise ConfigError(
                    f"{place} has both {messages.listing([other, old])}, and `rename` gives them one name.\n"
                    "Rename the one that is not wanted to something else."
                )
