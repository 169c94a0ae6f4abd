"""Splits a line-based file into chunks of whole rows, and reads them back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec.data import Integers, Spans
from shardmill.errors import DataError
from shardmill.sources.base import Chunk, ChunkSize, Format, Rows, SourceT, Unreadable
from shardmill.sources.files import Extent
from shardmill.sources.nesting import Path
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import RowIndex, Syntax, find_rows, line_ends
from shardmill.spec.limits import Limits

HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Lines:
    """Where a chunk of lines is, and how to read it."""

    extent: Extent
    first_line: int
    syntax: Syntax
    names: tuple[str, ...]
    decimal: str | None = None
    paths: dict[str, Path] = field(default_factory=dict)


def _too_long(path: str, line: int, limits: Limits) -> DataError:
    return DataError(f"{messages.path(path)}:{line}: this row is {limits.exceeded('row_bytes')}. Is the format right?")


def _unclosed_quote(path: str, line: int, within: str = "") -> DataError:
    return DataError(
        f"{messages.path(path)}:{line}: a quote opens in this row and does not close{within}.\n"
        "Close it or, if this file does not use quotes, set `quote: none` on the source."
    )


@dataclass
class Head:
    """The start of a file's content, as far as it has been read and not yet used."""

    data: bytes
    offset: int
    line: int
    final: bool

    @classmethod
    def read(cls, stream: TextStream) -> Head:
        stream.start()
        data = stream.read(HEAD_BYTES)
        return cls(data, stream.mark_size, 1, len(data) < HEAD_BYTES)

    def advance(self, size: int, lines: int) -> None:
        """Drops the first bytes, which hold so many line ends."""
        self.data, self.offset, self.line = self.data[size:], self.offset + size, self.line + lines

    def extend(self, stream: TextStream, size: int) -> None:
        """Reads more of the file."""
        more = stream.read(size)
        self.data, self.final = self.data + more, len(more) < size

    def whole_lines(self, stream: TextStream, limits: Limits) -> bytes:
        """Gives the whole lines that have been read, after reading on until there is one."""
        while not self.final:
            end = max(self.data.rfind(b"\n"), self.data.rfind(b"\r")) + 1
            if end:
                return self.data[:end]
            if len(self.data) > limits.row_bytes:
                raise _too_long(stream.path, self.line, limits)
            self.extend(stream, len(self.data))
        return self.data

    def skip_lines(self, count: int) -> None:
        if count:
            starts = line_ends(self.data)[1]
            self.advance(int(starts[count - 1]) if count <= len(starts) else len(self.data), count)

    def skip_row(self, syntax: Syntax) -> None:
        """Skips to the end of the first row, unless its quotes never close."""
        index = find_rows(self.data, syntax, final=True)
        closed_rows = index.rows.size - 1 if index.unclosed else index.rows.size
        if closed_rows > 0:
            end = int(index.rows.ends[0])
            self.advance(end, len(line_ends(self.data[:end])[0]))


class LineFormat(Format[SourceT, Lines], Generic[SourceT]):
    """A format whose rows are lines of text, so that workers can share one file."""

    gives_text = True

    def columns(self, detail: Lines) -> Sequence[str]:
        return detail.names

    def _check_rows(self, path: str, head: Head, index: RowIndex) -> None:
        """Raises DataError for a row that is too long, finished or not, and for a quote that never closes."""
        most = self.limits.row_bytes
        if head.final and index.unclosed:
            raise _unclosed_quote(path, head.line + int(index.lines[-1]))
        if len(head.data) > most:
            long_lines = index.lines[index.rows.ends - index.rows.starts > most]
            if long_lines.size:
                raise _too_long(path, head.line + int(long_lines[0]), self.limits)
        if len(head.data) - index.consumed > most + 1:
            line = head.line + index.consumed_lines
            if index.unclosed:
                raise _unclosed_quote(path, line, f" before the row is {self.limits.exceeded('row_bytes')}")
            raise _too_long(path, line, self.limits)

    def split_into_chunks(
        self, stream: TextStream, head: Head, syntax: Syntax, names: tuple[str, ...], size: ChunkSize, **more: Any
    ) -> Iterator[Chunk[Lines]]:
        """Splits the rest of the file, from `head` on. `more` gives further fields of each chunk's Lines."""
        while head.data or not head.final:
            if not head.final:
                head.extend(stream, max(size.bytes - len(head.data), len(head.data), 1))
            index = find_rows(head.data, syntax, final=head.final)
            self._check_rows(stream.path, head, index)
            starts = index.rows.starts
            first = 0
            while first < len(starts):
                start = int(starts[first])
                last = min(first + size.rows, int(np.searchsorted(starts, start + size.bytes)))
                content = memoryview(head.data)[start : starts[last] if last < len(starts) else index.consumed]
                extent = Extent.of(stream.path, head.offset + start, content)
                lines = Lines(extent, head.line + int(index.lines[first]), syntax, names, **more)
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
        self.has_quoted_line_ends = self._index.has_quoted_line_ends

    def parsed(self, columns: dict[str, pa.Array], positions: Integers, unreadable: list[Unreadable]) -> Rows:
        """Wraps the columns that were parsed from this text as Rows."""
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
