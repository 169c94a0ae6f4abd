"""Parquet."""

from __future__ import annotations

import itertools
import os
import urllib.parse
from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.sources import nesting
from shardmill.sources.base import ChunkSize
from shardmill.sources.batches import BatchFormat
from shardmill.spec.sources import ParquetSource


def _partitions(path: str) -> dict[str, str | None]:
    """Reads the columns that folders such as `label=cat` stand for."""
    folders = itertools.takewhile(lambda name: "=" in name[1:], reversed(os.path.dirname(path).split(os.sep)))
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in reversed(list(folders)))
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


class ParquetFormat(BatchFormat[ParquetSource]):
    extensions = (".parquet", ".pq")

    def _fields_to_read(self, path: str, schema: Sequence[pa.Field]) -> list[str] | None:
        """Finds the top-level fields that the features need. Returns None, for all, if no features are known."""
        if not self.features:
            return None
        known = {nesting.name_of(leaf): leaf for leaf in nesting.leaf_paths(schema)}
        resolved = self.resolve(self.features, list(known), messages.path(path))
        fields = (str(nesting.find_path(column, known)[0]) for columns in resolved.values() for column in columns)
        return list(dict.fromkeys(fields))

    def batches(self, path: str, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet

        try:
            # In microseconds, since Spark's timestamps reach beyond what nanoseconds hold.
            options = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True, "pre_buffer": False}
            with (
                storage.open_file(path) as stored_file,
                pyarrow.parquet.ParquetFile(stored_file, buffer_size=1 << 20, **options) as file,
            ):
                constants = {k: v for k, v in _partitions(path).items() if k not in file.schema_arrow.names}
                fields = self._fields_to_read(
                    path, [*file.schema_arrow, *(pa.field(k, pa.string()) for k in constants)]
                )
                stored = fields
                if fields:  # At least one, or there would be no rows to add the constants to.
                    stored = [name for name in fields if name not in constants] or file.schema_arrow.names[:1]
                for index in range(file.num_row_groups):
                    group = file.metadata.row_group(index)
                    row_bytes = max(group.total_byte_size // max(group.num_rows, 1), 8 * group.num_columns)
                    for batch in file.iter_batches(size.rows_of(row_bytes), [index], stored):
                        for name, value in constants.items():
                            batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                        yield batch
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(f"{messages.path(path)} cannot be read as Parquet: {error}\nExport it again.") from None
