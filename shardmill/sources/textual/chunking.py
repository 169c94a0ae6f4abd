"""Splits a line-based file into chunks of whole rows, and reads them back."""

from __future__ import annotations

import codecs
import math
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
import pyarrow as pa

from shardmill import codec, messages
from shardmill.codec.data import Integers, Spans, offsets_of
from shardmill.errors import DataError
from shardmill.sources.base import Chunk, ChunkSize, Format, Rows, SourceT, Unreadable, row_paths
from shardmill.sources.files import Extent
from shardmill.sources.nesting import Path
from shardmill.sources.partitions import Partitions, partitions_of
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import QuoteError, RowIndex, Syntax, find_rows, line_ends
from shardmill.sources.textual.repeats import Top
from shardmill.spec.columns import fold
from shardmill.spec.limits import Limits

HEAD_BYTES = 1 << 20
_MARK = codecs.BOM_UTF8


@dataclass(frozen=True)
class Lines:
    """Where a chunk of lines is, and how to read it."""

    extent: Extent
    first_line: int
    syntax: Syntax
    names: tuple[str, ...]
    decimal: str | None = None
    top: Top = field(default_factory=Top)
    paths: dict[str, Path] = field(default_factory=dict)
    partitions: Partitions = field(default_factory=dict)
    """The columns that its folders add to `names`."""


def partitions_beside(names: Sequence[str], path: str) -> Partitions:
    """Reads the columns that a file's folders give, but for those that it has itself, in any case."""
    return {name: value for name, value in partitions_of(path).items() if fold(name) not in map(fold, names)}


def _too_long(path: str, line: int, limits: Limits) -> DataError:
    return DataError(f"{messages.path(path)}:{line}: this row is {limits.exceeded('row_bytes')}. Is the format right?")


def _unclosed_quote(path: str, line: int, within: str = "") -> QuoteError:
    return QuoteError(
        f"{messages.path(path)}:{line}: a quote opens in this row and does not close{within}.\n"
        "Close it or, if this file does not use quotes, set `quote: none` on the source. "
        "If it puts a backslash before a quote, set `escapes: quoted`."
    )


def _marks_starting(rows: Spans) -> Integers:
    """Finds the offsets of the byte order marks that start rows."""
    if _MARK[:1] not in rows.data:
        return rows.starts[:0]
    codes, starts = np.frombuffer(rows.data, np.uint8), rows.starts[rows.ends - rows.starts >= len(_MARK)]
    for distance, code in enumerate(_MARK):
        starts = starts[codes[starts + distance] == code]
    return starts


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

    def skip_lines(self, count: int) -> list[bytes]:
        """Skips some lines, and returns them."""
        if not count:
            return []
        starts = line_ends(self.data)[1]
        size = int(starts[count - 1]) if count <= len(starts) else len(self.data)
        skipped = self.data[:size].splitlines()
        self.advance(size, count)
        return skipped

    def skip_row(self, syntax: Syntax) -> bytes:
        """Skips to the end of the first row, unless its quotes never close, and returns it."""
        line = self.data[: max(self.data.find(b"\n"), 0)].removesuffix(b"\r")
        is_filled = line.strip(f" \t{syntax.delimiter or ''}".encode())
        if is_filled and not any(mark.encode() in line for mark in f"\r\\{syntax.quote or ''}"):  # As most are.
            self.advance(len(line), 0)
            return line
        index = find_rows(self.data, syntax, final=True)
        closed_rows = index.rows.size - 1 if index.unclosed else index.rows.size
        if closed_rows <= 0:
            return b""
        start, end = int(index.rows.starts[0]), int(index.rows.ends[0])
        skipped = self.data[start:end]
        self.advance(end, len(line_ends(self.data[:end])[0]))
        return skipped

    def index_rows(self, stream: TextStream, syntax: Syntax) -> RowIndex:
        """Finds the whole rows, after dropping the byte order marks that start some of them in joined files."""
        while True:
            index = find_rows(self.data, syntax, final=self.final)
            marks = _marks_starting(index.rows)
            if not len(marks):
                return index
            self.data = codec.join(Spans(self.data, np.append(0, marks + len(_MARK)), np.append(marks, len(self.data))))
            stream.is_verbatim = False

    def extend_past_quote(self, stream: TextStream, syntax: Syntax, limits: Limits) -> None:
        """Reads on until the first row, in which a quote is open, may have ended.

        It looks at a part at a time, since an index of every line in a long quote is many times its size.
        """
        checked, opening = 0, b""
        while not self.final:
            end = max(self.data.rfind(b"\n", checked), self.data.rfind(b"\r", checked)) + 1
            if end:
                index = find_rows(opening + self.data[checked:end] + b" ", syntax, final=False)
                if index.consumed or not index.unclosed:
                    return
                checked, opening = end, f"{syntax.quote} ".encode()
            if checked > limits.row_bytes:
                raise _unclosed_quote(stream.path, self.line, f" before the row is {limits.exceeded('row_bytes')}")
            if len(self.data) - checked > limits.row_bytes:
                return
            self.extend(stream, HEAD_BYTES)


class LineFormat(Format[SourceT, Lines], Generic[SourceT]):
    """A format whose rows are lines of text, so that workers can share one file."""

    gives_text = columns_vary = True

    def columns(self, detail: Lines) -> Sequence[str]:
        return (*detail.names, *detail.partitions)

    def join_key(self, detail: Lines) -> Hashable:
        if detail.syntax.escapes != "none":  # A file's last backslash would escape the line end that follows it.
            return None
        return detail.syntax, detail.names, detail.decimal, detail.top, *detail.paths.items(), *detail.partitions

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
        more["partitions"] = partitions_beside(names, stream.path)
        is_in_long_quote = False
        while head.data or not head.final:
            if is_in_long_quote:
                head.extend_past_quote(stream, syntax, self.limits)
                head.extend(stream, HEAD_BYTES)
            elif not head.final:
                head.extend(stream, max(size.bytes - len(head.data), len(head.data), 1))
            index = head.index_rows(stream, syntax)
            is_in_long_quote = index.unclosed and not index.consumed
            self._check_rows(stream.path, head, index)
            starts = index.rows.starts
            # Equal chunks, since the local runner deals them out in turn, and one worker could get all the large ones.
            first, most_rows = 0, math.ceil(len(starts) / max(math.ceil(len(starts) / size.rows), 1))
            while first < len(starts):
                start = int(starts[first])
                last = min(first + most_rows, int(np.searchsorted(starts, start + size.bytes)))
                content = memoryview(head.data)[start : starts[last] if last < len(starts) else index.consumed]
                extent = Extent.of(stream.path, head.offset + start, content)
                lines = Lines(extent, head.line + int(index.lines[first]), syntax, names, **more)
                yield Chunk(last - first, len(content), lines, None if stream.is_verbatim else content)
                first = last
            head.advance(index.consumed, index.consumed_lines)


def _text_of(chunk: Chunk[Lines]) -> bytes:
    return chunk.detail.extent.read() if chunk.content is None else bytes(chunk.content)


class ChunkText:
    """A chunk's rows, read back from its file or files."""

    def __init__(self, chunk: Chunk[Lines]) -> None:
        chunks = chunk.by_file()
        self._details, self._counts = [item.detail for item in chunks], [item.rows for item in chunks]
        *earlier, last = map(_text_of, chunks)
        content = b"".join([*(text if text.endswith(b"\n") else text + b"\n" for text in earlier), last])
        self._index = find_rows(content, chunk.detail.syntax, final=True)
        self.rows: Spans = self._index.rows
        shifts = [detail.first_line for detail in self._details] - self._index.lines[
            offsets_of(np.array(self._counts))[:-1]
        ]
        self.lines: Integers = self._index.lines + np.repeat(shifts, self._counts)
        self.path = row_paths([detail.extent.path for detail in self._details], self._counts)
        self.has_quoted_line_ends, self.quotes = self._index.has_quoted_line_ends, self._index.quotes

    def _partition(self, name: str, positions: Integers) -> pa.Array:
        values = (detail.partitions[name] for detail in self._details)
        cells = pa.array([None if value is None else os.fsencode(value) for value in values], pa.binary())
        return cells.take(np.repeat(np.arange(len(cells)), self._counts)[positions])

    def parsed(self, columns: dict[str, pa.Array], positions: Integers, unreadable: list[Unreadable]) -> Rows:
        """Wraps the columns that were parsed from this text as Rows, and adds those that its folders give."""
        rows = self.rows
        return Rows(
            columns=columns | {name: self._partition(name, positions) for name in self._details[0].partitions},
            positions=positions,
            path=self.path,
            lines=self.lines,
            text=lambda row: rows.data[rows.starts[row] : rows.ends[row]],
            folder=os.path.dirname(self.path(0)),
            unreadable=unreadable,
        )
