"""Reads a look-up's files into memory, and finds its rows by their keys."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec, messages
from shardmill.codec import arrow
from shardmill.codec.data import Hashes
from shardmill.errors import DataError
from shardmill.sources import join_name
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows
from shardmill.spec.features import String
from shardmill.steps.places import describe_place
from shardmill.steps.read.columns import cells_in, parse_all
from shardmill.validation import text
from shardmill.validation.vectors import items_of

_CHUNK_SIZE = ChunkSize(bytes=6 << 20, rows=1 << 16)
_TEXT = String(type="string")


def _key_text(column: pa.Array) -> pa.Array:
    """Spells keys alike, whatever their format: without outer spaces, and `17.0` as `17`. An empty one is null."""
    cells = text.trim(text.from_any(items_of([column], _TEXT).values))
    if text.holds_any(cells, b"."):
        cells = pc.replace_substring_regex(cells, r"\A(-?[0-9]+)\.0*\z", r"\1")
    return arrow.with_nulls(cells, text.is_empty(cells)).cast(pa.large_binary())


def join_keys(columns: Sequence[pa.Array]) -> pa.Array:
    """Makes one value of each row's key. It is null where any of the columns is empty."""
    if len(columns) == 1:
        return _key_text(columns[0])
    return pc.binary_join_element_wise(*map(_key_text, columns), pa.scalar(b"\0", pa.large_binary()))


def _hash(keys: pa.Array, seed: int) -> Hashes:
    return codec.hash_rows([arrow.to_column("", keys)], len(keys), seed)


def _place(rows: Rows, row: int) -> str:
    return describe_place(rows.path(row), int(rows.lines[row]), "")


def _read(name: str, format: Format[Any, Any], files: Sequence[File]) -> Iterator[Rows]:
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
            rows = parse_all({}, format, chunk)
            if rows.unreadable:
                row, reason = min(rows.unreadable)
                raise DataError(
                    f"{_place(rows, row)}: this row of the look-up {name!r} {reason.text}: "
                    f"{messages.quote(rows.text(row))}\nCorrect it. A look-up can have no rejects."
                )
            yield rows


def _joined(name: str, parts: Sequence[Rows]) -> pa.RecordBatch:
    try:
        tables = [pa.table(rows.columns) for rows in parts]
        return arrow.as_batch(pa.concat_tables(tables, promote_options="permissive"))
    except pa.ArrowException as error:
        raise DataError(f"The files of the look-up {name!r} do not agree: {error}.\nExport them alike.") from None


def _keys_in(name: str, key: Sequence[str], batch: pa.RecordBatch, place: str) -> pa.Array:
    wanted = {join_name(name, index): String(type="string", column=item) for index, item in enumerate(key)}
    return join_keys([columns[0] for columns in cells_in(batch, dict(wanted), place).values()])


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
    shared = messages.listing(keys[second].as_py().split(b"\0"))
    raise DataError(
        f"The `key` of the look-up {name!r} must be unique, but these rows both have {shared}:\n"
        + "\n".join(places)
        + "\nRemove one of them, or add a column to `key` that tells them apart."
    )


class LookupTable:
    def __init__(self, name: str, key: Sequence[str], batch: pa.RecordBatch) -> None:
        """Indexes rows whose keys are unique."""
        self.batch = batch.rename_columns([f"{name}.{column}" for column in batch.schema.names])
        """Its columns, named as features name them."""
        self._keys = _keys_in(name, key, batch, f"The look-up {name!r}")

        # Arrow's own search would hash the whole table again for each block.
        rows = np.flatnonzero(arrow.flags(self._keys.is_valid()))
        for seed in itertools.count():
            hashes = _hash(self._keys, seed)[rows]
            order = np.argsort(hashes)
            self._seed, self._hashes, self._rows = seed, hashes[order], rows[order]
            if np.all(self._hashes[1:] != self._hashes[:-1]):
                break

    @classmethod
    def read(cls, name: str, key: Sequence[str], format: Format[Any, Any], files: Sequence[File]) -> LookupTable:
        """Reads the files. Raises DataError if a row cannot be read, or if a key is repeated."""
        parts = list(_read(name, format, files))
        if not parts:
            raise DataError(f"The look-up {name!r} has no rows in {messages.path(files[0].path)}.\nExport it again.")
        batch = _joined(name, parts)
        _require_unique(name, _keys_in(name, key, batch, messages.path(files[0].path)), parts)
        return cls(name, key, batch)

    def find(self, columns: Sequence[pa.Array]) -> pa.Array:
        """Finds the table's row for each of a source's rows, from the columns that it is joined on. Null is none."""
        keys = join_keys(columns)
        if not len(self._rows):
            return pa.nulls(len(keys), pa.int64())
        nearest = np.searchsorted(self._hashes, _hash(keys, self._seed)).clip(max=len(self._rows) - 1)
        rows = arrow.number_array(self._rows[nearest])
        return arrow.with_nulls(rows, ~arrow.flags(pc.equal(self._keys.take(rows), keys)))
