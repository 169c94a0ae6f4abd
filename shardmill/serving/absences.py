"""Refuses a row that lacks a column by mistake, and would otherwise be served with a default in its place."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from shardmill import messages
from shardmill.serving.faults import RowFault
from shardmill.sources import nesting
from shardmill.sources.python.values import name_of
from shardmill.spec.columns import LIKENESS, are_alike, fold


@functools.lru_cache(4096)
def folded(key: object) -> str:
    return fold(name_of(key))


def _keys_in(row: Mapping[Any, Any], above: str, parents: Collection[str]) -> Iterator[str]:
    """Yields a row's folded names, and those in the dicts and lists of dicts that a needed column is nested in."""
    for key, value in row.items():
        name = above + folded(key)
        yield name
        if name in parents:
            items, below = (value, f"{name}[].") if isinstance(value, list | tuple) else ([value], f"{name}.")
            for item in items:
                if isinstance(item, Mapping):
                    yield from _keys_in(item, below, parents)


def _lineage(name: str) -> list[str]:
    """Lists the folded names of the fields that a column is nested in, and then its own."""
    path = tuple(None if isinstance(step, int) else step for step in nesting.find_path(name, {}))
    ends = [index + 1 for index, step in enumerate(path) if isinstance(step, str)]
    return [fold(nesting.name_of(path[:end])) for end in ends] or [fold(name)]


class Absences:
    """Checks the names that rows have against those that are needed. A name with the value None counts as there."""

    def __init__(
        self,
        needed: Mapping[str, Collection[str]],
        required: Mapping[str, str],
        features: Mapping[str, str],
        known: Iterable[str],
        knows_all: bool,
    ) -> None:
        """Sets the check up.

        Args:
            needed: The columns to read, each with the other names that it has had.
            required: Those of them that must be there, even if they are empty, each with advice for a row that lacks
                it.
            features: The column that each feature reads.
            known: The names that are no slips, since the sources had them.
            knows_all: Whether those are all that the sources had. If not, only a very near name is taken for a slip.
        """
        self._lineages = {name: _lineage(name) for name in needed}
        self._spellings = {name: {fold(name), self._lineages[name][-1], *map(fold, needed[name])} for name in needed}
        self._parents = {parent for lineage in self._lineages.values() for parent in lineage[:-1]}
        self._required, self._features = required, {fold(name): column for name, column in features.items()}
        self._least_likeness = LIKENESS if knows_all else 0.9
        self._known = {item for name in known for item in (fold(name), *_lineage(name))}.union(
            *self._spellings.values()
        )
        self._known |= self._parents

    def _slip_for(self, name: str, keys: Iterable[str]) -> str | None:
        lineage = self._lineages[name]
        for key in sorted(keys):
            if self._features.get(key) == name:
                return key
            above, _, own = key.rpartition(".")
            for sought in lineage:
                if above == sought.rpartition(".")[0] and are_alike(
                    own, sought.rpartition(".")[2], self._least_likeness
                ):
                    return key
        return None

    def check_names(self, keys: Collection[str], row: int) -> None:
        """Raises RowFault, for one row's folded names."""
        unknown = set(keys) - self._known
        for name in self._spellings if unknown else self._required:
            if not self._spellings[name].isdisjoint(keys):
                continue
            if slip := self._slip_for(name, unknown):
                raise RowFault(
                    row,
                    f"it has {messages.quote(slip)}, and not the column {messages.quote(name)}.\n"
                    f"Use that name. If the row has no value for it, give it as None.",
                )
            if name in self._required and self._parents.isdisjoint({*keys} & {*self._lineages[name]}):
                raise RowFault(row, f"it has no column {messages.quote(name)}.\n{self._required[name]}")

    def check_table(self, names: Iterable[object]) -> None:
        self.check_names({item for name in map(name_of, names) for item in (fold(name), *_lineage(name))}, 0)

    def check_dicts(self, rows: Sequence[Mapping[Any, Any]]) -> None:
        """Checks one row for each set of keys. Where columns are nested, any row may have a set of its own."""
        seen: set[tuple[object, ...]] = set()
        for index, row in enumerate(rows):
            keys = tuple(_keys_in(row, "", self._parents)) if self._parents else tuple(row)
            if keys not in seen:
                seen.add(keys)
                self.check_names({folded(key) for key in keys}, index)
