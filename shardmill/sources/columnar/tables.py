"""The base of the binary formats whose files each hold a table with a schema."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, ClassVar, NamedTuple

import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError, ShardmillError
from shardmill.sources import nesting
from shardmill.sources.base import ChunkSize, File, SourceT
from shardmill.sources.columnar import sizing
from shardmill.sources.columnar.batches import BatchFormat
from shardmill.sources.partitions import partitions_of


class OpenTable(NamedTuple):
    schema: pa.Schema
    read: Callable[[list[str], ChunkSize], Iterator[pa.RecordBatch]]
    """Reads at least some top-level fields, in batches of any size."""


class TableFormat(BatchFormat[SourceT]):
    """Adds the columns that a file's partition folders give. A subclass defines `open`."""

    columns_vary = True
    title: ClassVar[str]
    """What a message calls the files' format."""
    failures: ClassVar[tuple[type[Exception], ...]] = (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)
    """What its library raises for a damaged file."""

    @abc.abstractmethod
    def open(self, stored: BinaryIO, file: File) -> OpenTable:
        """Reads a file's schema."""

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Passes over descriptions even where the tables have no extension, as Hive's have not."""
        return super().pick(named, [path for path in in_folders if not path.endswith((".json", ".md"))])

    def constants(self, file: File) -> dict[str, pa.Scalar]:
        """Gives the value of each column that is the same in all of a file's rows, and that it need not store."""
        return {name: pa.scalar(value, pa.string()) for name, value in partitions_of(file.path).items()}

    @contextlib.contextmanager
    def _opened(self, file: File) -> Iterator[tuple[OpenTable, list[pa.Field]]]:
        """Opens a file, and lists its fields and then its constants. It turns the library's errors into DataErrors."""
        try:
            with storage.open_file(file.path) as stored:
                table = self.open(stored, file)
                constants = (pa.field(name, value.type) for name, value in self.constants(file).items())
                yield table, [*table.schema, *(field for field in constants if field.name not in table.schema.names)]
        except self.failures as error:
            if getattr(error, "errno", None) or isinstance(error, ShardmillError):
                raise
            problem = messages.printable(messages.shorten(str(error), 300)) or "it is cut"
            raise DataError(
                f"{messages.path(file.path)} cannot be read as {self.title}: {problem}\nExport it again."
            ) from None

    def header(self, file: File) -> Sequence[str]:
        with self._opened(file) as (_, fields):
            return list(nesting.paths_by_name(fields))

    def batches(self, file: File, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        with self._opened(file) as (table, fields):
            own = set(table.schema.names)
            constants = {name: value for name, value in self.constants(file).items() if name not in own}
            needed = [name for name in self.needed_fields(file.path, fields) if name not in constants]
            # At least one, or there would be no rows to add the constants to.
            for batch in sizing.even_out(table.read(needed or table.schema.names[:1], size), size):
                for name, value in constants.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch
