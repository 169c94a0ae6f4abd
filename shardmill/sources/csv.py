"""Delimited text. Every cell is read as bytes, so the feature's type alone decides what it means."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardmill import codec, messages
from shardmill.codec.data import Spans
from shardmill.errors import DataError
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, Unreadable
from shardmill.sources.chunking import MAX_ROW_BYTES, ChunkText, Head, Lines, cut_chunks
from shardmill.sources.files import SourceStream
from shardmill.sources.lines import Syntax, count_cells, find_rows
from shardmill.spec.sources import CsvSource


def read_cells(data: bytes, syntax: Syntax, width: int, wanted: Sequence[int]) -> pa.Table:
    """Some columns of rows that each have `width` cells. Raises ArrowInvalid if one has not."""
    if data.startswith(codecs.BOM_UTF8) or not data:  # Arrow would drop the mark, or refuse no input.
        data = b"\n" + data
    names = [str(index) for index in wanted or [0]]
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=list(map(str, range(width)))),
        pyarrow.csv.ParseOptions(delimiter=syntax.delimiter, quote_char=syntax.quote or False, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()), include_columns=names),
    )


def _join_lines(rows: Spans) -> bytes:
    """The rows, each with the first byte of its line end."""
    return codec.join(Spans(rows.data, rows.starts, np.minimum(rows.ends + 1, len(rows.data))))


def _take_header(stream: SourceStream, head: Head, syntax: Syntax) -> tuple[str, ...]:
    """The first row's cells. `head` moves on to the end of that row."""
    while not (index := find_rows(head.data, syntax, final=head.final)).rows.size:
        if head.final or len(head.data) > MAX_ROW_BYTES:
            return ()
        head.extend(stream, len(head.data))
    if index.unclosed and head.final and index.rows.size == 1:
        return ()  # cut_chunks reports it.
    first = index.rows.select(slice(1))
    width = int(count_cells(first, syntax)[0])
    table = read_cells(first.tolist()[0] + b"\n", syntax, width, range(width))
    end = int(first.ends[0])
    used = head.data[:end]
    head.advance(end, used.count(b"\n") + used.count(b"\r") - used.count(b"\r\n"))
    return tuple(column[0].as_py().decode(errors="replace") for column in table.columns)


class CsvFormat(Format[CsvSource, Lines]):
    extensions = (".csv", ".tsv")

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        source, path = self.source, files[0].path
        delimiter = source.delimiter or ("\t" if path.lower().endswith((".tsv", ".tsv.gz")) else ",")
        syntax = Syntax(delimiter, None if source.quote == "none" else source.quote)
        with SourceStream(path) as stream:
            head = Head.read(stream)
            names = source.columns or _take_header(stream, head, syntax)
            yield from cut_chunks(stream, head, syntax, names, size)
            yield Scanned(path, stream.checksum)

    def columns(self, detail: Lines) -> Sequence[str]:
        return detail.names

    def parse(self, chunk: Chunk[Lines], columns: Sequence[str]) -> Rows:
        names, syntax = chunk.detail.names, chunk.detail.syntax
        wanted_names = set(columns)
        wanted = [index for index, name in enumerate(names) if name in wanted_names]
        if len(wanted) > len(wanted_names):
            repeated = next(name for name in columns if names.count(name) > 1)
            raise DataError(
                f"{messages.path(chunk.detail.extent.path)} has two columns named {messages.quote(repeated)}.\n"
                "Rename one in the header."
            )
        text = ChunkText(chunk)
        positions, unreadable = np.arange(chunk.rows), []
        try:
            table = read_cells(text.rows.data, syntax, len(names), wanted)
        except pa.ArrowInvalid:
            table = None
        if table is None or table.num_rows != chunk.rows:  # Some rows are blank, or of another width.
            widths = count_cells(text.rows, syntax)
            positions = np.flatnonzero(widths == len(names))
            table = read_cells(_join_lines(text.rows.select(positions)), syntax, len(names), wanted)
            for row in np.flatnonzero(widths != len(names)).tolist():
                unreadable.append(Unreadable(row, f"has {messages.count(widths[row], 'cell')}, not {len(names)}"))
        cells = {names[index]: table[str(index)].combine_chunks() for index in wanted}
        return text.parsed(cells, positions, unreadable)
