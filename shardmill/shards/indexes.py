"""Indexes of anyone's uncompressed TFRecord files. docs/contributing/format.md defines them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import numpy as np
import xxhash

from shardmill import messages, storage
from shardmill.codec.data import Integers
from shardmill.codec.streams import SNIFF_BYTES, detect_compression, read_checked_frames, read_frames
from shardmill.errors import ConfigError, DataError
from shardmill.shards.files import ShardFile
from shardmill.storage import locks
from shardmill.versions.manifest import INDEX_DTYPE

FOLDER = ".shardmill-index"
"""Hidden, so that no glob for the records finds it."""

_END_BYTES = 1 << 16
_STAMP_BYTES = 8


class StaleIndex(Exception):
    """A file has changed since it was indexed. The message says which, and what to do."""


def _index_path(path: str) -> str:
    return os.path.join(os.path.dirname(path), FOLDER, os.path.basename(path) + ".index")


def _stamp(path: str, size: int) -> bytes:
    """Hashes a file's size and both its ends. A change elsewhere that moves a record fails its checksums."""
    ends = storage.read(path, 0, _END_BYTES) + storage.read(path, max(size - _END_BYTES, 0), _END_BYTES)
    return xxhash.xxh64_intdigest(ends, size).to_bytes(_STAMP_BYTES, "little")


def require_uncompressed(path: str) -> None:
    compression = detect_compression(storage.read(path, 0, SNIFF_BYTES))
    if compression != "none":
        raise DataError(
            f"{messages.path(path)} is compressed with {compression}, so it cannot be read out of order.\n"
            "Decompress it, or build a dataset from it with `format: tfrecord`."
        )


def _bounds(path: str) -> Iterator[tuple[Integers, Integers]]:
    for part in read_checked_frames(path, "none"):
        yield part.frames.starts + part.offset, part.frames.ends + part.offset


def write_index(path: str) -> int:
    """Writes the index of a file, in a hidden folder beside it. Returns the number of records."""
    target, records, size = _index_path(path), 0, 0
    storage.make_folders(os.path.dirname(target))
    with storage.create(target) as file:
        file.write(np.zeros(1, INDEX_DTYPE).data)
        for _, ends in _bounds(path):
            file.write(ends.astype(INDEX_DTYPE, copy=False).data)
            records, size = records + len(ends), int(ends.max(initial=size))
        file.write(_stamp(path, size))
    return records


def write_text_index(path: str, target: str) -> int:
    """Writes an index for DALI and the `tfrecord` package. Returns the number of records.

    It has a line of offset and length for each record, and nothing else.
    """
    records = 0
    storage.make_folders(os.path.dirname(target))
    with storage.create(target) as file:
        for starts, ends in _bounds(path):
            file.write("".join(map("{} {}\n".format, starts.tolist(), (ends - starts).tolist())).encode())
            records += len(starts)
    return records


def find_indexed(path: str) -> ShardFile | None:
    """Looks for a file's index. Returns None if it has none, and raises StaleIndex if the file has changed."""
    index = storage.stat(_index_path(path))
    if index is None:
        return None
    size = storage.entry_of(path).size
    offsets, rest = divmod(index.size - _STAMP_BYTES, INDEX_DTYPE.itemsize)
    expected = size.to_bytes(INDEX_DTYPE.itemsize, "little") + _stamp(path, size)
    if offsets < 1 or rest or storage.read(index.path, index.size - len(expected)) != expected:
        raise StaleIndex(f"{messages.path(path)} has changed since it was indexed. Run `shardmill index` on it again.")
    return ShardFile(path, index.path, offsets - 1, size, expected.hex())


def _user_cache() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardmill")


def _write_offsets(path: str, target: str) -> None:
    """Indexes a file by its frames' lengths alone. A damaged record is found when it is read."""
    with storage.create(target) as file:
        file.write(np.zeros(1, INDEX_DTYPE).data)
        for part in read_frames(path, "none"):
            file.write((part.frames.ends + part.offset).astype(INDEX_DTYPE, copy=False).data)


def index_anywhere(path: str, cache_folder: str | None) -> ShardFile:
    """Finds a file's index beside it, or else keeps one in a cache folder, so that its own may be read-only."""
    with contextlib.suppress(StaleIndex):
        if beside := find_indexed(path):
            return beside
    entry, folder = storage.entry_of(path), os.path.join(cache_folder or _user_cache(), "indexes")
    checksum = (entry.size.to_bytes(INDEX_DTYPE.itemsize, "little") + _stamp(path, entry.size)).hex()
    target = os.path.join(folder, xxhash.xxh3_128_hexdigest(os.fsencode(f"{path} {entry.stamp} {checksum}")) + ".index")
    if not os.path.exists(target):
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise ConfigError(
                f"{messages.path(path)} needs an index, and {messages.path(folder)} cannot be written. "
                "Pass a cache_dir that can, or run `shardmill index` on the files."
            )
        with locks.locked_folder(folder):  # Of ranks that start together, one reads the file.
            if not os.path.exists(target):
                _write_offsets(path, target)
    return ShardFile(path, target, os.path.getsize(target) // INDEX_DTYPE.itemsize - 1, entry.size, checksum)
