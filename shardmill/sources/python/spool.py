"""The spool: a scratch file that holds the rows which `shardmill.write` was given, as a series of Arrow streams."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic

from shardmill import storage
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, Wanted
from shardmill.sources.python.parts import ColumnTypes, Part, PartColumn, Role, parse_part
from shardmill.spec.sources import BaseSource
from shardmill.versions.inputs import FROM_PYTHON


class Extent(NamedTuple):
    """Where some rows are in the spool."""

    offset: int
    size: int
    rows: int
    rows_before: int
    skip: int = 0
    """The rows of the part that come before them."""


@dataclass(frozen=True)
class Spool:
    path: str
    parts: tuple[Extent, ...]
    columns: dict[str, ColumnTypes]
    has_header: bool
    """Whether the data declares its columns. A dict does not, so a key that it lacks is a missing value."""
    size: int
    checksum: int
    """Like the size, it is that of the values, and not of the file."""


class SpooledSource(BaseSource):
    """The source that `write` gives its config. No config file can name it."""

    format: Literal["python"] = "python"
    paths: tuple[str, ...] = (FROM_PYTHON,)
    rejects_other_kinds: bool = False
    """Whether a value that is unlike its column's others rejects its row. If not, its feature may convert it."""
    _spool: Spool = pydantic.PrivateAttr()

    @classmethod
    def of(cls, spool: Spool, rejects_other_kinds: bool) -> SpooledSource:
        """Makes the source. The spool is none of its keys, so that a recipe does not depend on where it was."""
        source = cls(rejects_other_kinds=rejects_other_kinds)
        source._spool = spool
        return source


def write_part(part: Part, rows_before: int, file: BinaryIO) -> Extent:
    """Appends a part to a spool's file."""
    schema = pa.schema(pa.field(name, values.type, metadata={"role": role}) for name, values, role in part.columns)
    offset = file.tell()
    with pa.ipc.new_stream(file, schema) as writer:
        writer.write(pa.record_batch([column.values for column in part.columns], schema=schema))
    return Extent(offset, file.tell() - offset, part.rows, rows_before)


def _read_columns(path: str, extent: Extent) -> Iterator[PartColumn]:
    batch = pa.ipc.open_stream(storage.read(path, extent.offset, extent.size)).read_next_batch()
    for field, values in zip(batch.schema, batch.slice(extent.skip, extent.rows).columns, strict=True):
        yield PartColumn(field.name, values, Role(field.metadata[b"role"].decode()))


class SpoolFormat(Format[SpooledSource, Extent]):
    extensions = ()

    @property
    def _spool(self) -> Spool:
        return self.source._spool

    @property
    def _name(self) -> str:
        """The path by which messages and the manifest know the data. No file is there."""
        return storage.join(self.folder, FROM_PYTHON)

    def own_files(self) -> list[File]:
        return [File(self._name, self.folder, self._spool.size, f"{self._spool.checksum:032x}")]

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Extent] | Scanned]:
        self.check_width(self._name, len(self._spool.columns))
        for part in self._spool.parts:
            step = size.rows_of(part.size // part.rows // 2)  # A part is about a chunk, and is not cut for a little.
            for skip in range(0, part.rows, step):
                rows = min(step, part.rows - skip)
                extent = part._replace(rows=rows, rows_before=part.rows_before + skip, skip=skip)
                yield Chunk(rows, part.size * rows // part.rows, extent)
        yield Scanned(self._name, self._spool.checksum)

    def columns(self, detail: Extent) -> Sequence[str]:
        return list(self._spool.columns)

    def parse(self, chunk: Chunk[Extent], wanted: Wanted) -> Rows:
        part = Part(chunk.rows, list(_read_columns(self._spool.path, chunk.detail)))
        types = self._spool.columns if wanted.as_written or self.source.rejects_other_kinds else None
        lines = chunk.detail.rows_before + 1 + np.arange(chunk.rows)
        return dataclasses.replace(parse_part(part, wanted, types, self.folder), path=lambda _: self._name, lines=lines)
