"""Writes one shard, and the files that go with it."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import BinaryIO, NamedTuple

import crc32c
import numpy as np
import xxhash

from shardmill.codec.data import Buffer, Integers, Spans
from shardmill.codec.streams import SUFFIXES, Compressor
from shardmill.shards.lengths import LengthsWriter
from shardmill.shards.lineage import LineageWriter, Places
from shardmill.shards.members import members_file
from shardmill.spec.features import Features
from shardmill.storage.disk import write_in_slices
from shardmill.versions.manifest import INDEX_DTYPE, Shard, index_path, lengths_path, lineage_path, members_path

_WRITEBACK_BYTES = 4 << 20

Create = Callable[[str], AbstractContextManager[BinaryIO]]


class ShardFile(NamedTuple):
    """A TFRecord file that has an index."""

    path: str
    index_path: str
    records: int
    bytes: int
    checksum: str
    members_path: str | None = None
    """Where a gzip shard may have a list of its members."""


class ShardPart(NamedTuple):
    """Some of a shard's frames, with the offsets between them."""

    frames: Buffer
    offsets: Integers
    places: Places | None = None


class Checksums:
    """Accumulates the size and checksums of a file's stored bytes, as the manifest gives them."""

    def __init__(self) -> None:
        self._size = self._crc = 0
        self._hash = xxhash.xxh3_128()

    def update(self, data: Buffer) -> None:
        self._size += len(data)
        self._crc = crc32c.crc32c(data, self._crc)
        self._hash.update(data)

    def describe(self, path: str, records: int) -> Shard:
        digest = self._hash.hexdigest()
        return Shard(path=path, records=records, bytes=self._size, crc32c=f"{self._crc:08x}", xxh3_128=digest)


def _start_writeback(file: BinaryIO) -> None:
    """Has the disk take the last bytes while the next are sorted, rather than all at the closing sync.

    It also frees the pages of those that the disk has taken, which are far cheaper to use again than new ones.
    """
    if isinstance(file, io.BufferedWriter) and hasattr(os, "posix_fadvise") and file.tell() >= _WRITEBACK_BYTES:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def shard_name(split: str, number: int, total: int, compression: str) -> str:
    return f"{split}-{number:05}-of-{total:05}.tfrecord{SUFFIXES[compression]}"


def write_shard(
    create: Create, name: str, compression: str, parts: Iterable[ShardPart], lists: Features, has_places: bool
) -> Shard:
    """Writes a shard, its index, the lengths of any `lists` and, if its parts have places, its lineage."""
    checksums = Checksums()
    records = position = 0
    shard: BinaryIO
    with create(name) as shard, create(index_path(name)) as index, ExitStack() as stack:
        lengths = LengthsWriter(stack.enter_context(create(lengths_path(name))), lists) if lists else None
        lineage = LineageWriter(stack.enter_context(create(lineage_path(name)))) if has_places else None

        def store(data: Buffer) -> None:
            checksums.update(data)
            write_in_slices(shard, memoryview(data))
            _start_writeback(shard)

        compressor = Compressor(compression, store)
        index.write(np.zeros(1, INDEX_DTYPE).data)
        for frames, offsets, places in parts:
            compressor.write(frames, offsets)
            index.write((offsets[1:] + position).astype(INDEX_DTYPE, copy=False).data)
            if lengths:
                lengths.add(Spans.between(frames, offsets))
            if lineage and places:
                lineage.add(places)
            records, position = records + len(offsets) - 1, position + len(frames)
        compressor.finish()
        written = checksums.describe(name, records)
        if lengths:
            lengths.finish(written)
        if lineage:
            lineage.finish(written)
        if compressor.members:
            members = stack.enter_context(create(members_path(name)))
            members.write(members_file(compressor.members.boundaries, written.xxh3_128))
    return written
