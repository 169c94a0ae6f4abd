"""The base of binary formats: one reader for each file, which hands out Arrow batches."""

from __future__ import annotations

import abc
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
import pyarrow as pa

from shardmill.sources import nesting
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, SourceT, Wanted, describe_row
from shardmill.storage.checksums import checksum_of


@dataclass(frozen=True)
class Numbered:
    """A chunk of a file that has no lines. Its rows' places are their numbers, from 1."""

    path: str
    rows_before: int
    names: tuple[str, ...]

    def rows(self, count: int, columns: dict[str, pa.Array]) -> Rows:
        """Wraps the chunk's columns as Rows, all of them readable."""
        lines = self.rows_before + 1 + np.arange(count)
        return Rows(
            columns,
            np.arange(count),
            lambda row: self.path,
            lines,
            functools.partial(describe_row, columns),
            os.path.dirname(self.path),
        )


class BatchFormat(Format[SourceT, Numbered], Generic[SourceT]):
    """A format whose files are read from start to end. A subclass defines `batches`."""

    @abc.abstractmethod
    def batches(self, path: str, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        """Reads a file as Arrow batches of about that size, with at least the wanted columns."""

    def companions(self) -> list[str]:
        """Lists the other files that each file's rows depend on."""
        return []

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Numbered] | Scanned]:
        path, rows = files[0].path, 0
        checksums = {item: checksum_of(item) for item in (path, *self.companions())}
        for batch in self.batches(path, size):
            names = tuple(map(nesting.name_of, nesting.leaf_paths(batch.schema)))
            self.check_width(path, len(names))
            content = pa.BufferOutputStream()
            with pa.ipc.new_stream(content, batch.schema) as writer:
                writer.write(batch)
            if batch.num_rows:
                yield Chunk(batch.num_rows, batch.nbytes, Numbered(path, rows, names), content.getvalue().to_pybytes())
            rows += batch.num_rows
        yield Scanned(path, sum(checksums.values()), digests=checksums)

    def columns(self, detail: Numbered) -> Sequence[str]:
        return detail.names

    def parse(self, chunk: Chunk[Numbered], wanted: Wanted) -> Rows:
        batch = pa.ipc.open_stream(chunk.content).read_next_batch()
        known = {nesting.name_of(path): path for path in nesting.leaf_paths(batch.schema)}
        paths = {name: nesting.find_path(name, known) for name in wanted}
        columns = {name: nesting.select(batch[path[0]], path[1:]) for name, path in paths.items()}
        return chunk.detail.rows(chunk.rows, columns)
