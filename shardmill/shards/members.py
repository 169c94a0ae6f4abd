"""The file beside a gzip shard's index that says where its members start. docs/contributing/format.md defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from shardmill import storage
from shardmill.codec.data import Integers
from shardmill.codec.members import Boundary
from shardmill.shards.lengths import mismatch_error
from shardmill.versions.manifest import INDEX_DTYPE

_CHECKSUM_BYTES = 16


class Members(NamedTuple):
    """How much comes before each member, followed by the totals."""

    records: Integers
    content_bytes: Integers
    stored_bytes: Integers

    def holding(self, record: int) -> int:
        """Finds the member that a record is in."""
        return int(np.searchsorted(self.records, record, "right")) - 1


def _checksum(rows: bytes, shard_checksum: str) -> bytes:
    """It covers the shard's own checksum, so the file fits no other shard."""
    return xxhash.xxh3_128_digest(rows + shard_checksum.encode())


def members_file(boundaries: Sequence[Boundary], shard_checksum: str) -> bytes:
    rows = np.array(boundaries, INDEX_DTYPE).tobytes()
    return rows + _checksum(rows, shard_checksum)


def read_members(path: str, shard_checksum: str) -> Members | None:
    """Reads where a shard's members are. Returns None if it has no such file, and raises DataLossError."""
    content = storage.read_if_there(path)
    if content is None:
        return None
    rows = content[:-_CHECKSUM_BYTES]
    if content[-_CHECKSUM_BYTES:] != _checksum(rows, shard_checksum):
        raise mismatch_error(path)
    return Members(*np.frombuffer(rows, INDEX_DTYPE).reshape(-1, len(Members._fields)).T)
