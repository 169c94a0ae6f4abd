"""The file beside a gzip shard's index that says where its members start. docs/contributing/format.md defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Integers
from shardmill.codec.members import Boundary
from shardmill.shards.seals import read_sealed, seal
from shardmill.versions.manifest import INDEX_DTYPE


class Members(NamedTuple):
    """How much comes before each member, followed by the totals."""

    records: Integers
    content_bytes: Integers
    stored_bytes: Integers

    def holding(self, record: int) -> int:
        """Finds the member that a record is in."""
        return int(np.searchsorted(self.records, record, "right")) - 1


def members_file(boundaries: Sequence[Boundary], shard_checksum: str) -> bytes:
    rows = np.array(boundaries, INDEX_DTYPE).tobytes()
    return rows + seal(rows, shard_checksum)


def read_members(path: str, shard_checksum: str) -> Members | None:
    """Reads where a shard's members are. Returns None if it has no such file, and raises DataLossError."""
    rows = read_sealed(path, shard_checksum)
    if rows is None:
        return None
    return Members(*np.frombuffer(rows, INDEX_DTYPE).reshape(-1, len(Members._fields)).T)
