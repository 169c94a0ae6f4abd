"""Anyone's TFRecord files, read out of order through their indexes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import xxhash

from shardmill import codec, storage
from shardmill.codec.data import Integers, Spans
from shardmill.reader.elements.blocks import Block
from shardmill.reader.node import Node, Pass
from shardmill.reader.sources.files import record_type
from shardmill.reader.sources.memory import grain_for
from shardmill.shards.access import ShardReader
from shardmill.shards.files import ShardFile
from shardmill.shards.indexes import StaleIndex, find_indexed


class IndexedFiles(Node):
    name = "TFRecordDataset"

    def __init__(self, files: Sequence[ShardFile]) -> None:
        self.reader = ShardReader(files)
        self._checksum = xxhash.xxh64_hexdigest(" ".join(file.checksum for file in files).encode())
        super().__init__()

    def measure(self) -> int:
        return self.reader.records

    @property
    def grain(self) -> int:
        return grain_for(self.reader.stored_bytes, self.reader.records)

    @property
    def is_sequential(self) -> bool:
        return self.reader.is_sequential

    def arguments(self) -> str:
        return self._checksum

    def fetch(self, positions: Integers, run: Pass) -> Block:
        frames = self.reader.gather(positions)
        if not (intact := codec.check(frames)).all():  # Always, since that is how a wrong index shows.
            raise self.reader.damage_error(int(positions[intact.argmin()]))
        return _Serialized(self.reader, frames.payloads(), positions)


@dataclass(frozen=True)
class _Serialized(Block):
    reader: ShardReader
    records: Spans
    numbers: Integers

    def select(self, rows: Integers) -> Block:
        return _Serialized(self.reader, self.records.select(rows), self.numbers[rows])

    def elements(self) -> Iterator[bytes]:
        types = map(record_type, self.reader.paths_of(self.numbers))
        return (kind(record) for kind, record in zip(types, self.records.tolist(), strict=True))


def open_indexed(paths: Sequence[str]) -> IndexedFiles | None:
    """None unless every file has an index that still fits it."""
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
