"""Cuts a line-based file into chunks of whole rows, and reads them back."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec.data import Integers, Spans
from shardmill.errors import DataError
from shardmill.sources.base import Chunk, ChunkSize, Rows, Unreadable
from shardmill.sources.files import Extent, SourceStream
from shardmill.sources.lines import Syntax, find_rows

HEAD_BYTES = 1 << 20
MAX_ROW_BYTES = 64_000_000


@dataclass(frozen=True)
class Lines:
    """Where a chunk of lines is, and how to read it."""

    extent: Extent
    first_line: int
    syntax: Syntax
    names: tuple[str, ...]


@dataclass
class Head:
    """The start of a file's content, as far as it has been read and not yet used."""

    data: bytes
    offset: int
    line: int
    final: bool

    @classmethod
    def read(cls, stream: SourceStream) -> Head:
        data = stream.read(HEAD_BYTES)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise DataError(f"{messages.path(stream.path)} is UTF-16. Save it as UTF-8.")
        skipped = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        return cls(data[skipped:], skipped, 1, len(data) < HEAD_BYTES)

    def advance(self, size: int, lines: int) -> None:
        self.data, self.offset, self.line = self.data[size:], self.offset + size, self.line + lines

    def extend(self, stream: SourceStream, size: int) -> None:
        more = stream.read(size)
        self.data, self.final = self.data + more, len(more) < size


def _unclosed_quote(path: str, line: int) -> DataError:
    return DataError(
        f"{messages.path(path)}:{line}: a quote opens in this row and does not close.\n"
        "Close it or, if this file does not use quotes, set `quote: none` on the source."
    )


def cut_chunks(
    stream: SourceStream, head: Head, syntax: Syntax, names: tuple[str, ...], size: ChunkSize
) -> Iterator[Chunk[Lines]]:
    """The rest of the file, from `head` on."""
    while head.data or not head.final:
        if not head.final:
            head.extend(stream, max(size.bytes - len(head.data), len(head.data), 1))
        index = find_rows(head.data, syntax, final=head.final)
        starts = index.rows.starts
        if head.final and index.unclosed:
            raise _unclosed_quote(stream.path, head.line + int(index.lines[-1]))
        if len(head.data) - index.consumed > MAX_ROW_BYTES:
            line = head.line + index.consumed_lines
            if index.unclosed:
                raise _unclosed_quote(stream.path, line)
            limit = messages.size(MAX_ROW_BYTES)
            raise DataError(f"{messages.path(stream.path)}:{line}: this row is over {limit}. Is the format right?")
        first = 0
        while first < len(starts):
            start = int(starts[first])
            last = min(first + size.rows, int(np.searchsorted(starts, start + size.bytes)))
            content = memoryview(head.data)[start : starts[last] if last < len(starts) else index.consumed]
            extent = Extent.of(stream.path, head.offset + start, content)
            lines = Lines(extent, head.line + int(index.lines[first]), syntax, names)
            yield Chunk(last - first, len(content), lines, None if stream.is_verbatim else content)
            first = last
        head.advance(index.consumed, index.consumed_lines)


class ChunkText:
    """A chunk's rows, read back."""

    def __init__(self, chunk: Chunk[Lines]) -> None:
        self._detail = chunk.detail
        content = chunk.detail.extent.read() if chunk.content is None else bytes(chunk.content)
        self._index = find_rows(content, chunk.detail.syntax, final=True)
        self.rows: Spans = self._index.rows

    def parsed(self, columns: dict[str, pa.Array], positions: Integers, unreadable: list[Unreadable]) -> Rows:
        path, rows = self._detail.extent.path, self.rows
        return Rows(
            columns=columns,
            positions=positions,
            path=lambda row: path,
            lines=self._index.lines + self._detail.first_line,
            text=lambda row: rows.data[rows.starts[row] : rows.ends[row]],
            folder=os.path.dirname(path),
            unreadable=unreadable,
        )
