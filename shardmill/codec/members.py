"""A gzip shard is a series of members, each of which holds 256 KiB and says in its header how long it is.

So a reader can enter it at any member, and decompress each in one call. Any gzip reader takes them as one stream.
"""

from __future__ import annotations

import struct
import zlib
from typing import BinaryIO

import deflate

from shardmill.codec.data import Buffer

MEMBER_BYTES = 1 << 18
_LEVEL = 4
_START = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x08\0SM\x04\0"
"""A header with no name or time, up to the content of its one extra field, which is the member's size."""
_SIZE, _TRAILER = struct.Struct("<I"), struct.Struct("<II")
_HEADER_BYTES = len(_START) + _SIZE.size


def compress_member(content: Buffer) -> bytes:
    body = deflate.deflate_compress(content, _LEVEL)
    size = _SIZE.pack(_HEADER_BYTES + len(body) + _TRAILER.size)
    return b"".join([_START, size, body, _TRAILER.pack(deflate.crc32(content), len(content))])


def read_member(file: BinaryIO) -> bytes | None:
    """Decompresses the member at a file's position, or gives None if that is not one of ours. Raises zlib.error."""
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not header.startswith(_START):
        return None
    [size] = _SIZE.unpack_from(header, len(_START))
    if not _HEADER_BYTES + _TRAILER.size < size <= 2 * MEMBER_BYTES:
        raise zlib.error("a member has a wrong size")
    try:
        return bytes(deflate.gzip_decompress(header + file.read(size - _HEADER_BYTES), MEMBER_BYTES))
    except deflate.DeflateError:
        raise zlib.error("a member cannot be decompressed") from None
