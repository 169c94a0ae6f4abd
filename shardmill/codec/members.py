"""A gzip shard is a series of members. Each holds about 256 KiB of whole records, and its header gives its size.

So a reader can enter it at any member, and decompress each in one call. Any gzip reader takes them as one stream.
"""

from __future__ import annotations

import itertools
import struct
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np

from shardmill import machine
from shardmill.codec.data import Buffer, Integers

MEMBER_BYTES = 1 << 18
_MOST_AT_ONCE = 4 << 20
"""A larger member, which holds a large record, is left to zlib, which decompresses it a part at a time."""
_LEVEL = 4
_START = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x08\0SM\x04\0"
"""A header with no name or time, up to the content of its one extra field, which is the member's size."""
_SIZE, _TRAILER = struct.Struct("<I"), struct.Struct("<II")
_HEADER_BYTES = len(_START) + _SIZE.size


def compress_member(content: Buffer) -> bytes:
    body = deflate.deflate_compress(content, _LEVEL)
    size = _SIZE.pack(_HEADER_BYTES + len(body) + _TRAILER.size)
    return b"".join([_START, size, body, _TRAILER.pack(deflate.crc32(content), len(content))])


def decompress_member(stored: Buffer, size: int) -> bytes:
    """Decompresses a member that holds `size` bytes. Raises zlib.error."""
    try:
        return bytes(deflate.gzip_decompress(stored, max(size, 1)))
    except (deflate.DeflateError, ValueError):
        raise zlib.error("a member cannot be decompressed") from None


def read_member(file: BinaryIO) -> bytes | None:
    """Decompresses the member at a file's position, or gives None if that is left to zlib. Raises zlib.error."""
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not header.startswith(_START):
        return None
    [size] = _SIZE.unpack_from(header, len(_START))
    if not _HEADER_BYTES + _TRAILER.size < size <= _MOST_AT_ONCE:
        return None
    stored = header + file.read(size - _HEADER_BYTES)
    [content_size] = _SIZE.unpack(stored[-_SIZE.size :])
    return decompress_member(stored, content_size) if len(stored) == size and content_size <= _MOST_AT_ONCE else None


class Boundary(NamedTuple):
    """The start or the end of a member, by how much comes before it."""

    records: int
    content_bytes: int
    stored_bytes: int


class MemberWriter:
    """Ends a member with the record that reaches each multiple of MEMBER_BYTES, however the records arrive."""

    def __init__(self, write: Callable[[Buffer], object]) -> None:
        self._write = write
        self._pending, self._records = b"", 0
        self.boundaries = [Boundary(0, 0, 0)]

    def _add(self, contents: list[Buffer], records: list[int]) -> None:
        with ThreadPoolExecutor(machine.cores(), "shardmill-gzip") as pool:  # A split may have only one shard.
            members = list(pool.map(compress_member, contents))
        for content, member, count in zip(contents, members, records, strict=True):
            _, content_bytes, stored_bytes = self.boundaries[-1]
            self.boundaries.append(Boundary(count, content_bytes + len(content), stored_bytes + len(member)))
        self._write(b"".join(members))

    def write(self, frames: Buffer, offsets: Integers) -> None:
        joined, written = memoryview(b"".join([self._pending, frames])), self.boundaries[-1].content_bytes
        offsets = offsets + len(self._pending)
        counts = np.flatnonzero(np.diff((written + offsets) // MEMBER_BYTES)) + 1
        cuts = [0, *offsets[counts].tolist()]
        if len(counts):
            self._add([joined[start:end] for start, end in itertools.pairwise(cuts)], (self._records + counts).tolist())
        self._pending, self._records = bytes(joined[cuts[-1] :]), self._records + len(offsets) - 1

    def finish(self) -> None:
        if self._pending or not self._records:
            self._add([self._pending], [self._records])
