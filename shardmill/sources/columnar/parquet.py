"""Parquet."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa

from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar import sizing
from shardmill.sources.columnar.tables import OpenTable, TableFormat
from shardmill.spec.sources import ParquetSource

if TYPE_CHECKING:
    import pyarrow.parquet


def _reader(stored: BinaryIO, **options: object) -> pyarrow.parquet.ParquetFile:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        stored,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # Spark's timestamps reach beyond what nanoseconds hold.
        **options,
    )


def _read(
    stored: BinaryIO, file: pyarrow.parquet.ParquetFile, fields: list[str], size: ChunkSize
) -> Iterator[pa.RecordBatch]:
    """Reads some top-level fields, in batches that are safe to decode."""
    wanted = set(fields)
    columns = [index for index, (field, *_) in enumerate(file.reader.column_paths) if field in wanted]
    coded = _reader(
        stored, metadata=file.metadata, read_dictionary=sizing.readable_as_dictionaries(file.metadata, columns)
    )
    for group in range(file.num_row_groups):
        yield from file.iter_batches(sizing.rows_to_read(coded, group, columns, size), [group], fields)


def open_parquet(stored: BinaryIO) -> OpenTable:
    file = _reader(stored)
    return OpenTable(file.schema_arrow, functools.partial(_read, stored, file))


class ParquetFormat(TableFormat[ParquetSource]):
    extensions = (".parquet", ".pq")
    title = "Parquet"

    def open(self, stored: BinaryIO, file: File) -> OpenTable:
        return open_parquet(stored)
