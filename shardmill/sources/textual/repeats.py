"""Finds where the top of a table comes again among its rows, as it does in files that were joined with `cat`."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Integers, Spans
from shardmill.sources.textual import decimals
from shardmill.sources.textual.lines import Syntax

Cells = tuple[bytes, ...]

_MOST_NAMES = 32
_MOST_BYTES = 64
"""With _MOST_NAMES, this bounds the pattern that picks out likely rows, since RE2 refuses a very long one."""


class Repeat(enum.Enum):
    HEADER = enum.auto()
    TITLE = enum.auto()
    REORDERED_HEADER = enum.auto()


def _ignored(syntax: Syntax) -> bytes:
    """Lists the bytes that two spellings of one line may differ in: spaces, quotes and escapes."""
    return f" \t\r\n\\{syntax.quote or ''}".replace(syntax.delimiter or "", "").encode()


def _cells(line: bytes, syntax: Syntax) -> Cells:
    """Splits a line at every delimiter, without the ignored bytes or the empty cells at its end."""
    assert syntax.delimiter is not None
    delimiter = syntax.delimiter.encode()
    bare = line.translate(None, _ignored(syntax)).rstrip(delimiter)
    return tuple(bare.split(delimiter)) if bare else ()


def _is_number(cell: bytes) -> bool:
    return bool(decimals.marks_that_fit(cell.decode(errors="replace")))


def _in_hex(text: bytes) -> list[str]:
    return [f"\\x{code:02x}" for code in text]


@dataclass(frozen=True)
class Top:
    """The lines above a table's first row."""

    header: Cells = ()
    titles: tuple[Cells, ...] = ()

    @classmethod
    def of(cls, header: bytes, titles: Iterable[bytes], syntax: Syntax) -> Top:
        """Keeps the lines that are not like data. A header such as `0,1` may well be a row too."""
        names = _cells(header, syntax)
        lines = [_cells(title, syntax) for title in titles]
        wordy = [cells for cells in lines if cells and not any(map(_is_number, cells))]
        return cls(() if all(map(_is_number, filter(None, names))) else names, tuple(wordy[-_MOST_NAMES:]))

    def _classify(self, cells: Cells) -> Repeat | None:
        if cells == self.header:
            return Repeat.HEADER if cells else None
        if len(cells) == len(self.header) > 1:
            names, found = [name.lower() for name in self.header], [cell.lower() for cell in cells]
            if found == names:
                return Repeat.HEADER
            if sorted(found) == sorted(names):
                return Repeat.REORDERED_HEADER
        return Repeat.TITLE if cells in self.titles else None

    def _pattern(self, syntax: Syntax) -> str:
        """Makes a pattern for the rows that start as a title does, or with a few of the header's names."""
        assert syntax.delimiter is not None
        gap = f"[{''.join(_in_hex(_ignored(syntax)))}]*"
        end = rf"(?:{_in_hex(syntax.delimiter.encode())[0]}|\z)"

        def any_of(cells: Sequence[bytes]) -> str:
            spelt = (
                gap.join(_in_hex(cell[:_MOST_BYTES])) + (".*" if len(cell) > _MOST_BYTES else "") for cell in cells
            )
            return f"{gap}(?:{'|'.join(spelt)}){gap}{end}"

        starts = [any_of(title[:1]) for title in self.titles]
        if self.header:
            starts.append(any_of(self.header[:_MOST_NAMES]) * min(len(self.header), 3))
        return rf"(?is)\A(?:{'|'.join(starts)})"

    def _by_first_byte(self, rows: Spans, syntax: Syntax) -> Integers:
        """Picks out the rows whose first byte, or the one after a quote, could start one of these lines."""
        delimiter, codes = str(syntax.delimiter).encode(), np.frombuffer(rows.data, np.uint8)
        starts = b"".join(cell[:1] or delimiter for cell in (*self.header, *(title[0] for title in self.titles)))
        may_start = np.zeros(256, np.bool_)
        may_start[list(starts.lower() + starts.upper() + _ignored(syntax))] = True
        is_quoted = codes.take(rows.starts) == ord(syntax.quote or "\n")
        return np.flatnonzero(may_start.take(codes.take(rows.starts + is_quoted, mode="clip")))

    def repeats_in(self, rows: Spans, syntax: Syntax) -> dict[int, Repeat]:
        """Finds the rows that repeat one of these lines. Python sees only those that a pattern picks out."""
        if not (self.header or self.titles) or not rows.size:
            return {}
        likely = self._by_first_byte(rows, syntax)
        with_line_ends = arrow.binary_array(rows.data, np.append(rows.starts, rows.ends[-1]))
        some = with_line_ends if len(likely) == rows.size else with_line_ends.take(arrow.number_array(likely))
        likely = likely[arrow.flags(pc.match_substring_regex(some, self._pattern(syntax)))] if len(likely) else likely
        kinds = (self._classify(_cells(line, syntax)) for line in rows.select(likely).tolist())
        return {row: kind for row, kind in zip(likely.tolist(), kinds, strict=True) if kind}
