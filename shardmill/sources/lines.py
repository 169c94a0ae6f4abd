"""Finds the rows of line-based text, with NumPy and no loop over them.

The scan and the parser both use this, so they cannot disagree on where a row ends.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Array, Flags, Integers, Spans

_CR, _LF = b"\r\n"


class Syntax(NamedTuple):
    """The characters that give a line its structure. Plain text has neither."""

    delimiter: str | None = None
    quote: str | None = None


class RowIndex(NamedTuple):
    """The rows of some text that are not blank."""

    rows: Spans
    """Without their line ends."""
    lines: Integers
    """The line ends that come before each row."""
    consumed: int
    """The bytes up to the end of the last whole row, blank or not."""
    consumed_lines: int
    unclosed: bool
    """Whether the text ends inside quotes."""


class Quotes:
    """Which parts of some text lie between quotes, by the rules of Arrow's CSV parser.

    A quote opens only at the start of a cell, so `27"` is plain text. Inside quotes, two stand for
    one. Hence a run of an even number of quotes changes nothing. An odd run that could start a cell
    opens or closes, and any other odd run leaves us outside, whichever side we were on.
    """

    def __init__(self, data: bytes, syntax: Syntax) -> None:
        self._runs = np.empty(0, np.int64)
        self._inside = np.zeros(1, np.bool_)  # Before the first run, and after each one.
        if not syntax.quote or not syntax.delimiter or syntax.quote.encode() not in data:
            return
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord(syntax.quote))
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) != 1)
        self._runs = quotes[firsts[np.diff(firsts, append=len(quotes)) % 2 == 1]]
        before = codes[self._runs - 1]
        toggles = (self._runs == 0) | (before == ord(syntax.delimiter)) | (before == _LF) | (before == _CR)
        total = np.cumsum(toggles)
        since_reset = total - np.maximum.accumulate(np.where(toggles, 0, total))
        self._inside = np.concatenate([[False], since_reset % 2 == 1])

    def outside(self, positions: Integers) -> Flags | slice:
        """Selects those of the positions that are not between quotes."""
        return ~self._inside[np.searchsorted(self._runs, positions)] if len(self._runs) else slice(None)

    @property
    def unclosed(self) -> bool:
        return bool(self._inside[-1])


def _line_ends(data: bytes, codes: Array) -> tuple[Integers, Integers]:
    """Where each LF, CRLF or CR starts, and where the line after it does."""
    if b"\r" not in data:
        ends = np.flatnonzero(codes == _LF)
        return ends, ends + 1
    marks = np.flatnonzero((codes == _LF) | (codes == _CR))
    pairs = (codes[marks[:-1]] == _CR) & (codes[marks[1:]] == _LF) & (np.diff(marks) == 1)
    return marks[~np.append(False, pairs)], marks[~np.append(pairs, False)] + 1


def _has_content(codes: Array, starts: Integers, ends: Integers, syntax: Syntax) -> Flags:
    """False for rows of nothing but spaces and delimiters."""
    solid = np.ones(256, np.bool_)
    solid[list(f" \t\r\n{syntax.delimiter or ''}".encode())] = False
    filled = ends > starts
    doubtful = np.flatnonzero(filled & ~solid[codes[starts]])
    doubtful = doubtful[~solid[codes[ends[doubtful] - 1]]]
    if len(doubtful):
        bounds = np.column_stack([starts[doubtful], ends[doubtful]]).ravel()
        filled[doubtful] = np.logical_or.reduceat(np.append(solid[codes], False), bounds)[::2]
    return filled


def find_rows(data: bytes, syntax: Syntax, *, final: bool) -> RowIndex:
    """The rows of text that starts at a row's start. Unless it is `final`, an unfinished one is left."""
    codes = np.frombuffer(data, np.uint8)
    ends, nexts = _line_ends(data, codes)
    if not final and data.endswith(b"\r"):  # An LF may be yet to come.
        ends, nexts = ends[:-1], nexts[:-1]
    quotes = Quotes(data, syntax)
    closing = quotes.outside(ends)
    lines = np.append(0, np.arange(1, len(ends) + 1)[closing])
    starts, ends = np.append(0, nexts[closing]), ends[closing]
    consumed, consumed_lines = int(starts[-1]), int(lines[-1])
    if final and consumed < len(data):
        ends, consumed = np.append(ends, len(data)), len(data)
    else:
        starts, lines = starts[:-1], lines[:-1]
    filled = _has_content(codes, starts, ends, syntax)
    if not filled.all():
        starts, ends, lines = starts[filled], ends[filled], lines[filled]
    return RowIndex(Spans(data, starts, ends), lines, consumed, consumed_lines, quotes.unclosed)


def count_cells(rows: Spans, syntax: Syntax) -> Integers:
    assert syntax.delimiter is not None
    delimiters = np.flatnonzero(np.frombuffer(rows.data, np.uint8) == ord(syntax.delimiter))
    delimiters = delimiters[Quotes(rows.data, syntax).outside(delimiters)]
    return np.searchsorted(delimiters, rows.ends) - np.searchsorted(delimiters, rows.starts) + 1
