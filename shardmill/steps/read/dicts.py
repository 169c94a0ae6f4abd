"""Python dicts as rows.

A row must mean the same whichever rows a runner puts beside it. So each joins only those whose
values have the same types, and what Arrow makes of a column then depends on none of the others.
"""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError
from shardmill.sources import nesting
from shardmill.spec.columns import resolve_columns
from shardmill.spec.features import Features

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), bytes: pa.large_binary()}


Form = tuple[str | type, int] | None
"""A dtype's name and a rank, or a type and how deep in lists it is. None has none."""


class _Unfit(Exception):
    """Its message describes a value, such as "a set"."""


def _scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        value = None if np.isnat(value) else str(value)
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, datetime.date):
        value = value.isoformat() if value == value else None  # pandas' NaT equals nothing.
    if isinstance(value, str | decimal.Decimal) or (type(value) is int and not -(2**63) <= value < 2**63):
        return str(value).encode(errors="surrogatepass")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if value is not None and type(value) not in _TYPES:
        raise _Unfit(f"a value of type {type(value).__name__}")
    return value


def _copy(value: Any) -> tuple[Any, Form]:
    """Copies a value, so that its owner cannot change it, and finds its form."""
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "iuf" and value.dtype.isnative:
        return value.copy(), (value.dtype.name, value.ndim)
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if not isinstance(value, list | tuple):
        value = _scalar(value)
        return value, None if value is None else (type(value), 0)
    if set(map(type, value)) == {int} and min(value) >= -(2**63) and max(value) < 2**63:  # Most often, tokens.
        return list(value), (int, 1)
    copies = [_copy(item.tolist() if isinstance(item, np.ndarray) else item) for item in value]
    return [item for item, _ in copies], _list_form(copies)


def _list_form(items: list[tuple[Any, Form]]) -> Form:
    """Finds the form of a list from those of its items. Ints may be mixed with floats."""
    has_empty_list = any(item == [] for item, _ in items)
    forms = {form for item, form in items if form and item != []}
    if not forms:
        return int, 2 if has_empty_list else 1
    kinds, depths = {kind for kind, _ in forms}, {depth for _, depth in forms}
    if kinds == {int, float}:
        kinds = {float}
    if len(kinds) > 1 or len(depths) > 1 or (has_empty_list and depths == {0}):
        raise _Unfit("a list that mixes types or depths")
    return kinds.pop(), depths.pop() + 1


def _from_arrays(arrays: list[Any]) -> pa.Array:
    absent = np.array([array is None for array in arrays])
    column = arrow.from_ndarrays([array for array in arrays if array is not None])
    return column.take(pa.array(np.cumsum(~absent) - 1, mask=absent)) if absent.any() else column


def _to_column(values: list[Any], form: Form) -> pa.Array:
    leaf, depth = form or (bytes, 0)
    if isinstance(leaf, str):
        return _from_arrays(values)
    kind = _TYPES[leaf]
    for _ in range(depth):
        kind = pa.list_(kind)
    return pa.array(values, kind)


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, list):
        return 8 * len(value)
    return len(value) if isinstance(value, bytes) else 8


@dataclass
class DictRows:
    """Rows whose values have the same forms, or are None."""

    forms: dict[str, Form] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    unfit: list[tuple[str, str]] = field(default_factory=list)
    """The reason and the text of each row that no column can hold."""
    seen: set[str] = field(default_factory=set)
    """The columns that some row has, even as None."""

    def columns(self, names: list[str]) -> dict[str, pa.Array]:
        return {name: _to_column([row[name] for row in self.rows], self.forms.get(name)) for name in names}


def columns_of(features: Features) -> dict[str, list[str]]:
    """Finds the keys that each feature reads. A dict has no header, so a key that it lacks is a missing value."""
    resolved = resolve_columns(features, [], "a dict", any_absent=True)
    for name, columns in resolved.items():
        if ranges := [column for column in columns if ".." in column]:
            raise ConfigError(f"Feature {name!r} reads {ranges[0]!r}, but a dict's keys have no order. List them.")
    return resolved


class DictSorter:
    """Sorts dicts into groups whose values have the same forms."""

    def __init__(self, features: Features) -> None:
        self._paths = {name: nesting.find_path(name, {}) for names in columns_of(features).values() for name in names}
        self.groups: list[DictRows] = []
        self.rows = self.bytes = 0

    def _group_for(self, forms: dict[str, Form]) -> DictRows:
        for group in self.groups:
            if all(group.forms.get(name, form) == form for name, form in forms.items()):
                group.forms |= forms
                return group
        self.groups.append(DictRows(forms))
        return self.groups[-1]

    def add(self, given: Mapping[str, Any]) -> None:
        row, forms = {}, {}
        self.rows += 1
        for name, path in self._paths.items():
            try:
                row[name], forms[name] = _copy(given[name] if name in given else nesting.select_json(dict(given), path))
            except _Unfit as unfit:
                self._group_for({}).unfit.append((f"has {unfit} in {name!r}", messages.shorten(repr(given), 500)))
                return
        group = self._group_for({name: form for name, form in forms.items() if form})
        group.rows.append(row)
        if len(group.seen) < len(row):
            group.seen.update(name for name, path in self._paths.items() if name in given or path[0] in given)
        self.bytes += sum(map(_size, row.values()))
