"""A part: some rows from Python, as Arrow arrays.

Python's values need not share a type, so a part may hold several arrays under one name: one for each type, and null in
the rows of the others.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.reasons import Reason
from shardmill.sources import nesting
from shardmill.sources.base import Rows, Unreadable, Wanted, describe_row
from shardmill.spec.columns import without_indices

WHOLE_ROW = "<row>"
"""The name of the column that describes the items which are no rows at all."""


class Role(enum.StrEnum):
    """What a column's values are, where their Arrow type does not say."""

    PLAIN = "plain"
    UNFIT = "unfit"
    """Descriptions of values that no feature can hold, such as "a set"."""
    LABEL = "label"
    """Categories that have no order of their own."""
    GREY_IMAGE = "grey image"
    RGB_IMAGE = "RGB image"
    RGBA_IMAGE = "RGBA image"


class PartColumn(NamedTuple):
    """Single values or nested lists of them, all of one type."""

    name: str
    values: pa.Array
    role: Role = Role.PLAIN


class Part(NamedTuple):
    """Consecutive rows."""

    rows: int
    columns: list[PartColumn]


class ColumnTypes(NamedTuple):
    usual: pa.DataType
    """The type in which a `transform` gets the column."""
    alike: frozenset[pa.DataType]
    """The types of the same kind, such as integers among floats."""


def _rows_in(values: pa.Array) -> list[int]:
    return np.flatnonzero(arrow.flags(values.is_valid())).tolist()


def _describe(columns: Sequence[PartColumn], row: int) -> bytes:
    return describe_row({name: values for name, values, _ in columns if values[row].is_valid}, row)


def _unfit_rows(column: PartColumn) -> Iterator[Unreadable]:
    wording = "is {}, and not a dict" if column.name == WHOLE_ROW else "has {} in {!r}"
    for row in _rows_in(column.values):
        yield Unreadable(row, Reason(wording.format(column.values[row].as_py(), column.name)))


def _unlike_rows(column: PartColumn, usual: pa.DataType) -> Iterator[Unreadable]:
    found, expected = (str(kind).replace("large_", "").replace("item: ", "") for kind in (column.values.type, usual))
    reason = Reason(f"has a value of type {found} in {column.name!r}, which holds {expected}")
    return (Unreadable(row, reason) for row in _rows_in(column.values))


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return values.cast(kind, safe=not pa.types.is_floating(kind))
    return None


def merge_types(arrays: Sequence[pa.Array]) -> pa.Array:
    """Joins arrays that have their values in different rows. Validation reads each row of a union by its own type."""
    if len({array.type for array in arrays}) == 1:
        return pc.coalesce(*arrays) if len(arrays) > 1 else arrays[0]
    which = np.argmax([arrow.flags(array.is_valid()) for array in arrays], axis=0)
    return pa.UnionArray.from_sparse(pa.array(which, pa.int8()), list(arrays))


def _with_empty_lists(values: pa.Array, parents: Sequence[PartColumn]) -> pa.Array:
    """Gives `a[].b` an empty list wherever `a` is one. From an empty list alone, its fields could not be known."""
    for parent in parents:
        if arrow.is_list(values.type) and parent.values.type == pa.large_list(pa.null()):
            values = pc.coalesce(values, parent.values.cast(values.type))
    return values


def _one_array(
    columns: Sequence[PartColumn], rows: int, types: ColumnTypes | None, casts: bool
) -> tuple[pa.Array, list[Unreadable]]:
    """Joins a column's arrays, and lists the rows that it has no place for. With `types`, those are all unlike ones."""
    arrays: list[pa.Array] = []
    unreadable: list[Unreadable] = []
    for column in columns:
        values = _cast(column.values, types.usual) if types and casts else column.values
        if column.role is Role.UNFIT:
            unreadable += _unfit_rows(column)
        elif types and (values is None or column.values.type not in types.alike):
            unreadable += _unlike_rows(column, types.usual)
        else:
            arrays.append(values)
    return merge_types(arrays) if arrays else pa.nulls(rows, types.usual if types else None), unreadable


def _dicts_in(name: str, part: Part) -> Iterator[Unreadable]:
    """Finds the rows that have a dict where a value is wanted, and so would seem to lack it."""
    for column in part.columns:
        if column.name.startswith((f"{name}.", f"{name}[].")):
            yield from (Unreadable(row, Reason(f"has a dict in {name!r}")) for row in _rows_in(column.values))


def parse_part(part: Part, wanted: Wanted, types: Mapping[str, ColumnTypes] | None, folder: str) -> Rows:
    """Picks the wanted columns out of a part. Its rows have no file and no lines.

    If the columns' `types` are given, a value of another kind rejects its row. Otherwise its feature may convert it.
    """
    stored: dict[str, list[PartColumn]] = {}
    for column in part.columns:
        stored.setdefault(column.name, []).append(column)
    parents = {re.split(r"[.\[]", name)[0] for name in stored if "." in name}
    columns, faults = {}, [fault for column in stored.get(WHOLE_ROW, ()) for fault in _unfit_rows(column)]
    for name in wanted:
        whole = name if name in stored else without_indices(name)
        values, unreadable = _one_array(stored.get(whole, ()), part.rows, (types or {}).get(whole), wanted.as_written)
        if "[]" in whole:
            values = _with_empty_lists(values, stored.get(whole.partition("[]")[0], ()))
        steps = () if whole == name else nesting.find_path(name, {})
        columns[name] = nesting.select(values, tuple(step for step in steps if not isinstance(step, str)))
        faults += unreadable
        if types is None and re.split(r"[.\[]", whole)[0] in parents:
            faults += _dicts_in(whole, part)
    first_faults = {fault.row: fault for fault in reversed(faults)}
    positions = np.delete(np.arange(part.rows), list(first_faults))
    if first_faults:
        columns = {name: values.take(positions) for name, values in columns.items()}
    text, lines = functools.partial(_describe, part.columns), np.zeros(part.rows, np.int64)
    return Rows(columns, positions, lambda _: "", lines, text, folder, sorted(first_faults.values()))
