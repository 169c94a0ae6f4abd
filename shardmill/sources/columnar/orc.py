"""ORC."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.tables import OpenTable, TableFormat
from shardmill.spec.sources import OrcSource

_OF_TRANSACTIONS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class OrcFormat(TableFormat[OrcSource]):
    extensions = (".orc",)
    title = "ORC"
    failures = (pa.ArrowException, OSError)

    def open(self, stored: BinaryIO, file: File) -> OpenTable:
        import pyarrow.orc

        reader = pyarrow.orc.ORCFile(stored)
        if reader.schema.names == _OF_TRANSACTIONS:
            raise DataError(
                f"{messages.path(file.path)} is of a transactional Hive table, whose files may hold deleted rows.\n"
                "Export the table's current rows."
            )

        def read(fields: list[str], size: ChunkSize) -> Iterator[pa.RecordBatch]:
            # ORC takes a dot in a name for a nested field.
            columns = None if any("." in name for name in fields) else fields
            return (reader.read_stripe(index, columns) for index in range(reader.nstripes))

        return OpenTable(reader.schema, read)
