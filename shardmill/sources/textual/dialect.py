"""Works out how a table was saved, from its first rows."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardmill.sources.textual.lines import Syntax
from shardmill.spec.sources import CsvSource

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 200
_MOST_TITLES = 30


@dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    lines_before: int
    """Above the header or, if there is none, the first row."""
    first: list[str]
    """The header, or that row."""
    sample: list[list[str]]
    """The rows after the header."""
    notes: list[str]


@dataclass(frozen=True)
class _Reading:
    delimiter: str
    rows: list[list[str]]
    lines: list[int]
    """Before each row."""
    is_clean: bool

    @property
    def width(self) -> int:
        widths = Counter(map(len, self.rows))
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @property
    def agreement(self) -> int:
        """The rows that have the usual width, if that is several cells. A trailing delimiter may come or go."""
        width = self.width
        return sum(abs(len(row) - width) <= (len(row) > 1) for row in self.rows) if width > 1 else 0


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _read(lines: list[str], start: int, delimiter: str, quote: str | None, padded: bool = False) -> _Reading:
    def read(strict: bool) -> Iterator[tuple[int, list[str]]]:
        quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        options = {"delimiter": delimiter, "quotechar": quote, "quoting": quoting, "skipinitialspace": padded}
        reader, line = csv.reader(lines[start:], strict=strict, **options), start  # type: ignore[arg-type]
        for row in reader:
            if _filled(row):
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
    """Rows at the top that have something in only their first few cells."""
    width = reading.width

    def is_title(row: list[str]) -> bool:
        return (
            width > 1
            and not _filled(row[max(1, width // 2) :])
            and (len(row) < width or _filled(row) <= max(1, width // 3))
        )

    count = sum(1 for _ in itertools.takewhile(is_title, reading.rows))
    return count if count < min(len(reading.rows), _MOST_TITLES) else 0


def _find_header(readings: list[_Reading], fits: Callable[[list[str]], bool], most: int) -> tuple[_Reading, int] | None:
    """The first row that has the wanted columns, and is fuller than all above it."""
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


def detect_dialect(head: bytes, source: CsvSource, usual: str, fits: Callable[[list[str]], bool] | None) -> Dialect:
    """`head` is whole lines. `fits` says whether a header has the columns that are wanted, if those are known."""
    lines = io.StringIO(head.decode(errors="replace"), newline="").readlines()
    declared = re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0]) if lines and source.skip_rows is None else None
    start = source.skip_rows or int(bool(declared))
    given = source.delimiter or (declared and declared[1])
    quote = {None: '"', "none": None}.get(source.quote, source.quote)
    readings = [_read(lines, start, item, quote) for item in ([given] if given else dict.fromkeys(usual + _DELIMITERS))]

    may_have_titles = source.skip_rows is None and not source.columns
    if source.columns:
        width = len(source.columns)
        reading, titles = max(readings, key=lambda item: sum(len(row) == width for row in item.rows)), 0
    elif fits and (header := _find_header(readings, fits, _MOST_TITLES * may_have_titles)):
        reading, titles = header
    else:
        reading = max(readings, key=lambda item: (item.agreement, item.agreement > 0 and item.delimiter in "\t;"))
        titles = _titles(reading) * may_have_titles
    is_name = reading.rows and re.fullmatch(r"\w+", reading.delimiter.join(reading.rows[0]))
    if is_name and reading.width > 1 and not source.columns and (not titles or (not fits and reading.lines[1] == 1)):
        # One column, whose cells hold that character.
        single = [item for item in readings if all(len(row) == 1 for row in item.rows)]
        reading, titles = (single[0], 0) if single else (reading, titles)
    delimiter, start = reading.delimiter, reading.lines[titles] if reading.rows else start

    deciding = reading.rows[titles : None if source.columns else titles + 1]
    after_delimiters = [cell for row in deciding for cell in row[1:] if cell]
    padded = bool(after_delimiters) and all(cell.startswith(" ") for cell in after_delimiters)
    if padded or titles:
        reading = _read(lines, start, delimiter, quote, padded)
    if delimiter == "\t" and source.quote is None and not reading.is_clean:
        unquoted = _read(lines, start, delimiter, None, padded)
        if len(set(map(len, unquoted.rows))) == 1:
            reading, quote = unquoted, None
    notes = {
        f"the delimiter {delimiter!r}": not source.delimiter and delimiter != usual,
        f"{titles} title row{'s' * (titles > 1)} above the header": titles,
        "spaces after delimiters": padded,
        "quotes as plain text": source.quote is None and quote is None,
    }
    first, sample = next(iter(reading.rows), []), reading.rows[not source.columns :]
    return Dialect(Syntax(delimiter, quote, padded), start, first, sample, [note for note in notes if notes[note]])
