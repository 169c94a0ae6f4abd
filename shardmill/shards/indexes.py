"""Indexes of anyone's uncompressed TFRecord files. docs/format.md defines them."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
import xxhash

from shardmill import messages, storage
from shardmill.codec.data import Integers
from shardmill.codec.streams import SNIFF_BYTES, detect_compression, read_checked_frames
from shardmill.errors import DataError
from shardmill.shards.files import ShardFile
from shardmill.versions.manifest import INDEX_DTYPE

FOLDER = ".shardmill-index"
"""Hidden, so that no glob for the records finds it."""

_END_BYTES = 1 << 16
_STAMP_BYTES = 8


class StaleIndex(Exception):
    """Its message says which, and what to do."""


def _index_path(path: str) -> str:
    return os.path.join(os.path.dirname(path), FOLDER, os.path.basename(path) + ".index")


def _stamp(path: str, size: int) -> bytes:
    """Of the file's size and both its ends. A change elsewhere that moves a record fails that record's checksums."""
    ends = storage.read(path, 0, _END_BYTES) + storage.read(path, max(size - _END_BYTES, 0), _END_BYTES)
    return xxhash.xxh64_intdigest(ends, size).to_bytes(_STAMP_BYTES, "little")


def require_uncompressed(path: str) -> None:
    if (compression := detect_compression(storage.read(path, 0, SNIFF_BYTES))) != "none":
        raise DataError(
            f"{messages.path(path)} is compressed with {compression}, so it cannot be read out of order.\n"
            "Decompress it, or build a dataset from it with `format: tfrecord`."
        )


def _bounds(path: str) -> Iterator[tuple[Integers, Integers]]:
    for block in read_checked_frames(path, "none"):
        yield block.frames.starts + block.offset, block.frames.ends + block.offset


def write_index(path: str) -> int:
    """Returns the number of records."""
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
    """As DALI and the `tfrecord` package read it: a line of offset and length for each record, and nothing else."""
    records = 0
    storage.make_folders(os.path.dirname(target))
    with storage.create(target) as file:
        for starts, ends in _bounds(path):
            file.write("".join(map("{} {}\n".format, starts.tolist(), (ends - starts).tolist())).encode())
            records += len(starts)
    return records


def find_indexed(path: str) -> ShardFile | None:
    """None if the file has no index. Raises StaleIndex."""
    if (index := storage.stat(_index_path(path))) is None:
        return None
    size, (offsets, rest) = storage.entry_of(path).size, divmod(index.size - _STAMP_BYTES, INDEX_DTYPE.itemsize)
    expected = size.to_bytes(INDEX_DTYPE.itemsize, "little") + _stamp(path, size)
    if offsets < 1 or rest or storage.read(index.path, index.size - len(expected)) != expected:
        raise StaleIndex(f"{messages.path(path)} has changed since it was indexed. Run `shardmill index` on it again.")
    return ShardFile(path, index.path, offsets - 1, size, expected.hex())
