"""LIBSVM and SVMlight: lines such as `1 qid:3 1:0.5 7:2 # a comment`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec, messages
from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Integers, offsets_of
from shardmill.errors import ConfigError
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.textual.chunking import ChunkText, Head, LineFormat, Lines
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import Syntax
from shardmill.spec.columns import columns_in
from shardmill.spec.sources import LibsvmSource

_COLUMNS = ("label", "qid", "indices", "values", "dense")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
LINE = rf"\A(?:\s*[^\s:#]+)?(?:\s+qid:[^\s:#]+)?(?:(?:\A|\s)\s*\d{{1,18}}:{_NUMBER})*\s*(?:#.*)?\z"
_NOT_A_LINE = Reason("is not a label followed by pairs such as 7:0.5")
_REPEATED = Reason("has an index twice")
_TOO_LOW = Reason("has an index below `first_index`", "If they count from 0, set `first_index: 0` on the source.")
_TOO_HIGH = Reason("has an index beyond `width`", "Raise `width` on the source.")


class _Parsed(NamedTuple):
    labels: pa.Array
    queries: pa.Array
    owners: Integers
    """The row of each pair."""
    indices: Integers
    values: Array


def _per_row(words: pa.Array, chosen: Flags, owners: Integers, rows: int) -> pa.Array:
    """Gives each row its one chosen word, or null."""
    places = np.full(rows, -1)
    places[owners[chosen]] = np.flatnonzero(chosen)
    return words.take(arrow.with_nulls(arrow.number_array(places), places < 0)).cast(pa.binary())


def _parse_lines(lines: pa.Array) -> _Parsed:
    """Parses lines that all match LINE."""
    bare = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0).view(pa.large_string())
    words, splits = arrow.unpack_lists(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(bare)))
    owners = np.repeat(np.arange(len(lines)), np.diff(splits))
    halves, starts = arrow.unpack_lists(pc.split_pattern(words, ":"))
    is_label, is_query = np.diff(starts) == 1, arrow.flags(pc.starts_with(words, "qid:"))
    lasts, pairs = halves.take(starts[1:] - 1), np.flatnonzero(~is_label & ~is_query)
    return _Parsed(
        _per_row(pc.ascii_ltrim(lasts, "+"), is_label, owners, len(lines)),
        _per_row(lasts, is_query, owners, len(lines)),
        owners[pairs],
        arrow.numbers(halves.take(starts[pairs]).cast(pa.int64())),
        arrow.numbers(lasts.take(pairs).cast(pa.float64())),
    )


def _repeating_rows(owners: Integers, indices: Integers) -> Integers:
    if ((np.diff(indices) > 0) | (np.diff(owners) > 0)).all():  # They are in order, as the format asks.
        return owners[:0]
    indices = indices[np.lexsort([indices, owners])]
    return owners[1:][(np.diff(indices) == 0) & (np.diff(owners) == 0)]


class LibsvmFormat(LineFormat[LibsvmSource]):
    extensions = (".libsvm", ".svm", ".svmlight", ".txt")

    def describe(self, files: Sequence[File]) -> str:
        return "The libsvm format"

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        path, width = files[0].path, self.source.width
        if not width and "dense" in columns_in(self.resolve(self.features, _COLUMNS, self.describe(files))):
            raise ConfigError("The column `dense` needs its length. Set `width` on the source.")
        if width and 8 * width > self.limits.row_bytes:
            raise ConfigError(
                f"With `width: {width}`, a row of {messages.path(path)} is {self.limits.exceeded('row_bytes')}.\n"
                "Remove `width`, and read `indices` and `values` in place of `dense`."
            )
        size = size._replace(rows=size.rows_of(2 * (width or 0)))
        with TextStream(path, self.source.encoding) as stream:
            names = _COLUMNS if width else _COLUMNS[:-1]
            yield from self.split_into_chunks(stream, Head.read(stream), Syntax(comment="#"), names, size)
            yield Scanned(stream.path, stream.checksum)

    def parse(self, chunk: Chunk[Lines], wanted: Wanted) -> Rows:
        text, width = ChunkText(chunk), self.source.width
        lines = arrow.binary_array(codec.join(text.rows), offsets_of(text.rows.ends - text.rows.starts))
        is_line = arrow.flags(pc.match_substring_regex(lines, LINE))
        labels, queries, owners, indices, values = _parse_lines(pc.if_else(is_line, lines, pa.scalar(b"", lines.type)))
        indices = indices - self.source.first_index
        is_outside = (indices < 0) | (indices >= (width or np.inf))

        faults = dict.fromkeys(np.flatnonzero(~is_line).tolist(), _NOT_A_LINE)
        faults |= dict.fromkeys(_repeating_rows(owners, indices).tolist(), _REPEATED)
        faults |= dict.fromkeys(owners[is_outside].tolist(), _TOO_HIGH)
        faults |= dict.fromkeys(owners[indices < 0].tolist(), _TOO_LOW)

        splits = np.searchsorted(owners, np.arange(len(lines) + 1))
        columns = {"label": labels, "qid": queries}
        columns |= {"indices": arrow.list_array(arrow.number_array(indices), splits)}
        columns |= {"values": arrow.list_array(arrow.number_array(values), splits)}
        if width and "dense" in wanted:
            dense = np.zeros((len(lines), width))
            dense[owners[~is_outside], indices[~is_outside]] = values[~is_outside]
            columns["dense"] = arrow.list_array(arrow.number_array(dense.ravel()), np.arange(len(lines) + 1) * width)
        positions = np.delete(np.arange(len(lines)), list(faults))
        columns = {name: item.take(positions) if faults else item for name, item in columns.items() if name in wanted}
        return text.parsed(columns, positions, [Unreadable(*item) for item in faults.items()])
