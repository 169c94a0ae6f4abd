"""The base of binary formats: one reader for each file, which hands out Arrow batches."""

from __future__ import annotations

import abc
import dataclasses
import functools
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
import pyarrow as pa
import xxhash

from shardmill import messages
from shardmill.codec import arrow
from shardmill.sources import nesting
from shardmill.sources.base import (
    Chunk,
    ChunkSize,
    File,
    Format,
    Rows,
    Scanned,
    SourceT,
    Wanted,
    describe_row,
    row_paths,
)
from shardmill.sources.columnar import sizing
from shardmill.sources.columnar.logical import plain_for
from shardmill.spec.columns import absent_columns, columns_in
from shardmill.storage.checksums import checksum_of

ROW_NUMBER = "\0row"
"""Names the column that has each row's number in its file, from 1."""


@dataclass(frozen=True)
class Numbered:
    """A chunk of a file that has no lines. Its rows' places are their numbers, from 1."""

    path: str
    rows_before: int
    names: tuple[str, ...]
    schema: int | None = dataclasses.field(default=None, kw_only=True)
    """A hash of its columns' names and types, if they can be joined with others of the same."""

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


def _schema_hash(schema: pa.Schema) -> int | None:
    if not schema.names or any(
        map(sizing.holds_dictionary, schema.types)
    ):  # Joined dictionaries may outgrow their indices.
        return None
    return xxhash.xxh3_128_intdigest(schema.remove_metadata().serialize())


def _concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.record_batch([pa.concat_arrays(parts) for parts in columns], batches[0].schema)


class BatchFormat(Format[SourceT, Numbered], Generic[SourceT]):
    """A format whose files are read from start to end. A subclass defines `batches`."""

    joins_files = True

    @abc.abstractmethod
    def batches(self, file: File, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        """Reads a file as Arrow batches of about that size, with at least the wanted columns.

        If it leaves rows out, it adds the column ROW_NUMBER.
        """

    def companions(self) -> list[str]:
        """Lists the other files that each file's rows depend on."""
        return []

    def needed_fields(self, path: str, fields: Sequence[pa.Field]) -> list[str]:
        """Names those of a file's top-level fields that the features read, or all if no features are known."""
        if not self.features:
            return [field.name for field in fields]
        known = nesting.paths_by_name(fields)
        resolved = self.resolve(self.features, list(known), messages.path(path))
        absent = absent_columns(resolved, list(known), self.features)
        present = (column for column in columns_in(resolved) if column not in absent)
        return list(dict.fromkeys(str(nesting.find_path(column, known)[0]) for column in present))

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Numbered] | Scanned]:
        path, rows = files[0].path, 0
        checksums = {item: checksum_of(item) for item in (path, *self.companions())}
        # It also has the columns that are not read, for the suggestion that a wrong name gets.
        header = tuple(self.header(files[0])) if self.columns_vary else ()
        for batch in self.batches(files[0], size):
            names = tuple(map(nesting.name_of, nesting.leaf_paths(batch.schema)))
            self.check_width(path, len(names))
            content = pa.BufferOutputStream()
            with pa.ipc.new_stream(content, batch.schema) as writer:
                writer.write(batch)
            if batch.num_rows:
                detail = Numbered(path, rows, header or names, schema=_schema_hash(batch.schema))
                yield Chunk(batch.num_rows, batch.nbytes, detail, memoryview(content.getvalue()))
            rows += batch.num_rows
        yield Scanned(path, sum(checksums.values()), digests=checksums)

    def columns(self, detail: Numbered) -> Sequence[str]:
        return detail.names

    def join_key(self, detail: Numbered) -> Hashable:
        return None if detail.schema is None else (detail.schema, detail.names)

    def parse(self, chunk: Chunk[Numbered], wanted: Wanted) -> Rows:
        chunks = chunk.by_file()
        batches = [pa.ipc.open_stream(item.content).read_next_batch() for item in chunks]
        batch = _concatenated(batches) if chunk.joined else batches[0]
        known, columns = nesting.paths_by_name(batch.schema), {}
        for name in wanted:
            field, *steps = nesting.find_path(name, known)
            keeps_type = wanted.as_written and not steps
            if keeps_type:
                columns[name] = batch[field]
            else:
                columns[name] = nesting.select(plain_for(wanted[name], batch[field]), tuple(steps))
        if ROW_NUMBER in known:
            lines = arrow.numbers(batch[ROW_NUMBER])
        else:
            lines = np.concatenate([item.detail.rows_before + 1 + np.arange(item.rows) for item in chunks])
        return dataclasses.replace(
            chunk.detail.rows(chunk.rows, columns),
            path=row_paths([item.detail.path for item in chunks], [item.rows for item in chunks]),
            lines=lines,
        )
