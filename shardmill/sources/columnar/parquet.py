"""Parquet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.sources import nesting
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar import sizing
from shardmill.sources.columnar.batches import BatchFormat
from shardmill.sources.partitions import Partitions, partitions_of
from shardmill.spec.sources import ParquetSource

if TYPE_CHECKING:
    import pyarrow.parquet


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    """Opens a file, and turns what Arrow has against its content into a DataError."""
    try:
        with storage.open_file(path) as stored:
            yield stored
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"{messages.path(path)} cannot be read as Parquet: {error}\nExport it again.") from None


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


def _constants(path: str, schema: pa.Schema) -> Partitions:
    return {name: value for name, value in partitions_of(path).items() if name not in schema.names}


def _fields(path: str, schema: pa.Schema) -> list[pa.Field]:
    return [*schema, *(pa.field(name, pa.string()) for name in _constants(path, schema))]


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
        rows = sizing.rows_to_read(coded, group, columns, size)
        yield from sizing.even_out(file.iter_batches(rows, [group], fields), size)


class ParquetFormat(BatchFormat[ParquetSource]):
    extensions = (".parquet", ".pq")
    columns_vary = True

    def header(self, file: File) -> Sequence[str]:
        with _opened(file.path) as stored:
            return list(nesting.paths_by_name(_fields(file.path, _reader(stored).schema_arrow)))

    def batches(self, path: str, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        with _opened(path) as stored:
            file = _reader(stored)
            schema = file.schema_arrow
            constants = _constants(path, schema)
            needed = [name for name in self.needed_fields(path, _fields(path, schema)) if name not in constants]
            # At least one, or there would be no rows to add the constants to.
            for batch in _read(stored, file, needed or schema.names[:1], size):
                for name, value in constants.items():
                    batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                yield batch
