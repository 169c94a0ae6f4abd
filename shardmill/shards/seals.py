"""The checksum that ends a shard's file of lengths or of members. docs/contributing/format.md defines it."""

from __future__ import annotations

import xxhash

from shardmill import messages, storage
from shardmill.errors import AGAIN, DataLossError

_SEAL_BYTES = 16


def seal(body: bytes, shard_checksum: str) -> bytes:
    """Makes a checksum that also covers the shard's own, so the file fits no other shard."""
    return xxhash.xxh3_128_digest(body + shard_checksum.encode())


def read_sealed(path: str, shard_checksum: str) -> bytes | None:
    """Reads what comes before a file's seal. Returns None if there is no such file, and raises DataLossError."""
    content = storage.read_if_there(path)
    if content is None:
        return None
    body = content[:-_SEAL_BYTES]
    if content[-_SEAL_BYTES:] != seal(body, shard_checksum):
        raise mismatch_error(path)
    return body


def mismatch_error(path: str) -> DataLossError:
    return DataLossError(f"{messages.path(path)} does not match its shard. {AGAIN}")
