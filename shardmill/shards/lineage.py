"""The file beside a shard's index that holds each record's source and line. docs/contributing/format.md defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from shardmill import codec, messages, storage
from shardmill.codec.data import (
    FRAME_HEADER,
    FRAME_OVERHEAD,
    Array,
    BadRecord,
    Column,
    Integers,
    Kind,
    Spans,
    offsets_of,
)
from shardmill.errors import AGAIN, DataLossError
from shardmill.shards.seals import mismatch_error
from shardmill.versions.manifest import Shard

PAGE_RECORDS = 1 << 16
"""The records whose places are stored together, with each of their sources named once."""

_PAGE = {"sources": Kind.BYTES, "source": Kind.INT64, "line": Kind.INT64}
_END = {"shard": Kind.BYTES}


class Places(NamedTuple):
    """Where some records came from."""

    sources: Spans
    lines: Integers
    """A row that has no line has 0."""

    def select(self, which: Array | slice) -> Places:
        return Places(self.sources.select(which), self.lines[which])


def _joined(parts: Sequence[Places]) -> Places:
    """Copies places end to end, and so lets go of the larger buffers that they were in."""
    names = b"".join(codec.join(part.sources) for part in parts)
    sizes = np.concatenate([part.sources.ends - part.sources.starts for part in parts])
    return Places(Spans.between(names, offsets_of(sizes)), np.concatenate([part.lines for part in parts]))


def _integer_list(name: bytes, values: Integers) -> Column:
    return Column(name, Kind.INT64, values, row_splits=np.array([0, len(values)]))


def _bytes_list(name: bytes, values: Spans) -> Column:
    data = np.frombuffer(codec.join(values), np.uint8)
    return Column(name, Kind.BYTES, data, offsets_of(values.ends - values.starts), np.array([0, values.size]))


class LineageWriter:
    """Writes a shard's lineage as its records go by. How they are divided among calls changes no byte."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._page: list[Places] = []
        self._room = PAGE_RECORDS

    def _write(self, *columns: Column) -> None:
        self._file.write(codec.encode(columns, 1, np.arange(1))[0])

    def _end_page(self) -> None:
        sources, lines = _joined(self._page)
        firsts, numbers = np.unique(codec.index_values(sources)[1], return_inverse=True)
        names = _bytes_list(b"sources", sources.select(firsts))
        self._write(names, _integer_list(b"source", numbers), _integer_list(b"line", lines))
        self._page, self._room = [], PAGE_RECORDS

    def add(self, places: Places) -> None:
        while count := min(len(places.lines), self._room):
            self._page.append(_joined([places.select(slice(count))]))
            self._room -= count
            places = places.select(slice(count, None))
            if not self._room:
                self._end_page()

    def finish(self, shard: Shard) -> None:
        """Ends the file with the shard's checksum, so that it fits no other shard."""
        if self._page:
            self._end_page()
        self._write(_bytes_list(b"shard", Spans.of([shard.xxh3_128.encode()])))


class Lineage:
    """Reads one shard's lineage, a page at a time. It raises DataLossError for a file that is missing or damaged."""

    def __init__(self, path: str, shard: Shard) -> None:
        self._path, self._records = path, shard.records
        self._pages = -(-shard.records // PAGE_RECORDS)
        self._offsets = self._find_frames(self._pages + 1)
        if self._parse(self._pages, _END)["shard"].tolist() != [shard.xxh3_128.encode()]:
            raise mismatch_error(path)

    def _find_frames(self, count: int) -> list[int]:
        """Follows the frames' lengths, which must lead to the end of the file."""
        entry = storage.stat(self._path)
        if entry is None:
            raise DataLossError(f"{messages.path(self._path)} is missing. {AGAIN}")
        offsets = [0]
        while len(offsets) <= count and offsets[-1] < entry.size:
            header = storage.read(self._path, offsets[-1], FRAME_HEADER)
            offsets.append(offsets[-1] + int.from_bytes(header[:8], "little") + FRAME_OVERHEAD)
        if len(offsets) <= count or offsets[-1] != entry.size:
            raise mismatch_error(self._path)
        return offsets

    def _parse(self, number: int, kinds: dict[str, Kind]) -> dict[str, Array]:
        start, end = self._offsets[number : number + 2]
        frame = Spans.of([storage.read(self._path, start, end - start)])
        if not codec.check(frame).all():
            raise mismatch_error(self._path)
        try:
            return {name: parsed.values for name, parsed in codec.parse(frame.payloads(), kinds).items()}
        except BadRecord:
            raise mismatch_error(self._path) from None

    def _page(self, number: int) -> tuple[Array, Integers]:
        """Reads the source and the line of each of a page's records."""
        page, count = self._parse(number, _PAGE), min(PAGE_RECORDS, self._records - number * PAGE_RECORDS)
        names, sources, lines = page["sources"], page["source"], page["line"]
        if not len(sources) == len(lines) == count or sources.min() < 0 or sources.max() >= len(names):
            raise mismatch_error(self._path)
        return names[sources], lines

    def place_of(self, record: int) -> dict[str, Any]:
        """Gives a record's `source` and `line`, as rejects.jsonl would."""
        number, index = divmod(record, PAGE_RECORDS)
        sources, lines = self._page(number)
        return {"source": sources[index].decode(), "line": int(lines[index]) or None}

    def check(self) -> None:
        for number in range(self._pages):
            self._page(number)
