"""Anyone's TFRecord files, read out of order through their indexes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import xxhash

from shardmill import codec, storage
from shardmill.codec.data import Integers, Spans
from shardmill.reader.context import ReadContext
from shardmill.reader.elements.selections import Selection
from shardmill.reader.nodes import IndexedNode, RecordRange
from shardmill.reader.sources.files import record_type
from shardmill.reader.sources.memory import fetch_size_for
from shardmill.reader.sources.version import gather
from shardmill.shards.access import ShardReader
from shardmill.shards.files import ShardFile
from shardmill.shards.indexes import StaleIndex, find_indexed
from shardmill.versions.leases import leases_on_files


class IndexedFiles(IndexedNode):
    name = "TFRecordDataset"

    def __init__(self, files: Sequence[ShardFile]) -> None:
        self._leases = leases_on_files(file.path for file in files)
        self.reader = ShardReader(files)
        self._checksum = xxhash.xxh64_hexdigest(" ".join(file.checksum for file in files).encode())
        super().__init__()

    def measure(self) -> int:
        return self.reader.records

    @property
    def fetch_size(self) -> int:
        return fetch_size_for(self.reader.stored_bytes, self.reader.records)

    @property
    def is_sequential(self) -> bool:
        return self.reader.is_sequential

    def arguments(self) -> str:
        return self._checksum

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        return [RecordRange(self.reader, start, end)]

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        frames = context.stopwatch(self).call(gather, self.reader, positions, context)
        intact = codec.check(frames)  # Always, since that is how a wrong index shows.
        if not intact.all():
            raise self.reader.damage_error(int(positions[intact.argmin()]))
        return _Serialized(self.reader, frames.payloads(), positions)


@dataclass(frozen=True)
class _Serialized(Selection):
    reader: ShardReader
    records: Spans
    numbers: Integers

    def select(self, indices: Integers) -> Selection:
        return _Serialized(self.reader, self.records.select(indices), self.numbers[indices])

    def elements(self) -> Iterator[bytes]:
        types = map(record_type, self.reader.paths_of(self.numbers))
        return (kind(record) for kind, record in zip(types, self.records.tolist(), strict=True))


def open_indexed(paths: Sequence[str]) -> IndexedFiles | None:
    """Opens the files through their indexes. Returns None if any has no index, or one that no longer fits."""
    files = []
    for path in paths:
        try:
            file = find_indexed(storage.absolute(path))
        except StaleIndex as stale:
            warnings.warn(f"{stale} Until then, the files can only be read in order.", stacklevel=3)
            return None
        if file is None:
            return None
        files.append(file)
    return IndexedFiles(files)
