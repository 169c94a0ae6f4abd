"""Finds the rows of line-based text, with NumPy and no loop over them.

The scan and the parser both use this, so they cannot disagree on where a row ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Flags, Integers, Spans
from shardmill.errors import DataError

_CR, _LF = b"\r\n"


class QuoteError(DataError):
    """A quote does not close where it should."""


class Syntax(NamedTuple):
    """The characters that give a line its structure. Plain text has neither."""

    delimiter: str | None = None
    quote: str | None = None
    padded: bool = False
    """Whether spaces after a delimiter are no part of the cell."""
    escapes: Literal["none", "quoted", "all"] = "none"
    """In which cells a backslash makes the next character plain text."""
    comment: str | None = None
    """The character that starts a line which is no row."""


class RowIndex(NamedTuple):
    """The rows of some text that are not blank."""

    rows: Spans
    """The rows, without their line ends."""
    lines: Integers
    """The number of line ends that come before each row."""
    consumed: int
    """The bytes up to the end of the last whole row, blank or not."""
    consumed_lines: int
    unclosed: bool
    """Whether the text ends inside quotes."""
    has_quoted_line_ends: bool
    quotes: Quotes


def _past_spaces(codes: Array, positions: Integers, direction: int) -> Integers:
    """Moves each position on to the first that is not a space, or is outside the text."""
    positions, moving = positions.copy(), np.arange(len(positions))
    while len(moving):
        at = positions[moving]
        moving = moving[(at >= 0) & (at < len(codes)) & (codes.take(at, mode="clip") == ord(" "))]
        positions[moving] += direction
    return positions


def escaped_places(data: bytes) -> Integers:
    """Finds the bytes that a backslash comes before, unless that is itself such a byte."""
    slashes = codec.find(data, ord("\\"))
    run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) != 1, slashes, 0))
    places = slashes[(slashes - run_starts) % 2 == 0] + 1
    return places[places < len(data)]


class Quotes:
    """Which parts of some text lie between quotes, by the rules of Arrow's CSV parser.

    A quote opens only at the start of a cell, so `27"` is plain text. Inside quotes, two stand for
    one. Hence an even number of adjacent quotes changes nothing. An odd group that could start a cell
    opens or closes, and any other odd group leaves us outside, whichever side we were on.

    Where there are escapes, an escaped quote is plain text. Under `all`, so is an escaped delimiter or line end.
    """

    def __init__(self, data: bytes, syntax: Syntax) -> None:
        self._groups = self._closings = np.empty(0, np.int64)
        self._inside = np.zeros(1, np.bool_)  # Before the first group, and after each one.
        escaped = self._groups if syntax.escapes == "none" else escaped_places(data)
        self._plain = escaped if syntax.escapes == "all" else self._groups
        if not syntax.quote or not syntax.delimiter or syntax.quote.encode() not in data:
            return
        codes = self._codes = np.frombuffer(data, np.uint8)
        self._is_break = np.zeros(256, np.bool_)
        self._is_break[[ord(syntax.delimiter), _LF, _CR]] = True
        quotes = codec.find(data, ord(syntax.quote))
        if len(escaped):
            quotes = np.setdiff1d(quotes, escaped, assume_unique=True)
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) != 1)
        self._groups, lengths = quotes[firsts], np.diff(firsts, append=len(quotes))
        starts_cell = (self._groups == 0) | self._is_break.take(codes.take(self._groups - 1))
        if syntax.padded:
            before = _past_spaces(codes, self._groups - 1, -1)
            starts_cell |= (before >= 0) & (codes[before] == ord(syntax.delimiter))
        if len(self._plain):
            starts_cell &= ~np.isin(self._groups - 1, self._plain)
        odd = (lengths & 1).astype(np.bool_)
        self._inside = np.concatenate([[False], np.logical_xor.accumulate(odd)])
        if (odd & ~starts_cell & ~self._inside[:-1]).any():  # Some quote is plain text, so they do not just alternate.
            toggles = np.cumsum(odd & starts_cell)
            self._inside[1:] = (toggles - np.maximum.accumulate(np.where(odd & ~starts_cell, toggles, 0))) & 1
        self._closings = (self._groups + lengths)[(self._inside[:-1] | starts_cell) & ~self._inside[1:]]

    def rows_with_strays(self, rows: Spans) -> Integers:
        """Finds the rows where a cell goes on after its closing quote, as when that quote should open another."""
        if not len(self._closings):
            return self._closings
        after = self._closings if self._is_break[ord(" ")] else _past_spaces(self._codes, self._closings, 1)
        after = after[after < len(self._codes)]
        return np.unique(
            np.searchsorted(rows.starts, after[~self._is_break.take(self._codes.take(after))], "right") - 1
        )

    def outside(self, positions: Integers) -> Flags | slice:
        """Selects those of the positions that are neither between quotes nor escaped."""
        if not len(self._groups) and not len(self._plain):
            return slice(None)
        return ~self._inside[np.searchsorted(self._groups, positions)] & ~np.isin(positions, self._plain)

    @property
    def unclosed(self) -> bool:
        return bool(self._inside[-1])


def line_ends(data: bytes) -> tuple[Integers, Integers]:
    """Finds where each LF, CRLF or CR starts, and where the line after it does."""
    if b"\r" not in data:
        ends = codec.find(data, _LF)
        return ends, ends + 1
    codes = np.frombuffer(data, np.uint8)
    marks = np.sort(np.append(codec.find(data, _LF), codec.find(data, _CR)), kind="stable")
    pairs = (codes[marks[:-1]] == _CR) & (codes[marks[1:]] == _LF) & (np.diff(marks) == 1)
    return marks[~np.append(False, pairs)], marks[~np.append(pairs, False)] + 1


def _has_content(codes: Array, starts: Integers, ends: Integers, syntax: Syntax) -> Flags:
    """Flags the rows that hold more than spaces and delimiters."""
    solid = np.ones(256, np.bool_)
    solid[list(f" \t\r\n{syntax.delimiter or ''}".encode())] = False
    filled = ends > starts
    doubtful = np.flatnonzero(filled & ~solid.take(codes.take(starts)))
    doubtful = doubtful[~solid[codes[ends[doubtful] - 1]]]
    if len(doubtful):
        bounds = np.column_stack([starts[doubtful], ends[doubtful]]).ravel()
        filled[doubtful] = np.logical_or.reduceat(np.append(solid[codes], False), bounds)[::2]
    return filled & (codes.take(starts, mode="clip") != ord(syntax.comment)) if syntax.comment else filled


def find_rows(data: bytes, syntax: Syntax, *, final: bool) -> RowIndex:
    """Finds the rows in text that starts at a row's start. Unless it is `final`, an unfinished row is left."""
    codes = np.frombuffer(data, np.uint8)
    ends, nexts = line_ends(data)
    if not final and data.endswith(b"\r"):  # An LF may be yet to come.
        ends, nexts = ends[:-1], nexts[:-1]
    quotes = Quotes(data, syntax)
    closing, every = quotes.outside(ends), len(ends)
    lines = np.arange(every + 1) if isinstance(closing, slice) else np.append(0, np.flatnonzero(closing) + 1)
    starts, ends = np.append(0, nexts[closing]), ends[closing]
    has_quoted_line_ends = len(ends) < every
    consumed, consumed_lines = int(starts[-1]), int(lines[-1])
    if final and consumed < len(data):
        ends, consumed = np.append(ends, len(data)), len(data)
    else:
        starts, lines = starts[:-1], lines[:-1]
    filled = _has_content(codes, starts, ends, syntax)
    if not filled.all():
        starts, ends, lines = starts[filled], ends[filled], lines[filled]
    rows = Spans(data, starts, ends)
    return RowIndex(rows, lines, consumed, consumed_lines, quotes.unclosed, has_quoted_line_ends, quotes)


def _delimiters(data: bytes, syntax: Syntax) -> Integers:
    assert syntax.delimiter is not None
    delimiters = codec.find(data, ord(syntax.delimiter))
    return delimiters[Quotes(data, syntax).outside(delimiters)]


def count_cells(rows: Spans, syntax: Syntax) -> Integers:
    delimiters = _delimiters(rows.data, syntax)
    return np.searchsorted(delimiters, rows.ends) - np.searchsorted(delimiters, rows.starts) + 1


def cell_spans(rows: Spans, syntax: Syntax, width: int, wanted: Sequence[int]) -> Iterator[Spans]:
    """Yields the cells of some columns as they are written, from rows that each have `width` of them."""
    delimiters = _delimiters(rows.data, syntax)
    firsts = np.searchsorted(delimiters, rows.starts)
    for index in wanted:
        starts = delimiters[firsts + index - 1] + 1 if index else rows.starts
        if index and syntax.padded:
            starts = _past_spaces(np.frombuffer(rows.data, np.uint8), starts, 1)
        yield Spans(rows.data, starts, delimiters[firsts + index] if index < width - 1 else rows.ends)


def without_padding(data: bytes, syntax: Syntax) -> bytes:
    """Removes the spaces that follow each delimiter outside quotes."""
    ends = _delimiters(data, syntax) + 1
    starts = _past_spaces(np.frombuffer(data, np.uint8), ends, 1)
    return codec.join(Spans(data, np.append(0, starts), np.append(ends, len(data))))
