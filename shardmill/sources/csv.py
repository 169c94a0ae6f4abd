"""Delimited text. Every cell is read as bytes, so the feature's type alone decides what it means."""

from __future__ import annotations

import codecs
import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardmill import codec, messages
from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers, Spans
from shardmill.errors import ConfigError, DataError
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.textual import decimals
from shardmill.sources.textual.chunking import ChunkText, Head, LineFormat, Lines
from shardmill.sources.textual.dialect import Dialect, detect_dialect
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import Quotes, Syntax, count_cells, find_rows, without_padding
from shardmill.spec.sources import CsvSource

_STRAY_QUOTE = Reason(
    "has text after a closing quote", "If the file does not use quotes, set `quote: none` on the source."
)
_OTHER_MARK = Reason(
    "has a number whose decimal mark is not the file's",
    'To say which it is, set `decimal: "."` or `decimal: ","` on the source.',
)

_FUSED = (
    "a quoted cell in {count} spans lines that each look like a row. "
    "If a quote there has no partner, mend it, or set `quote: none`."
)


def read_cells(data: bytes, syntax: Syntax, width: int, wanted: Sequence[int]) -> pa.Table:
    """Parses some columns of rows that each have `width` cells. Raises ArrowInvalid if one has not."""
    if syntax.padded:
        data = without_padding(data, syntax)
    if data.startswith(codecs.BOM_UTF8) or not data:  # Arrow would drop the mark, or refuse no input.
        data = b"\n" + data
    names = [str(index) for index in wanted or [0]]
    quote = syntax.quote if syntax.quote and syntax.quote.encode() in data else False
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=list(map(str, range(width)))),
        pyarrow.csv.ParseOptions(delimiter=syntax.delimiter, quote_char=quote, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()), include_columns=names),
    )


def _join_lines(rows: Spans) -> bytes:
    """Joins rows, each with the first byte of its line end."""
    return codec.join(Spans(rows.data, rows.starts, np.minimum(rows.ends + 1, len(rows.data))))


def _with_spares(names: Sequence[str], dialect: Dialect) -> tuple[str, ...]:
    """Allows for trailing delimiters that the rows have and the header has not, or the other way round."""
    names, widths = list(names), Counter(map(len, dialect.sample))
    width = max(widths, key=widths.__getitem__, default=len(names))
    spare_names = names[width:]
    spare_cells = [cell for row in dialect.sample if len(row) == width for cell in row[len(names) :]]
    if not any(text.strip() for text in spare_names + spare_cells):
        names = (names + [""] * width)[:width]
    return tuple(name if name.strip() else f"column{number}" for number, name in enumerate(names, 1))


def _look_fused(rows: Spans, syntax: Syntax, width: int) -> Flags:
    """Finds the rows of several lines, each of which would be a whole row if quotes were plain text."""
    plain = Syntax(syntax.delimiter)
    lines = find_rows(rows.data, plain, final=True).rows
    owners = np.searchsorted(rows.starts, lines.starts, "right") - 1
    whole = np.bincount(owners, count_cells(lines, plain) == width, rows.size)
    return (whole > 1) & (whole == np.bincount(owners, minlength=rows.size)) & (width > 1)


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Checks whether every cell that has a digit is a number."""
    return all(decimals.marks_that_fit(cell) for cell in cells if any(map(str.isdigit, cell)))


def _read_rows(
    rows: Spans, syntax: Syntax, width: int, wanted: Sequence[int]
) -> tuple[pa.Table, Integers, dict[int, Reason]]:
    """Parses the rows that are well formed. Returns their cells, their positions, and the faults of the others."""
    faults = dict.fromkeys(Quotes(rows.data, syntax).rows_with_strays(rows).tolist(), _STRAY_QUOTE)
    positions = np.arange(rows.size)
    if not faults:
        with contextlib.suppress(pa.ArrowInvalid):
            table = read_cells(rows.data, syntax, width, wanted)
            if table.num_rows == rows.size:
                return table, positions, faults
    # Some rows are blank, or of another width.
    widths = count_cells(rows, syntax)
    for row in np.flatnonzero(widths != width).tolist():
        faults.setdefault(row, Reason(f"has {messages.count(widths[row], 'cell')}, not {width}"))
    positions = np.delete(positions, list(faults))
    return read_cells(_join_lines(rows.select(positions)), syntax, width, wanted), positions, faults


class CsvFormat(LineFormat[CsvSource]):
    extensions = (".csv", ".tsv")

    def _fits(self, names: list[str]) -> bool:
        """Checks whether a header has the columns that the features need."""
        try:
            return bool(self.resolve(self.features, names, ""))
        except ConfigError:
            return False

    def read_dialect(self, stream: TextStream, head: Head) -> Dialect:
        """Detects how a file was saved, from its first lines."""
        usual = "\t" if ".tsv" in stream.path.lower()[-9:] else ","
        sample = head.whole_lines(stream, self.limits)
        first_line = sample.partition(b"\n")[0].partition(b"\r")[0]
        self.check_width(stream.path, 1 + max(first_line.count(delimiter) for delimiter in b",;\t|"))
        return detect_dialect(sample, self.source, usual, self._fits if self.features else None)

    def _find_mark(self, path: str, names: Sequence[str], dialect: Dialect) -> str | None:
        """Infers the decimal mark from the columns that hold single numbers. Returns None if they show none."""
        rows = [row for row in dialect.sample if len(row) == len(names)]
        columns = dict(zip(names, zip(*rows, strict=True), strict=False))
        if self.features:
            wanted = Wanted.of(self.resolve(self.features, names, messages.path(path)), self.features)
            is_whole = {name: dtype.kind != "f" for name, dtype in wanted.numbers().items()}
        else:
            is_whole = {name: False for name, column in columns.items() if _holds_numbers(column)}
        cells = ((cell, whole) for name, whole in is_whole.items() for cell in columns.get(name, ()))
        mark, doubtful = decimals.find_mark(cells, dialect.syntax.delimiter)
        if doubtful and self.features:
            raise DataError(
                f"{messages.path(path)} has numbers such as {messages.quote(doubtful)}, which can be read two ways.\n"
                'Set `decimal: "."` or `decimal: ","` on the source.'
            )
        return mark

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        with TextStream(files[0].path, self.source.encoding) as stream:
            head = Head.read(stream)
            dialect = self.read_dialect(stream, head)
            head.skip_lines(dialect.lines_before)
            if not self.source.columns:
                head.skip_row(dialect.syntax)
            names = _with_spares(self.source.columns or dialect.first, dialect)
            mark: str | None = self.source.decimal
            if mark is None and dialect.sample:
                mark = self._find_mark(stream.path, names, dialect)
            yield from self.split_into_chunks(stream, head, dialect.syntax, names, size, decimal=mark)
            detected = [*stream.notes, *dialect.notes]
            if mark == "," and not self.source.decimal:
                detected.append("decimal commas")
            yield Scanned(stream.path, stream.checksum, tuple(detected), libraries=stream.libraries)

    def parse(self, chunk: Chunk[Lines], wanted: Wanted) -> Rows:
        names, syntax, mark = chunk.detail.names, chunk.detail.syntax, chunk.detail.decimal
        indices = [index for index, name in enumerate(names) if name in wanted]
        if len(indices) != len(wanted):
            odd = next(name for name in wanted if names.count(name) != 1)
            raise DataError(
                f"{messages.path(chunk.detail.extent.path)} has {'two columns' if odd in names else 'no column'} "
                f"named {messages.quote(odd)}.\nRename one in the header."
            )
        text = ChunkText(chunk)
        table, positions, faults = _read_rows(text.rows, syntax, len(names), indices)
        cells = {names[index]: arrow.whole(table[str(index)]) for index in indices}

        misread = np.zeros(len(positions), np.bool_)
        numbers = wanted.numbers()
        for name, feature in wanted.items():
            if name in numbers:
                cells[name], wrong = decimals.standardize(cells[name], mark)
                misread |= wrong
            elif feature and feature.number_type and feature.number_type.kind == "f" and mark == ",":
                cells[name] = decimals.standardize_vectors(cells[name])
        if misread.any():
            faults |= dict.fromkeys(positions[misread].tolist(), _OTHER_MARK)
            cells = {name: column.filter(~misread) for name, column in cells.items()}
            positions = positions[~misread]

        rows = text.parsed(cells, positions, [Unreadable(*item) for item in faults.items()])
        if text.has_quoted_line_ends:
            fused = _look_fused(text.rows, syntax, len(names))[positions]
            rows.notices.append((_FUSED, int(np.count_nonzero(fused))))
        return rows
