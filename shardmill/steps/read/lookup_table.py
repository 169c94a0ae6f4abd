"""Reads a look-up's files into memory, and finds its rows by their keys."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows
from shardmill.sources.listing import check_days
from shardmill.spec.columns import fold
from shardmill.spec.features import Features, String
from shardmill.steps.places import describe_place
from shardmill.steps.read.columns import cells_in, parse_all
from shardmill.steps.read.headers import header_of, require_no_renaming
from shardmill.steps.read.join_keys import SEPARATOR, join_keys
from shardmill.validation.fitted.index import ValueIndex

_CHUNK_SIZE = ChunkSize(bytes=6 << 20, rows=1 << 16)


def _place(rows: Rows, row: int) -> str:
    return describe_place(rows.path(row), int(rows.lines[row]), "")


def _read(
    name: str, format: Format[Any, Any], files: Sequence[File], features: Features
) -> Iterator[tuple[Sequence[File], Rows]]:
    held = 0
    for group in format.group(files, _CHUNK_SIZE):
        for chunk in format.scan(group, _CHUNK_SIZE):
            if not isinstance(chunk, Chunk):
                continue
            held += chunk.bytes
            if held > format.limits.lookup_bytes:
                raise DataError(
                    f"The look-up {name!r} is {format.limits.exceeded('lookup_bytes')}, and each worker holds it in "
                    "memory.\nExport only the rows and columns that are needed, or raise that limit."
                )
            rows = parse_all(features, format, chunk)
            if rows.unreadable:
                row, reason = min(rows.unreadable)
                raise DataError(
                    f"{_place(rows, row)}: this row of the look-up {name!r} {reason.text}: "
                    f"{messages.quote(rows.text(row))}\nCorrect it. A look-up can have no rejects. " + reason.remedy
                )
            yield group, rows


def _require_no_renaming(parts: Sequence[Rows], format: Format[Any, Any], features: Features) -> None:
    names: dict[str, dict[str, None]] = {}
    for rows in parts:
        names.setdefault(messages.path(rows.path(0)), {}).update(dict.fromkeys(rows.columns))
    require_no_renaming([header_of(format, list(own), features, (), place) for place, own in names.items()])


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
        + "\nRemove one of them, or add a column to `key` that tells them apart."
    )


class LookupTable:
    def __init__(self, name: str, key: Sequence[str], batch: pa.RecordBatch, is_legacy: bool = False) -> None:
        """Indexes rows whose keys are unique. `is_legacy` is as for a feature."""
        self.batch = batch.rename_columns([f"{name}.{column}" for column in batch.schema.names])
        """Its columns, named as features name them."""
        keys = _keys_in(name, key, batch, f"The look-up {name!r}", is_legacy)
        self._name, self._index, self._is_legacy = name, ValueIndex(keys.drop_null()), is_legacy
        self._rows = np.append(np.flatnonzero(arrow.flags(keys.is_valid())), 0)

    @classmethod
    def read(
        cls,
        name: str,
        key: Sequence[str],
        format: Format[Any, Any],
        files: Sequence[File],
        features: Features,
        date: datetime.date,
    ) -> LookupTable:
        """Reads the files, as a source's would be for `features`. Raises DataError for a bad day, row or key."""
        found = list(_read(name, format, files, features))
        parts, with_rows = (
            [rows for _, rows in found],
            {day for group, _ in found for file in group for day in file.days},
        )
        check_days(format.source, {pattern for day, pattern in format.source.patterns(date) if day} - with_rows, date)
        _require_no_renaming(parts, format, features)
        if not parts:
            raise DataError(f"The look-up {name!r} has no rows in {messages.path(files[0].path)}.\nExport it again.")
        keys = [_keys_in(name, key, pa.record_batch(rows.columns), messages.path(rows.path(0))) for rows in parts]
        _require_unique(name, pa.concat_arrays(keys), parts)
        return cls(name, key, _joined(name, parts))

    def to_bytes(self) -> bytes:
        """Serializes it for `from_bytes`."""
        batch = self.batch.rename_columns([column.removeprefix(f"{self._name}.") for column in self.batch.schema.names])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_bytes(cls, name: str, key: Sequence[str], content: bytes) -> LookupTable:
        return cls(name, key, pa.ipc.open_stream(content).read_next_batch())

    def find(self, columns: Sequence[pa.Array]) -> pa.Array:
        """Finds the table's row for each of a source's rows, from the columns that it is joined on. Null is none."""
        places = self._index.find(join_keys(columns, self._name, self._is_legacy))
        return arrow.with_nulls(arrow.number_array(self._rows[places]), places < 0)
