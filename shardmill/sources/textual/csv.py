"""Delimited text. Every cell is read as bytes, so the feature's type alone decides what it means."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmill import codec, messages
from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers, Spans
from shardmill.errors import ConfigError, DataError
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.textual import decimals, escapes
from shardmill.sources.textual.chunking import ChunkText, Head, LineFormat, Lines, partitions_beside
from shardmill.sources.textual.delimiters import STAND_IN, DelimitedStream, restored
from shardmill.sources.textual.dialect import Dialect, detect_dialect, widths_of
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import QuoteError, Quotes, Syntax, count_cells, find_rows, without_padding
from shardmill.sources.textual.repeats import Repeat, Top
from shardmill.sources.textual.strays import find_swallowing_row
from shardmill.spec.columns import absent_columns, columns_in, resolve_columns
from shardmill.spec.sources import WHITESPACE, CsvSource

_HEADERS_REMEMBERED = 16
_STRAY_QUOTE = Reason(
    "has text after a closing quote",
    "If the file does not use quotes, set `quote: none` on the source. "
    "If it puts a backslash before a quote, set `escapes: quoted`.",
)
_MAY_ESCAPE = "If a backslash escapes delimiters and line ends, as in MySQL's dumps, set `escapes: all` on the source."
_ROW_NAMES = "If the first cells are R's row names, list every name under `columns`, and set `skip_rows: 1`."
_JOINED = (
    "If files were joined, list them in `paths` instead. If it is data, set `repeated_headers: keep` on the source."
)
_REPEATS = {
    Repeat.HEADER: Reason("repeats the header", _JOINED),
    Repeat.TITLE: Reason("repeats a line above the first row", _JOINED),
}
_OTHER_MARK = Reason(
    "has a number whose decimal mark is not the file's",
    'To say which it is, set `decimal: "."` or `decimal: ","` on the source.',
)
_MAY_BE_NULL = Reason(
    r"has a cell of \N, which is how a database's dump writes a missing value",
    r"For a dump, set `escapes: all` on the source. Where it has no other escapes, give the feature `missing: ['\N']`. "
    "If it is text, set `escapes: none`.",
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
    names, widths = list(names), widths_of(dialect.sample)
    width = max(widths, key=widths.__getitem__, default=len(names))
    spare_names = names[width:]
    longer = dialect.sample if width > len(names) else []
    spare_cells = [cell for row in longer if len(row) == width for cell in row[len(names) :]]
    if not any(text.strip() for text in spare_names + spare_cells):
        names = (names + [""] * width)[:width]
    return tuple(name if name.strip() else f"column{number}" for number, name in enumerate(names, 1))


def _require_no_stray_quote(text: ChunkText, syntax: Syntax, width: int) -> None:
    if (row := find_swallowing_row(text.rows, syntax, width)) is not None:
        raise QuoteError(
            f"{messages.path(text.path(row))}:{text.lines[row]}: a quote opens here and closes on a later line, and "
            "those lines look like rows.\nIf it has no partner, correct it, or set `quote: none` on the source. "
            f"If the cell really has several lines, set `quote: '{syntax.quote}'`."
        )


def _with_dump_nulls(cells: dict[str, pa.Array], wanted: Wanted) -> Iterator[Flags]:
    """Flags the rows of each column in which a feature would take a dump's null for text."""
    for name, column in cells.items():
        feature = wanted[name]
        reads_text = feature and (feature.holds_strings or feature.class_names is not None)
        if reads_text and escapes.DUMP_NULL not in getattr(feature, "missing", ()):
            yield arrow.flags(pc.equal(column, escapes.DUMP_NULL.encode()))


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Checks whether every cell that has a digit is a number."""
    return all(decimals.marks_that_fit(cell) for cell in cells if any(map(str.isdigit, cell)))


def _is_literal(data: bytes, syntax: Syntax) -> bool:
    """Checks that some rows have no quotes and no escapes."""
    has_quotes = syntax.quote is not None and syntax.quote.encode() in data
    return not has_quotes and (syntax.escapes == "none" or b"\\" not in data)


def _may_have_marks(data: bytes, syntax: Syntax) -> bool:
    """Checks whether any cell of some rows could hold a point or a comma."""
    commas_only_divide = syntax.delimiter == "," and _is_literal(data, syntax)
    return b"." in data or (b"," in data and not commas_only_divide)


def _columns_of(table: pa.Table, wanted: Sequence[int]) -> list[pa.Array]:
    return [arrow.whole(table[str(index)]) for index in wanted]


def _split_by_kernel(rows: Spans, syntax: Syntax, width: int, wanted: Sequence[int]) -> list[pa.Array] | None:
    """Parses rows that have no quotes or padding. Returns None for any others, or if one is of another width."""
    if syntax.padded or not syntax.delimiter or (syntax.quote and syntax.quote.encode() in rows.data):
        return None
    columns = codec.split_cells(rows, ord(syntax.delimiter), width, wanted)
    return None if columns is None else [arrow.binary_array(*column) for column in columns]


def _read_rows(
    text: ChunkText, syntax: Syntax, width: int, wanted: Sequence[int], repeats: dict[int, Reason]
) -> tuple[list[pa.Array], Integers, dict[int, Reason]]:
    """Parses the rows that are well formed. Returns their columns, their positions, and the faults of the others."""
    rows = text.rows
    faults = dict.fromkeys(text.quotes.rows_with_strays(rows).tolist(), _STRAY_QUOTE) | repeats
    positions = np.arange(rows.size)
    has_escapes = syntax.escapes != "none" and b"\\" in rows.data
    if not faults and not has_escapes:
        if columns := _split_by_kernel(rows, syntax, width, wanted):
            return columns, positions, faults
        with contextlib.suppress(pa.ArrowInvalid):
            table = read_cells(rows.data, syntax, width, wanted)
            if table.num_rows == rows.size:
                return _columns_of(table, wanted), positions, faults
    # Some rows may be blank, or of another width.
    widths = count_cells(rows, syntax)
    has_row_names = (widths == width + 1).all()
    for row in np.flatnonzero(widths != width).tolist():
        # From the end of the row before, since an escaped line end leaves its backslash there.
        is_near_backslash = b"\\" in rows.data[max(rows.starts[row] - 2, 0) : rows.ends[row]]
        remedy = _MAY_ESCAPE if is_near_backslash and syntax.escapes == "none" else ""
        remedy = remedy or (_ROW_NAMES if has_row_names else "")
        faults.setdefault(row, Reason(f"has {messages.count(widths[row], 'cell')}, not {width}", remedy))
    positions = np.delete(positions, list(faults))
    if has_escapes:
        return escapes.read_escaped_cells(rows.select(positions), syntax, width, wanted), positions, faults
    if columns := _split_by_kernel(rows.select(positions), syntax, width, wanted):
        return columns, positions, faults
    table = read_cells(_join_lines(rows.select(positions)), syntax, width, wanted)
    return _columns_of(table, wanted), positions, faults


def _find_repeats(text: ChunkText, detail: Lines) -> dict[int, Reason]:
    """Finds the rows that repeat the header or a title. Raises DataError for a header in another order."""
    repeats = detail.top.repeats_in(text.rows, detail.syntax)
    for row, repeat in repeats.items():
        if repeat is Repeat.REORDERED_HEADER:
            raise DataError(
                f"{messages.path(text.path(row))}:{text.lines[row]}: this is the header in another order, "
                f"so the rows below it would be misread.\n{_JOINED}"
            )
    return {row: _REPEATS[repeat] for row, repeat in repeats.items()}


def _is_valid(head: Head, dialect: Dialect, columns: Sequence[str] | None) -> bool:
    """Checks that every row of a file's head is well formed, in some dialect."""
    body = dataclasses.replace(head)
    body.skip_lines(dialect.lines_before)
    if not columns:
        body.skip_row(dialect.syntax)
    index = find_rows(body.data, dialect.syntax, final=head.final)
    whole_rows = index.rows._replace(data=body.data[: index.consumed])
    has_strays = len(Quotes(whole_rows.data, dialect.syntax).rows_with_strays(whole_rows)) > 0
    if has_strays or (head.final and index.unclosed):
        return False
    return bool((count_cells(whole_rows, dialect.syntax) == len(_with_spares(columns or dialect.first, dialect))).all())


class CsvFormat(LineFormat[CsvSource]):
    extensions = (".csv", ".tsv")
    joins_files = True

    @functools.cached_property
    def _resolves(self) -> Callable[[tuple[str, ...]], bool]:
        """Checks whether some columns have every feature's. It remembers, since most files have the same header."""

        def resolves(available: tuple[str, ...]) -> bool:
            try:
                return bool(resolve_columns(self.features, self.renaming.new_names(available), ""))
            except ConfigError:
                return False

        return functools.lru_cache(_HEADERS_REMEMBERED)(resolves)

    def _has_every_column(self, path: str, names: list[str]) -> bool:
        return self._resolves((*names, *partitions_beside(names, path)))

    def _has_enough_columns(self, path: str, names: list[str]) -> bool:
        """Checks whether a header has a column that is read, and lacks only those that a file may lack."""
        try:
            resolved = self.resolve(self.features, [*names, *partitions_beside(names, path)], "")
        except ConfigError:
            return False
        return len(absent_columns(resolved, names, self.features)) < len(columns_in(resolved))

    @property
    def _long_delimiter(self) -> str | None:
        return self.source.delimiter if len((self.source.delimiter or "").encode()) > 1 else None

    def open(self, path: str) -> TextStream:
        if not self._long_delimiter:
            return TextStream(path, self.source.encoding)
        quote = None if self.source.quote == "none" else self.source.quote or '"'
        return DelimitedStream(path, self.source.encoding, self._long_delimiter, quote, self.limits.row_bytes)

    def read_dialect(self, stream: TextStream, head: Head) -> Dialect:
        """Detects how a file was saved, from its first lines."""
        usual = "\t" if ".tsv" in stream.path.lower()[-9:] else ","
        sample = head.whole_lines(stream, self.limits)
        first_line = sample.partition(b"\n")[0].partition(b"\r")[0]
        self.check_width(stream.path, 1 + max(first_line.count(delimiter) for delimiter in b",;\t|\x1f"))
        tests = (self._has_every_column, self._has_enough_columns) if self.features else ()
        fits = [functools.partial(test, stream.path) for test in tests]

        def detect(source: CsvSource) -> Dialect:
            source = source.model_copy(update={"delimiter": STAND_IN}) if self._long_delimiter else source
            return detect_dialect(sample, source, usual, fits)

        dialect = detect(self.source)
        if self.source.escapes or b"\\" not in sample or "\\" in (self.source.delimiter, self.source.quote):
            return dialect
        return self._with_escapes(head, dialect, detect) or dialect

    def _with_escapes(self, head: Head, plain: Dialect, detect: Callable[[CsvSource], Dialect]) -> Dialect | None:
        """Finds the escapes that make a file valid, if it is not valid without any."""
        is_valid = _is_valid(head, plain, self.source.columns)
        has_unpaired_quotes = plain.syntax.quote is None and self.source.quote is None
        for rule in ("quoted", "all"):
            if is_valid and not (has_unpaired_quotes and rule == "quoted"):
                continue
            dialect = detect(self.source.model_copy(update={"escapes": rule}))
            if escapes.may_explain(head.data, dialect.syntax) and _is_valid(head, dialect, self.source.columns):
                return dataclasses.replace(dialect, notes=[*dialect.notes, f"backslashes as in `escapes: {rule}`"])
        return None

    @functools.cached_property
    def _known_numbers(self) -> dict[tuple[str, ...], dict[str, bool]]:
        return {}

    def _number_columns(self, path: str, available: tuple[str, ...]) -> dict[str, bool]:
        """Finds the columns that the features read as single numbers, and says of each whether those are whole."""
        if available not in self._known_numbers:
            wanted = Wanted.of(self.resolve(self.features, available, messages.path(path)), self.features)
            self._known_numbers[available] = {name: dtype.kind != "f" for name, dtype in wanted.numbers().items()}
        return self._known_numbers[available]

    def _find_mark(self, path: str, names: Sequence[str], dialect: Dialect, head: Head) -> str | None:
        """Infers the decimal mark from the columns that hold single numbers. Returns None if they show none."""
        available = (*names, *partitions_beside(names, path))
        is_whole = self._number_columns(path, available) if self.features else dict.fromkeys(names, False)
        if not _may_have_marks(head.data, dialect.syntax):
            return None
        rows = [row for row in dialect.sample if len(row) == len(names)]
        columns = dict(zip(names, zip(*rows, strict=True), strict=False))
        chosen = {name: columns[name] for name in is_whole if name in columns}
        numbers = (name for name, column in chosen.items() if self.features or _holds_numbers(column))
        if not decimals.may_have_commas("\n".join(map("\n".join, chosen.values())), dialect.syntax.delimiter):
            return decimals.find_point(cell for name in numbers for cell in chosen[name])
        cells = ((cell, is_whole[name]) for name in numbers for cell in chosen[name])
        mark, doubtful = decimals.find_mark(cells, dialect.syntax.delimiter)
        if doubtful and self.features:
            raise DataError(
                f"{messages.path(path)} has numbers such as {messages.quote(doubtful)}, which can be read two ways.\n"
                'Set `decimal: "."` or `decimal: ","` on the source.'
            )
        return mark

    def _skip_top(self, head: Head, dialect: Dialect) -> Top:
        """Skips what is above the first row, and returns the lines that are no data if they come again."""
        titles = head.skip_lines(dialect.lines_before)
        header = b"" if self.source.columns else head.skip_row(dialect.syntax)
        return Top() if self.source.repeated_headers == "keep" else Top.of(header, titles, dialect.syntax)

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        with self.open(files[0].path) as stream:
            head = Head.read(stream)
            dialect = self.read_dialect(stream, head)
            is_guessed = not self.source.escapes and b"\\" in head.data
            guesses = {"escapes": str(dialect.syntax.escapes)} if is_guessed else {}
            top = self._skip_top(head, dialect)
            names = _with_spares(self.source.columns or dialect.first, dialect)
            mark: str | None = self.source.decimal
            if mark is None and dialect.sample:
                mark = self._find_mark(stream.path, names, dialect, head)
            yield from self.split_into_chunks(stream, head, dialect.syntax, names, size, decimal=mark, top=top)
            detected = list(dialect.notes)
            if mark == "," and not self.source.decimal:
                detected.append("decimal commas")
            options = dialect.options | ({"decimal": mark} if mark == "," else {})
            yield Scanned(stream.path, stream.checksum, tuple(detected), guesses=guesses, options=options)

    def decimal_mark(self, detail: Lines) -> str | None:
        return detail.decimal

    def parse(self, chunk: Chunk[Lines], wanted: Wanted) -> Rows:
        names, syntax, mark = chunk.detail.names, chunk.detail.syntax, chunk.detail.decimal
        stored = {name: feature for name, feature in wanted.items() if name not in chunk.detail.partitions}
        indices = [index for index, name in enumerate(names) if name in stored]
        if len(indices) != len(stored):
            odd = next(name for name in stored if names.count(name) != 1)
            raise DataError(
                f"{messages.path(chunk.detail.extent.path)} has {'two columns' if odd in names else 'no column'} "
                f"named {messages.quote(odd)}.\nRename one in the header."
            )
        text = ChunkText(chunk)
        # `init` can settle the question only for tabs. Otherwise it leaves it to the build.
        is_for_features = bool(self.features) or wanted.as_written or syntax.delimiter in ("\t", STAND_IN)
        if text.has_quoted_line_ends and syntax.quote and not self.source.quote and is_for_features:
            _require_no_stray_quote(text, syntax, len(names))
        repeats = _find_repeats(text, chunk.detail)
        columns, positions, faults = _read_rows(text, syntax, len(names), indices, repeats)
        cells = {names[index]: column for index, column in zip(indices, columns, strict=True)}

        if self._long_delimiter:
            cells = {name: restored(column, self._long_delimiter) for name, column in cells.items()}
        misread: list[tuple[Flags, Reason]] = []
        if not self.source.escapes and b"\\" in text.rows.data:
            misread += [(rows, _MAY_BE_NULL) for rows in _with_dump_nulls(cells, wanted)]
        for name, standardized, wrong in decimals.standardize_columns(cells, wanted, mark):
            cells[name] = standardized
            misread.append((wrong, _OTHER_MARK))
        kept = np.ones(len(positions), np.bool_)
        for wrong, reason in misread:
            faults |= dict.fromkeys(positions[wrong].tolist(), reason)
            kept &= ~wrong
        if not kept.all():
            cells, positions = {name: column.filter(kept) for name, column in cells.items()}, positions[kept]
        rows = text.parsed(cells, positions, [Unreadable(*item) for item in faults.items()])
        if self._long_delimiter:
            written, delimiter = rows.text, self._long_delimiter.replace(WHITESPACE, " ").encode()
            rows.text = lambda row: written(row).replace(STAND_IN.encode(), delimiter)
        return rows
