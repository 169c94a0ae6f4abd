"""Reads the frames of indexed shards by their numbers."""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardmill import codec, messages, storage
from shardmill.codec.data import FRAME_OVERHEAD, Flags, IndexedFrames, Integers, Spans, offsets_of
from shardmill.codec.streams import AGAIN, Inflater
from shardmill.errors import DataLossError
from shardmill.store.locate import KEEP_IT, Version
from shardmill.store.manifest import MANIFEST
from shardmill.store.mapping import map_file
from shardmill.store.shards import INDEX_DTYPE, ShardFile

INFLATE_LIMIT = 256 << 20
"""A compressed split that is no larger than this uncompressed is kept in memory."""

_MOST_OPEN_SHARDS = 16_384  # Two maps each, and Linux allows a process 65,530.
_MOST_BOOKMARKS = 1024


class _CompressedShard:
    """Reads from the nearest earlier bookmark: where the last read ended, or one of a few left on the way."""

    def __init__(self, path: str, compression: str, spacing: int) -> None:
        self._path = path
        self._spacing = spacing
        self._bookmarks = {0: Inflater(compression)}

    def read(self, start: int, end: int, recent: Inflater | None = None) -> tuple[bytes, Inflater]:
        """Content, which is short if the stream is damaged, and a bookmark near its end."""
        marks = sorted([*self._bookmarks.values(), *filter(None, [recent])], key=lambda mark: mark.offset)
        last = marks[bisect.bisect_right([mark.offset for mark in marks], start) - 1]
        inflater, parts = last.copy(), []
        with open(self._path, "rb") as file, contextlib.suppress(EOFError, zlib.error):
            while inflater.offset < end:
                last = inflater.copy()
                self._bookmarks.setdefault(last.stored_offset // self._spacing, last)
                if not (block := inflater.read(file)):
                    break
                parts.append(block[max(start - last.offset, 0) : end - last.offset])
        return b"".join(parts), last


class ShardReader:
    """Safe to share among threads, and to pickle. It keeps no file open."""

    def __init__(self, shards: Sequence[ShardFile], compression: str = "none") -> None:
        self._shards, self._compression = shards, compression
        self._starts = offsets_of(np.array([shard.records for shard in shards], np.int64))
        self.records = int(self._starts[-1])
        self.stored_bytes = sum(shard.bytes for shard in shards)
        self._open = functools.lru_cache(_MOST_OPEN_SHARDS)(self._open_shard)
        self._streams: dict[int, _CompressedShard] = {}
        self._recent: dict[int, Inflater] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._shards, self._compression)

    @functools.cached_property
    def is_sequential(self) -> bool:
        """Whether reading out of order is slow."""
        if self._compression == "none" or self.stored_bytes > INFLATE_LIMIT:
            return self._compression != "none"
        return sum(int(self._index(shard)[-1]) for shard in range(len(self._shards))) > INFLATE_LIMIT

    def locate(self, number: int) -> tuple[str, int]:
        """A record's file, and its number in that file."""
        shard = int(np.searchsorted(self._starts, number, "right")) - 1
        return self._path(shard), number - int(self._starts[shard])

    def paths_of(self, numbers: Integers) -> Iterator[str]:
        return map(self._path, (np.searchsorted(self._starts, numbers, "right") - 1).tolist())

    def _path(self, shard: int) -> str:
        return self._shards[shard].path

    def _index(self, shard: int) -> Integers:
        path, count = self._shards[shard].index_path, self._shards[shard].records + 1
        content = map_file(path)[: count * INDEX_DTYPE.itemsize] if os.path.exists(path) else b""
        if len(content) < count * INDEX_DTYPE.itemsize:
            raise self.damage_error(int(self._starts[shard]))
        return np.frombuffer(content, INDEX_DTYPE)

    def _stream(self, shard: int) -> _CompressedShard:
        if shard not in self._streams:
            spacing = max(self.stored_bytes // _MOST_BOOKMARKS, 1 << 18)
            self._streams[shard] = _CompressedShard(self._path(shard), self._compression, spacing)
        return self._streams[shard]

    def _open_shard(self, shard: int) -> IndexedFrames:
        index = self._index(shard)
        if not os.path.exists(self._path(shard)):
            return IndexedFrames(b"", index)
        if self._compression == "none":
            return IndexedFrames(map_file(self._path(shard)), index)
        return IndexedFrames(b"" if self.is_sequential else self._stream(shard).read(0, int(index[-1]))[0], index)

    def _gather_runs(self, numbers: Integers, shards: Integers) -> Spans:
        """Decompresses each run of consecutive records once, in the order of the files."""
        distinct, first = np.unique(numbers, return_index=True)
        shards = shards[first]
        opens_run = np.append(True, (np.diff(distinct) > 1) | (np.diff(shards) > 0))
        bounds = np.append(np.flatnonzero(opens_run), len(distinct))
        runs = []
        for start, count in zip(bounds[:-1].tolist(), np.diff(bounds).tolist(), strict=True):
            shard = int(shards[start])
            row = int(distinct[start] - self._starts[shard])
            offsets = self._open(shard).offsets[row : row + count + 1].clip(0)
            data = b""
            with contextlib.suppress(FileNotFoundError):
                data, bookmark = self._stream(shard).read(int(offsets[0]), int(offsets[-1]), self._recent.get(shard))
                self._recent = {shard: bookmark}
            runs.append(IndexedFrames(data, offsets - offsets[0]))
        places = np.searchsorted(distinct, numbers)
        which = np.searchsorted(bounds, places, "right") - 1
        return codec.gather(runs, which, places - bounds[which])

    def gather(self, numbers: Integers) -> Spans:
        """Unchecked frames. One that cannot be read is empty."""
        shards = np.searchsorted(self._starts, numbers, "right") - 1
        if self.is_sequential:
            return self._gather_runs(numbers, shards)
        used = np.bincount(shards) > 0
        opened = map(self._open, np.flatnonzero(used).tolist())
        return codec.gather(opened, (np.cumsum(used) - 1)[shards], numbers - self._starts[shards])

    def damage_error(self, number: int) -> DataLossError:
        path, record = self.locate(number)
        return DataLossError(
            f"{messages.path(path)}, record {record}: the file is damaged, or has changed since it was indexed. "
            "Run `shardmill index` on it again."
        )

    def find_damaged(self, step: int) -> Iterator[Integers]:
        """Reads everything, `step` records at a time."""
        for start in range(0, self.records, step):
            numbers = np.arange(start, min(start + step, self.records))
            yield numbers[~codec.check(self.gather(numbers))]


class SplitReader(ShardReader):
    def __init__(self, version: Version, split: str) -> None:
        self.version, self.split = version, split
        shards = [
            ShardFile(version.path(item.path), version.path(item.index_path), item.records, item.bytes, item.xxh3_128)
            for item in version.split(split).shards
        ]
        super().__init__(shards, version.manifest.compression)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.version, self.split)

    def damage_error(self, number: int) -> DataLossError:
        path, record = self.locate(number)
        if not storage.is_file(self.version.path(MANIFEST)):
            place = messages.path(self.version.folder)
            return DataLossError(f"{place} was pruned or deleted while it was being read. {KEEP_IT}")
        problem = "its checksum is wrong, so the file or its index is damaged"
        return DataLossError(
            f"{messages.path(path)}, record {record}: {problem if os.path.exists(path) else 'the file is gone'}. "
            f"{AGAIN} To go on without such records, pass skip_damaged=True."
        )


def are_intact(frames: Spans, checksums: bool) -> Flags:
    return codec.check(frames) if checksums else frames.ends - frames.starts >= FRAME_OVERHEAD
