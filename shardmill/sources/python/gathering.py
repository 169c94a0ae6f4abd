"""Gathers Python's values into the columns of a part, and takes dicts apart on the way."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.objects import spell_objects
from shardmill.errors import DataError
from shardmill.media import sound_files
from shardmill.sources.python.needed import NeededColumns
from shardmill.sources.python.parts import Part, PartColumn, Role
from shardmill.sources.python.values import UNFIT, Form, formed, name_of

_MOST_SPARSE_KEYS, _LEAST_SHARE = 1000, 1 / 50
"""With more keys than that, dicts must have this share of them, since each key becomes a column of every row."""
_MOST_UNREAD_NAMES = 200
_DICT, _UNREAD = object(), object()


def _require_dense(name: str, keys: int, dicts: int, values: int) -> None:
    if keys > _MOST_SPARSE_KEYS and values < _LEAST_SHARE * keys * dicts:
        raise DataError(
            f"The data has over {_MOST_SPARSE_KEYS:,} keys that differ from dict to dict, "
            f"such as {messages.quote(name)}.\n"
            "Name the columns that you need in `features`, or give such a dict as a list of keys and one of values."
        )


def _fields(value: Any, name: str, needed: NeededColumns | None) -> Iterator[tuple[str, Any]]:
    """Takes a value apart into those of its columns: `a.b` for a dict's key, and `a[].b` across a list of dicts."""
    if needed and needed.take_whole(name) and isinstance(value, Mapping | list | tuple | np.ndarray):
        yield name, spell_objects(value)
    elif needed and needed.include(name) and (recording := sound_files.from_array(value)):
        yield name, recording
    elif needed and not needed.lead_into(name):
        has_keys = len(value) > 0 if isinstance(value, Mapping) else _holds_dicts(value)
        own = _DICT if has_keys else None if isinstance(value, Mapping) else value
        yield name, own if needed.include(name) else _UNREAD
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _fields(item, f"{name}.{name_of(key)}", needed)
    elif _holds_dicts(value):
        items = [{} if item is None else dict(_fields(item, f"{name}[]", needed)) for item in value]
        names = dict.fromkeys(key for item in items for key, cell in item.items() if cell is not _UNREAD)
        _require_dense(name, len(names), len(items), sum(map(len, items)))
        for inner in names:
            cells = [item.get(inner) for item in items]
            yield inner.removesuffix("[]"), _DICT if any(cell is _DICT for cell in cells) else cells
    else:
        yield name, value


def _holds_dicts(value: Any) -> bool:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim and value.dtype == object):
        first = next((item for item in value if item is not None), None)
        return isinstance(first, Mapping) or _holds_dicts(first)
    return False


def _size(value: Any) -> int:
    """Estimates the memory that a copied value takes."""
    if isinstance(value, list):
        return sum(map(_size, value)) if value and not isinstance(value[0], int | float) else 56 + 32 * len(value)
    return sys.getsizeof(value)


def _to_array(values: dict[int, Any], form: Form, rows: int) -> pa.Array:
    """Makes an array that has the values in their rows, and is null in the others."""
    if form.is_array:
        arrays = list(values.values())
        present = arrow.from_ndarrays(arrays) if form.depth else arrow.from_ndarray(np.array(arrays))
        places = np.full(rows, -1)
        places[list(values)] = np.arange(len(values))
        return present if len(values) == rows else present.take(pa.array(places, mask=places < 0))
    cells = list(map(values.get, range(rows)))
    if form.leaf == "decimal":
        return pa.array(cells)
    kind = pa.type_for_alias(form.leaf)
    if form.zone:
        kind = pa.timestamp(kind.unit, form.zone)
    for _ in range(form.depth):
        kind = pa.large_list(kind)
    array = pa.array(cells, kind)
    return arrow.whole(array) if isinstance(array, pa.ChunkedArray) else array


class Gatherer:
    """Gathers Python's values into the columns of one part."""

    def __init__(self, needed: NeededColumns | None = None) -> None:
        """Of the columns that are not `needed`, it keeps only a few names, for the suggestion that a wrong one gets."""
        self._columns: dict[str, dict[Form, dict[int, Any]]] = {}
        self._needed = needed
        self.bytes = self._values = self._unread_names = 0

    def add(self, row: int, name: str, value: Any) -> None:
        """Adds one cell. A dict, or a list of dicts, adds one for each key."""
        try:
            if type(value) in (str, int, float, bool) and (
                not self._needed or self._needed.include(name)
            ):  # As most are.
                self._put(row, name, *formed(value))
                return
            for inner, item in list(_fields(value, name, self._needed)):
                if item is _DICT:
                    self.add_unfit(row, inner, "a dict")
                elif item is not _UNREAD:
                    self._put(row, inner, *formed(item))
                elif self._unread_names < _MOST_UNREAD_NAMES and inner not in self._columns:
                    self._columns[inner], self._unread_names = {}, self._unread_names + 1
        except RecursionError:
            self.add_unfit(row, name, "a value that is nested too deeply")

    def add_unfit(self, row: int, name: str, description: str) -> None:
        self._put(row, name, description, UNFIT)

    def _put(self, row: int, name: str, value: Any, form: Form) -> None:
        if name not in self._columns and not self._needed:
            _require_dense(name, len(self._columns), row + 1, self._values)
        forms, self._values = self._columns.setdefault(name, {}), self._values + 1
        if any(row in values for values in forms.values()):
            for values in forms.values():
                values.pop(row, None)
            value, form = "two values", UNFIT
        if value is not None:
            forms.setdefault(form, {})[row] = value
            self.bytes += _size(value)

    def _columns_of(self, name: str, rows: int) -> Iterator[PartColumn]:
        forms = {form: values for form, values in self._columns[name].items() if values}
        for empty in [form for form in forms if form.leaf == "null"]:  # Lists with no values suit any other lists.
            others = (form for form in forms if form.leaf != "null" and not form.is_array)
            if other := next((form for form in others if form.depth >= empty.depth), None):
                forms[other] |= forms.pop(empty)
        if not forms:
            yield PartColumn(name, pa.nulls(rows))
        for form, values in forms.items():
            try:
                yield PartColumn(name, _to_array(values, form, rows), form.role)
            except (pa.ArrowException, OverflowError) as error:
                description = f"a value that Arrow cannot hold ({messages.shorten(str(error))})"
                yield PartColumn(name, _to_array(dict.fromkeys(values, description), UNFIT, rows), Role.UNFIT)

    def finish(self, rows: int) -> Part:
        return Part(rows, [column for name in self._columns for column in self._columns_of(name, rows)])
