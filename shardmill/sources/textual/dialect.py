"""Works out how a table was saved, from its first rows."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill import messages
from shardmill.sources.textual.lines import Syntax
from shardmill.spec.sources import CsvSource

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 200
_MOST_TITLES = 30

HeaderTest = Callable[[list[str]], bool]
"""Says whether a row, taken as the header, has the columns that are wanted."""


class _PlainRows(Sequence[list[str]]):
    """Rows that are split into cells only when asked for. For a small file, that would be a third of its scan."""

    def __init__(self, lines: list[str], delimiter: str) -> None:
        self._lines, self._delimiter = lines, delimiter

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _PlainRows(self._lines[index], self._delimiter)
        return self._lines[index].rstrip("\r\n").split(self._delimiter)

    def widths(self) -> list[int]:
        return [line.count(self._delimiter) + 1 for line in self._lines]


def widths_of(rows: Sequence[list[str]]) -> Counter[int]:
    """Counts the rows that have each number of cells."""
    return Counter(rows.widths() if isinstance(rows, _PlainRows) else map(len, rows))


@dataclass(frozen=True)
class Dialect:
    """How a table was saved, and its first rows."""

    syntax: Syntax
    lines_before: int
    """The lines above the header or, if there is none, the first row."""
    first: list[str]
    """The header or, if there is none, the first row."""
    sample: Sequence[list[str]]
    """The rows after the header."""
    notes: list[str]

    @property
    def options(self) -> dict[str, str | int]:
        """The keys of a source that would give this dialect, but for those that have their usual values."""
        delimiter, quote, _, escapes, _ = self.syntax
        found = {"delimiter": delimiter or ",", "quote": quote or "none", "escapes": escapes}
        usual = {"delimiter": ",", "quote": '"', "escapes": "none"}
        titles = {"skip_rows": self.lines_before} if self.lines_before else {}
        return {**{key: value for key, value in found.items() if value != usual[key]}, **titles}


@dataclass(frozen=True)
class _Reading:
    """The first rows of a table, as read with one delimiter."""

    delimiter: str
    rows: Sequence[list[str]]
    lines: list[int]
    """The number of lines before each row."""
    is_clean: bool

    @functools.cached_property
    def width(self) -> int:
        """The commonest number of cells in a row."""
        widths = widths_of(self.rows)
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @property
    def agreement(self) -> int:
        """How many rows have the usual width, if that is several cells. A trailing delimiter may come or go."""
        width = self.width
        if width <= 1:
            return 0
        return sum(len(row) > 1 and abs(len(row) - width) <= 1 for row in self.rows)


def _filled(row: list[str]) -> int:
    return len(list(filter(str.strip, row)))


def _is_plain(lines: list[str], syntax: Syntax) -> bool:
    """Checks that splitting some lines at each delimiter gives what a CSV reader would, and that none is blank."""
    if syntax.padded or syntax.escapes != "none" or max(map(len, lines), default=0) > csv.field_size_limit():
        return False
    has_quotes = syntax.quote is not None and syntax.quote in "".join(lines)
    starts = "".join({line.lstrip(syntax.delimiter)[:1] or " " for line in lines})
    return not has_quotes and not any(map(str.isspace, starts))


def _read(lines: list[str], start: int, syntax: Syntax) -> _Reading:
    """Reads the first rows that are not blank: strictly if that works, and otherwise leniently."""

    delimiter, quote, padded, escapes, _ = syntax
    assert delimiter is not None
    if escapes == "quoted" and quote:  # Python's `escapechar` would act outside quotes too.
        lines = [
            re.sub(r"\\(.)", lambda escape: quote * 2 if escape[1] == quote else escape[0], line) for line in lines
        ]

    top = lines[start : start + _SAMPLE_ROWS]
    if _is_plain(top, syntax):
        return _Reading(delimiter, _PlainRows(top, delimiter), list(range(start, start + len(top))), is_clean=True)

    def read(strict: bool) -> Iterator[tuple[int, list[str]]]:
        quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        options = {"delimiter": delimiter, "quotechar": quote, "quoting": quoting, "skipinitialspace": padded}
        if escapes == "all":
            options["escapechar"] = "\\"
        reader, line = csv.reader(lines[start:], strict=strict, **options), start  # type: ignore[arg-type]
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = start + reader.line_num

    for strict in (True, False):
        found: list[tuple[int, list[str]]] = []
        try:
            found.extend(itertools.islice(read(strict), _SAMPLE_ROWS))
            break
        except csv.Error:  # A stray quote or, even when not strict, a very long cell.
            continue
    return _Reading(delimiter, [row for _, row in found], [line for line, _ in found], strict)


def _titles(reading: _Reading) -> int:
    """Counts the rows at the top that have something in only their first few cells."""
    width = reading.width

    def is_title(row: list[str]) -> bool:
        return (
            width > 1
            and not _filled(row[max(1, width // 2) :])
            and (len(row) < width or _filled(row) <= max(1, width // 3))
        )

    count = sum(1 for _ in itertools.takewhile(is_title, reading.rows))
    return count if count < min(len(reading.rows), _MOST_TITLES) else 0


def _find_header(readings: list[_Reading], fits: HeaderTest, most: int) -> tuple[_Reading, int] | None:
    """Finds the first row that has the wanted columns, and is fuller than all above it."""
    for index in range(most + 1):
        found = [
            reading
            for reading in readings
            if index < len(reading.rows)
            and all(_filled(row) < _filled(reading.rows[index]) for row in reading.rows[:index])
            and fits(reading.rows[index])
        ]
        if found:
            return max(found, key=lambda reading: (len(reading.rows[index]), reading is readings[0])), index
    return None


def _choose_reading(readings: list[_Reading], source: CsvSource, fits: Sequence[HeaderTest]) -> tuple[_Reading, int]:
    """Chooses among the delimiters. Returns the best reading, and the number of title rows above its header."""
    if source.columns:
        width = len(source.columns)
        return max(readings, key=lambda item: sum(len(row) == width for row in item.rows)), 0

    may_have_titles = source.skip_rows is None
    most_titles = _MOST_TITLES if may_have_titles else 0
    header = next(filter(None, (_find_header(readings, test, most_titles) for test in fits)), None)
    if header:
        reading, titles = header
    else:
        reading = max(readings, key=lambda item: (item.agreement, item.agreement > 0 and item.delimiter in "\t;"))
        titles = _titles(reading) if may_have_titles else 0

    starts_with_a_name = reading.rows and re.fullmatch(r"\w+", reading.delimiter.join(reading.rows[0]))
    if starts_with_a_name and reading.width > 1 and (not titles or (not fits and reading.lines[1] == 1)):
        # It may be one column, whose cells hold that character.
        for other in readings:
            if all(len(row) == 1 for row in other.rows):
                return other, 0
    return reading, titles


def _narrow(candidates: list[str], line: str, syntax: Syntax, fits: HeaderTest) -> list[str]:
    """Keeps only the delimiter that `_choose_reading` would choose, if the first line is enough to tell."""
    if syntax.escapes != "none" or (syntax.quote and syntax.quote in line):
        return candidates
    readings = [_read([line], 0, syntax._replace(delimiter=item)) for item in candidates if item in line]
    header = _find_header(readings, fits, 0) if all(reading.rows for reading in readings) else None
    return [header[0].delimiter] if header and header[0].width > 1 else candidates


def _is_padded(rows: Sequence[list[str]]) -> bool:
    """Checks whether a space follows every delimiter that has a cell after it."""
    return {cell[0] for row in rows for cell in row[1:] if cell} == {" "}


def _notes(syntax: Syntax, titles: int, source: CsvSource, usual: str) -> Iterator[str]:
    """Yields what was detected that is neither usual nor in the config."""
    if not source.delimiter and syntax.delimiter != usual:
        yield f"the delimiter {syntax.delimiter!r}"
    if titles:
        yield f"{messages.count(titles, 'title row')} above the header"
    if syntax.padded:
        yield "spaces after delimiters"
    if source.quote is None and syntax.quote is None:
        yield "quotes as plain text"


def detect_dialect(head: bytes, source: CsvSource, usual: str, fits: Sequence[HeaderTest]) -> Dialect:
    """Detects whatever a source does not say about how its table was saved, except for escapes.

    `head` is the file's first whole lines, and `usual` the delimiter that its name suggests. `fits` has the best test
    first, and is empty where the wanted columns are not known.
    """
    lines = io.StringIO(head.decode(errors="replace"), newline="").readlines()
    start, given = source.skip_rows or 0, source.delimiter
    if lines and source.skip_rows is None:
        declared = re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0])  # Excel's way to name the delimiter.
        if declared:
            start, given = 1, given or declared[1]
    quote = None if source.quote == "none" else source.quote or '"'
    candidates = [given] if given else list(dict.fromkeys(usual + _DELIMITERS))

    syntax = Syntax(quote=quote, escapes=source.escapes or "none")
    if fits and not source.columns and start < len(lines):
        candidates = _narrow(candidates, lines[start], syntax, fits[0])
    readings = [_read(lines, start, syntax._replace(delimiter=item)) for item in candidates]
    reading, titles = _choose_reading(readings, source, fits)
    if reading.rows:
        start = reading.lines[titles]
    padded = _is_padded(reading.rows if source.columns else reading.rows[titles : titles + 1])
    syntax = syntax._replace(delimiter=reading.delimiter, padded=padded)
    if padded or titles:
        reading = _read(lines, start, syntax)
    if syntax.delimiter == "\t" and source.quote is None and not reading.is_clean:
        unquoted = _read(lines, start, syntax._replace(quote=None))
        if len(set(map(len, unquoted.rows))) == 1:
            reading, syntax = unquoted, syntax._replace(quote=None)

    first = reading.rows[0] if reading.rows else []
    sample = reading.rows if source.columns else reading.rows[1:]
    return Dialect(syntax, start, first, sample, list(_notes(syntax, titles, source, usual)))
