"""Sizes Parquet's batches by the memory that they take once decoded, of which a file's own sizes say little."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.sources.base import ChunkSize

if TYPE_CHECKING:
    import pyarrow.parquet

_VALUE_BYTES = 8
_PROBE_ROWS, _MOST_PROBES = 16, 256
_SHARING_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}
"""Those in which a value's bytes may be stored only once for many rows."""
_WORST_CASE_CHUNKS = 4
"""How many chunks a read may fill if every string in it is the longest. Few are, and small reads are slow."""


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    """Yields the arrays of single values inside a column."""
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _leaves(field)
    elif arrow.is_list(array.type):
        yield from _leaves(arrow.unpack_lists(array)[0])
    else:
        yield array


def holds_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    fields = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(holds_dictionary, fields))


def _lengths(values: pa.Array) -> pa.Array:
    """Measures each value of a dictionary."""
    if values.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return pc.binary_length(values)
    return pa.repeat(values.nbytes // max(len(values), 1), len(values))


def decoded_bytes(column: pa.Array) -> int:
    """Measures a column as it will be when its dictionaries have been looked up."""
    if not holds_dictionary(column.type):
        return column.nbytes
    total = 0
    for leaf in _leaves(column):
        if pa.types.is_dictionary(leaf.type):
            total += leaf.indices.nbytes + pc.sum(_lengths(leaf.dictionary).take(leaf.indices), min_count=0).as_py()
        else:
            total += leaf.nbytes
    return total


def _longest_string(coded: pyarrow.parquet.ParquetFile, group: int, path: str, rows: int) -> int:
    """Measures the longest string in a column's dictionary or, if it has none, in the first rows that have any."""
    for batch in itertools.islice(coded.iter_batches(rows, [group], [path], use_threads=False), _MOST_PROBES):
        leaves = (leaf for column in batch.columns for leaf in _leaves(column))
        strings = (leaf.dictionary if pa.types.is_dictionary(leaf.type) else leaf for leaf in leaves)
        if longest := max((pc.max(_lengths(values)).as_py() or 0 for values in strings), default=0):
            return longest
    return 0


def readable_as_dictionaries(metadata: pyarrow.parquet.FileMetaData, columns: Sequence[int]) -> list[int]:
    """Picks the string columns that Arrow can read as dictionaries, which it cannot from a delta encoding."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    return [
        index
        for index in columns
        if metadata.schema.column(index).physical_type == "BYTE_ARRAY"
        and not any(name.startswith("DELTA") for group in groups for name in group.column(index).encodings)
    ]


def rows_to_read(coded: pyarrow.parquet.ParquetFile, group: int, columns: Sequence[int], size: ChunkSize) -> int:
    """Chooses how many rows of a row group to decode at once. `coded` reads strings as dictionaries where it can."""
    metadata, total = coded.metadata.row_group(group), 0
    rows = max(metadata.num_rows, 1)
    for index in columns:
        column = metadata.column(index)
        stored = column.total_uncompressed_size
        width = max(_VALUE_BYTES, coded.schema.column(index).length or 0)
        shares_strings = column.physical_type == "BYTE_ARRAY" and not _SHARING_ENCODINGS.isdisjoint(column.encodings)
        may_overflow = column.num_values * stored > size.bytes
        probe_rows = min(_PROBE_ROWS, size.rows_of(stored // rows))
        if shares_strings and may_overflow and probe_rows > 1:  # No read can be smaller than one row.
            width += _longest_string(coded, group, column.path_in_schema, probe_rows) // _WORST_CASE_CHUNKS
        total += max(stored, column.num_values * width)
    return size.rows_of(total // rows)


def _joined(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield from batches if len(batches) < 2 else pa.Table.from_batches(batches).combine_chunks().to_batches()


def even_out(batches: Iterable[pa.RecordBatch], size: ChunkSize) -> Iterator[pa.RecordBatch]:
    """Joins small batches and divides large ones, so that each is about a chunk once it is decoded."""
    held: list[pa.RecordBatch] = []
    held_bytes = held_rows = 0
    for batch in filter(len, batches):
        batch_bytes = sum(map(decoded_bytes, batch.columns))
        if held_bytes + batch_bytes > size.bytes or held_rows + len(batch) > size.rows:
            yield from _joined(held)
            held, held_bytes, held_rows = [], 0, 0
        if batch_bytes > 2 * size.bytes or len(batch) > 2 * size.rows:
            step = size.rows_of(batch_bytes // len(batch))
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))
        else:
            held.append(batch)
            held_bytes, held_rows = held_bytes + batch_bytes, held_rows + len(batch)
    yield from _joined(held)
