"""Checks that a version's shards and indexes are there at their full sizes, without reading them."""

from __future__ import annotations

from shardmill import messages, storage
from shardmill.errors import AGAIN, DataLossError
from shardmill.versions.locate import Version
from shardmill.versions.manifest import INDEX_DTYPE, INDEXES, Shard


def _check_size(path: str, size: int | None, expected: int) -> None:
    if size is None:
        raise DataLossError(f"{messages.path(path)} is missing. {AGAIN}")
    if size != expected:
        raise DataLossError(f"{messages.path(path)} has {size:,} bytes, but should have {expected:,}. {AGAIN}")


def _expected_sizes(version: Version, shard: Shard) -> dict[str, int]:
    index_size = (shard.records + 1) * INDEX_DTYPE.itemsize
    return {version.path(shard.path): shard.bytes, version.path(shard.index_path): index_size}


def check_shard_sizes(version: Version, shard: Shard) -> None:
    """Checks one shard and its index. Raises DataLossError."""
    for path, expected in _expected_sizes(version, shard).items():
        entry = storage.stat(path)
        _check_size(path, entry.size if entry else None, expected)


def check_sizes(version: Version, split: str | None = None) -> None:
    """Checks every shard and index, or those of one split, from two listings. Raises DataLossError."""
    sizes = {
        entry.path: entry.size
        for folder in (version.folder, version.path(INDEXES))
        for entry in storage.entries(folder)
    }
    splits = version.manifest.splits.values() if split is None else [version.split(split)]
    for item in splits:
        for shard in item.shards:
            for path, expected in _expected_sizes(version, shard).items():
                _check_size(path, sizes.get(path), expected)
