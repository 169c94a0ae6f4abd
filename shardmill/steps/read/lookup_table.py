"""A look-up's table in memory, in which rows are found by their keys."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.sources.base import Rows
from shardmill.spec.choosing.sections import Lookup
from shardmill.spec.columns import fold
from shardmill.spec.features import Features, String
from shardmill.steps.places import describe_place
from shardmill.steps.read.as_of import Changelog, Times
from shardmill.steps.read.columns import cells_in
from shardmill.validation import text
from shardmill.validation.fitted.index import ValueIndex
from shardmill.validation.spellings import as_text, one_spelling
from shardmill.validation.vectors import items_of

SEPARATOR = b"\0"
"""It stands between the columns of a key."""
_TEXT = String(type="string")
_DAY = r"\A([0-9]{4}-[0-9]{2}-[0-9]{2})"
_TIME_RESPELLINGS = (
    # Each has the bytes that a key must hold for it to matter, so that most columns skip it.
    (b":", rf"{_DAY}[T ]([0-9:]{{8}}(?:\.[0-9]*)?)(?:Z|\+00:?00)?\z", r"\1 \2"),
    (b":", rf"{_DAY}( [0-9:]{{8}})(?:(\.[0-9]*[1-9])|\.)0*\z", r"\1\2\3"),
    (b":", rf"{_DAY} 00:00:00\z", r"\1"),
)


def _key_text(column: pa.Array, lookup: str, is_legacy: bool) -> pa.Array:
    items = items_of([column], _TEXT)
    if any(fault.where.any() for fault in items.faults):
        raise DataError(
            f"The look-up {lookup!r} is joined on a column that holds lists.\nJoin on single values, such as NAME[0]."
        )
    values = items.values
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    cells = one_spelling(text.trim(as_text(values)), keeps_exponents=is_legacy)
    for mark, pattern, replacement in _TIME_RESPELLINGS:
        if text.holds_any(cells, mark):
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return arrow.with_nulls(cells, text.is_empty(cells)).cast(pa.large_binary())


def join_keys(columns: Sequence[pa.Array], lookup: str, is_legacy: bool) -> pa.Array:
    """Spells each row's key as one value, whatever its format and type. It is null where any of its columns is empty.

    >>> join_keys([pa.array(["17.0", " 17", ""])], "items", is_legacy=False).to_pylist()
    [b'17', b'17', None]
    """
    parts = [_key_text(column, lookup, is_legacy) for column in columns]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, pa.scalar(SEPARATOR, pa.large_binary()))


def _place(rows: Rows, row: int) -> str:
    return describe_place(rows.path(row), int(rows.lines[row]), "")


def _joined(name: str, parts: Sequence[Rows]) -> pa.RecordBatch:
    """Puts chunks together. A later file may spell a column's name in another case, as a source's may."""
    spellings: dict[str, str] = {}
    tables = []
    for rows in parts:
        names = [spellings.get(fold(column), column) for column in rows.columns]
        names = names if len(set(names)) == len(names) else list(rows.columns)
        spellings = {fold(column): column for column in names} | spellings
        tables.append(pa.table(list(rows.columns.values()), names))
    try:
        return arrow.as_batch(pa.concat_tables(tables, promote_options="permissive"))
    except pa.ArrowException as error:
        raise DataError(f"The files of the look-up {name!r} do not agree: {error}.\nExport them alike.") from None


def key_features(name: str, key: Sequence[str]) -> Features:
    """Describes a look-up's own key, as features that are read and not stored."""
    return {f"`lookups.{name}.key[{index}]`": String(type="string", column=item) for index, item in enumerate(key)}


def as_of_feature(name: str, lookup: Lookup) -> Features:
    return {f"`lookups.{name}.as_of`": String(type="string", column=lookup.as_of)} if lookup.as_of else {}


def _keys_in(name: str, key: Sequence[str], batch: pa.RecordBatch, place: str, is_legacy: bool = False) -> pa.Array:
    cells = cells_in(batch, key_features(name, key), place)
    return join_keys([columns[0] for columns in cells.values()], name, is_legacy)


def _require_unique(name: str, keys: pa.Array, parts: Sequence[Rows]) -> None:
    if pc.count_distinct(keys).as_py() == len(keys) - keys.null_count:
        return
    first_rows = arrow.numbers(pc.index_in(keys, keys))
    is_repeat = (first_rows != np.arange(len(keys))) & arrow.flags(keys.is_valid())
    second = int(np.argmax(is_repeat))
    starts = np.cumsum([0, *(len(rows.positions) for rows in parts)])
    places = []
    for row in (int(first_rows[second]), second):
        part = int(np.searchsorted(starts, row, "right")) - 1
        places.append(f"  {_place(parts[part], row - starts[part])}")
    shared = messages.listing(keys[second].as_py().split(SEPARATOR))
    raise DataError(
        f"The `key` of the look-up {name!r} must be unique, but these rows both have {shared}:\n"
        + "\n".join(places)
        + "\nRemove one of them, add a column to `key` that tells them apart, or set `keep` or `as_of`."
    )


class LookupTable:
    def __init__(self, name: str, lookup: Lookup, batch: pa.RecordBatch, is_legacy: bool = False) -> None:
        """Indexes rows by their keys. `is_legacy` is as for a feature."""
        self.batch = batch.rename_columns([f"{name}.{column}" for column in batch.schema.names])
        """Its columns, named as features name them."""
        keys = _keys_in(name, lookup.key, batch, f"The look-up {name!r}", is_legacy)
        self._rows = np.flatnonzero(arrow.flags(keys.is_valid()))[:: -1 if lookup.keep == "last" else 1].copy()
        self._name, self._index, self._is_legacy = name, ValueIndex(keys.take(self._rows)), is_legacy
        self._changes = None
        if lookup.as_of:
            [[times]] = cells_in(batch, as_of_feature(name, lookup), f"The look-up {name!r}").values()
            self._changes = Changelog(name, lookup, self._index.values, times.take(self._rows), self._rows)

    @classmethod
    def of_parts(cls, name: str, lookup: Lookup, parts: Sequence[Rows]) -> LookupTable:
        """Joins the chunks of a look-up's files. Raises DataError if a key repeats that may not."""
        keys = [
            _keys_in(name, lookup.key, pa.record_batch(rows.columns), messages.path(rows.path(0))) for rows in parts
        ]
        if not lookup.keep and not lookup.as_of:
            _require_unique(name, pa.concat_arrays(keys), parts)
        return cls(name, lookup, _joined(name, parts))

    @property
    def unprefixed(self) -> pa.RecordBatch:
        """Its columns, named as its files name them."""
        return self.batch.rename_columns([column.removeprefix(f"{self._name}.") for column in self.batch.schema.names])

    def find(self, columns: Sequence[pa.Array], times: Times | None) -> pa.Array:
        """Finds the table's row for each of a source's rows, from the columns that it is joined on. Null is none."""
        places = self._index.find(join_keys(columns, self._name, self._is_legacy))
        if self._changes and times:
            places = self._changes.latest(places, times)
        return arrow.number_array(self._rows).take(arrow.with_nulls(arrow.number_array(places), places < 0))
