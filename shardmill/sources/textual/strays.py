"""Tells a stray quote, which swallows the rows up to the next quote, from a cell that really has several lines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from shardmill import codec
from shardmill.codec.data import Flags, Integers, Spans
from shardmill.sources.textual.lines import Syntax, find_rows

_SAMPLE_ROWS = 200
_MANY_ROWS = 20
"""So many sound cells of several lines show that the file was written by a program that quotes properly."""


def _has_punctuation(syntax: Syntax) -> bool:
    """Tells whether a delimiter that a space follows is likelier to be part of a sentence."""
    return syntax.delimiter in (",", ";") and not syntax.padded


def _cells_per_line(lines: Spans, syntax: Syntax) -> Integers:
    """Counts cells as if there were no quotes. A delimiter that a space follows is taken for punctuation."""
    assert syntax.delimiter
    delimiters = codec.find(lines.data, ord(syntax.delimiter))
    if _has_punctuation(syntax):
        delimiters = delimiters[np.frombuffer(lines.data, np.uint8).take(delimiters + 1, mode="clip") != ord(" ")]
    return np.searchsorted(delimiters, lines.ends) - np.searchsorted(delimiters, lines.starts) + 1


def _ends_in_punctuation(lines: Spans, rows: Spans, syntax: Syntax) -> Flags:
    """Flags the lines that end in a delimiter, if many do and no row does, as after "Dear Sir," in letters."""
    data, delimiter = np.frombuffer(lines.data, np.uint8), ord(str(syntax.delimiter))
    flags = data.take(lines.ends - 1, mode="clip") == delimiter
    is_usual = np.count_nonzero(flags) >= _MANY_ROWS and (data.take(rows.ends - 1, mode="clip") != delimiter).all()
    return flags & (is_usual and _has_punctuation(syntax))


def _split(line: bytes, syntax: Syntax) -> list[bytes]:
    delimiter = str(syntax.delimiter).encode()
    tight = line.replace(delimiter + b" ", b" ") if _has_punctuation(syntax) else line
    return [cell.strip() for cell in tight.split(delimiter)]


def _is_numeric(cell: bytes) -> bool:
    return not cell.translate(None, b"0123456789+-.:/eETZ ")


def _test_for(column: Sequence[bytes]) -> Callable[[bytes], bool]:
    """Makes a test of whether a cell could be of the same column as some others."""
    if all(map(_is_numeric, column)):
        return _is_numeric
    most_spaces = 2 * max(cell.count(b" ") for cell in column) + 2
    is_category = len(column) >= _MANY_ROWS and 4 * len(set(column)) <= len(column)
    return lambda cell: not is_category or cell.count(b" ") <= most_spaces


def find_swallowing_row(rows: Spans, syntax: Syntax, width: int) -> int | None:
    """Finds the first row of several lines, most of which would be rows like the others if quotes were plain text."""
    lines = find_rows(rows.data, Syntax(syntax.delimiter), final=True).rows
    owners = np.searchsorted(rows.starts, lines.starts, "right") - 1
    has_width = _cells_per_line(lines, syntax) - _ends_in_punctuation(lines, rows, syntax) == width
    sizes = np.bincount(owners, minlength=rows.size)
    needed = np.maximum((sizes + 1) // 2, 2)
    like_rows = np.bincount(owners, has_width, rows.size)
    if np.count_nonzero((sizes > 1) & (like_rows < needed)) >= _MANY_ROWS:
        needed = np.maximum(sizes, 3)
    suspects = np.flatnonzero(like_rows >= needed)
    if width < 2 or not len(suspects):
        return None
    sample = lines.select(np.flatnonzero(has_width & (sizes[owners] == 1))[:_SAMPLE_ROWS]).tolist()
    tests = list(map(_test_for, zip(*(_split(line, syntax) for line in sample), strict=False)))
    firsts, quote = np.searchsorted(owners, suspects), str(syntax.quote).encode()
    for row, first in zip(suspects.tolist(), firsts.tolist(), strict=True):
        own = first + np.flatnonzero(has_width[first : first + sizes[row]])
        split = (_split(line, syntax) for line in lines.select(own).tolist())
        fits = (all(quote in cell or test(cell) for test, cell in zip(tests, cells, strict=False)) for cells in split)
        if sum(fits) >= needed[row]:
            return int(row)
    return None
