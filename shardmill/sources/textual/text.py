"""Lines matched to a pattern, such as `{sample}/{label}`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers, Spans, offsets_of
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.textual.chunking import ChunkText, Head, LineFormat, Lines
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import Syntax
from shardmill.spec.sources import TextSource


def _occurrences(data: bytes, literal: bytes) -> Integers:
    """Finds every offset at which the literal starts, and adds one that is beyond all rows."""
    codes = np.frombuffer(data, np.uint8)
    found = codec.find(codes[: max(len(codes) - len(literal) + 1, 0)], literal[0])
    for distance, code in enumerate(literal[1:], 1):
        found = found[codes[found + distance] == code]
    return np.append(found, len(data) + 1)


def match_fields(rows: Spans, literals: list[bytes]) -> tuple[list[Spans], Flags]:
    """Splits rows at a pattern's literals. Returns each field's spans, and which rows match.

    A field ends at the next literal's first occurrence, and the last one takes the rest.
    """
    prefix, *separators, suffix = literals
    starts, ends = rows.starts + len(prefix), rows.ends - len(suffix)
    matched = np.ones(rows.size, np.bool_)
    for literal, at in ((prefix, rows.starts), (suffix, ends)):
        if literal:
            matched &= np.isin(at, _occurrences(rows.data, literal))
    fields = []
    for separator in separators:
        found = _occurrences(rows.data, separator)
        once_a_row = len(found) == rows.size + 1 and (found[:-1] >= starts).all() and (found[:-2] < starts[1:]).all()
        stops = found[:-1] if once_a_row else found.take(np.searchsorted(found, starts), mode="clip")
        fields.append(Spans(rows.data, starts, stops))
        starts = stops + len(separator)
    return [*fields, Spans(rows.data, starts, ends)], matched & (starts <= ends)


class TextFormat(LineFormat[TextSource]):
    extensions = (".txt", ".text", ".log", ".dat")
    joins_files = True

    def describe(self, files: Sequence[File]) -> str:
        return f"The pattern {self.source.pattern!r}"

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        names, _ = self.source.split_pattern()
        with TextStream(files[0].path, self.source.encoding) as stream:
            yield from self.split_into_chunks(stream, Head.read(stream), Syntax(), tuple(names), size)
            yield Scanned(stream.path, stream.checksum)

    def parse(self, chunk: Chunk[Lines], wanted: Wanted) -> Rows:
        text = ChunkText(chunk)
        names, literals = self.source.split_pattern()
        fields, matched = match_fields(text.rows, [literal.encode() for literal in literals])
        cells = {}
        for name, field in zip(names, fields, strict=True):
            if name in wanted:
                kept = field if matched.all() else field.select(matched)
                cells[name] = arrow.binary_array(codec.join(kept), offsets_of(kept.ends - kept.starts))
        reason = f"does not match the pattern {self.source.pattern!r}"
        unreadable = [Unreadable(row, Reason(reason)) for row in np.flatnonzero(~matched).tolist()]
        return text.parsed(cells, np.flatnonzero(matched), unreadable)
