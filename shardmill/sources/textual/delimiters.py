"""Delimiters of several characters, and `whitespace`. The parsers take one byte, so each is replaced by one."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import Quotes, Syntax, find_rows
from shardmill.spec.sources import WHITESPACE

STAND_IN = "\x1f"
"""ASCII's unit separator."""


def _without_whitespace(rows: bytes, syntax: Syntax) -> bytes:
    """Replaces each run of spaces and tabs between two cells, and removes those at the ends of a line.

    >>> _without_whitespace(b' a \\t "b  c" \\n', Syntax(" ", '"'))
    b'a\\x1f"b  c"\\n'
    """
    spaced = rows.replace(b"\t", b" ")
    codes = np.frombuffer(b"\n" + rows + b"\n", np.uint8).copy()
    spaces = np.flatnonzero(np.frombuffer(spaced, np.uint8) == ord(" "))
    spaces = spaces[Quotes(spaced, syntax).outside(spaces)] + 1
    firsts, lasts = spaces[np.diff(spaces, prepend=-1) > 1], spaces[np.diff(spaces, append=len(codes) + 1) > 1]
    between = firsts[~np.isin(codes[firsts - 1], list(b"\r\n")) & ~np.isin(codes[lasts + 1], list(b"\r\n"))]
    is_kept = np.ones(len(codes), np.bool_)
    is_kept[spaces], is_kept[between], codes[between] = False, True, ord(STAND_IN)
    return codes[is_kept][1:-1].tobytes()


def restored(cells: pa.Array, delimiter: str) -> pa.Array:
    """Puts the delimiter back in the cells that had it between quotes."""
    return cells if delimiter == WHITESPACE else pc.replace_substring(cells, STAND_IN, delimiter)


class DelimitedStream(TextStream):
    """Reads a table with STAND_IN in place of its delimiter."""

    def __init__(self, path: str, encoding: str | None, delimiter: str, quote: str | None, row_bytes: int) -> None:
        super().__init__(path, encoding)
        self.is_verbatim = False
        self._delimiter, self._row_bytes = delimiter, row_bytes
        self._syntax = Syntax(" ", quote) if delimiter == WHITESPACE else Syntax()
        self._ready = self._waiting = b""

    def _convert_more(self, size: int) -> bool:
        """Converts the next whole rows. Returns False at the end of the file."""
        more = super().read(max(size, len(self._waiting), 1 << 16))
        if STAND_IN.encode() in more:
            raise DataError(
                f"{messages.path(self.path)} has the control character 0x1F, and so cannot be read with "
                f"`delimiter: {self._delimiter}`.\nRemove it, or save the file with a delimiter of one character."
            )
        data = self._waiting + more
        is_final = not more or len(self._waiting) > self._row_bytes  # The scan refuses so long a row.
        end = find_rows(data.replace(b"\t", b" "), self._syntax, final=is_final).consumed
        rows, self._waiting = data[:end], data[end:]
        if self._delimiter == WHITESPACE:
            self._ready += _without_whitespace(rows, self._syntax)
        else:
            self._ready += rows.replace(self._delimiter.encode(), STAND_IN.encode())
        return bool(more)

    def read(self, size: int) -> bytes:
        while len(self._ready) < size and self._convert_more(size - len(self._ready)):
            pass
        content, self._ready = self._ready[:size], self._ready[size:]
        return content
