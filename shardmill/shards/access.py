"""Reads the frames of indexed shards by their numbers."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from shardmill import codec, messages, storage
from shardmill.codec.data import FRAME_OVERHEAD, Array, Buffer, Flags, IndexedFrames, Integers, Spans, offsets_of
from shardmill.codec.streams import Inflater
from shardmill.errors import AGAIN, ConfigError, DataLossError
from shardmill.shards.blocks import Blocks
from shardmill.shards.cache import ShardCache
from shardmill.shards.files import ShardFile
from shardmill.shards.lengths import LENGTH_DTYPE, read_lengths
from shardmill.shards.lineage import Lineage
from shardmill.shards.mapping import map_file
from shardmill.shards.members import Members, read_members
from shardmill.shards.ranges import CompressedShard, OpenFiles
from shardmill.shards.scatter import ScatterWatch
from shardmill.versions.locate import KEEP_IT, Version
from shardmill.versions.manifest import INDEX_DTYPE, MANIFEST, Shard
from shardmill.versions.sizes import check_sizes

IN_MEMORY_LIMIT = 256 << 20
"""A split that is compressed or in a bucket is kept in memory, if it is no larger than this uncompressed."""

_MOST_OPEN_SHARDS = 16_384  # Two maps each, and Linux allows a process 65,530.
_FEW_SHARDS = 256  # So few are quicker to pass to the codec than to choose among.
_MOST_BOOKMARKS = 1024
_GAP_BYTES = 1 << 20
"""It is quicker to read past so many unwanted bytes than to start another read."""
_DOWNLOADS = 8
_NARROW_RECORD_BYTES = 200
"""Below this, a record's entry in the index is a notable part of a download, so the frames are scanned instead."""
_SAMPLED_SHARDS = 8
_MOST_LISTED_SHARDS = 1000
"""A bucket lists so many files in a request. Past that, a shard that is missing or cut shows when it is read."""
_OFFSET = INDEX_DTYPE.itemsize

_Result = TypeVar("_Result")


class ShardReader:
    """Reads frames from shards that are numbered end to end.

    It is safe to share among threads, and to pickle. It keeps no local file open.
    """

    def __init__(self, shards: Sequence[ShardFile], compression: str = "none", cache: ShardCache | None = None) -> None:
        self._shards, self._compression, self._cache = shards, compression, cache
        self._starts = offsets_of(np.array([shard.records for shard in shards], np.int64))
        self.records = int(self._starts[-1])
        self.stored_bytes = sum(shard.bytes for shard in shards)
        self.is_remote = any(storage.is_url(shard.path) for shard in shards)
        self._cached = cache.fitting(shards) if cache and self.is_remote else 0
        if cache and self._cached:
            cache.make_room(shards[: self._cached])
        self._opened: collections.OrderedDict[int, IndexedFrames] = collections.OrderedDict()
        self._opening: dict[tuple[int, int], threading.Lock] = {}
        self._filled = [number for number, shard in enumerate(shards) if shard.records]
        self._files = OpenFiles()
        self._streams: dict[int, CompressedShard] = {}
        self._recent: dict[int, Inflater] = {}
        self._members: dict[int, Members | None] = {}
        uncached = next((shard.path for shard in shards[self._cached :] if storage.is_url(shard.path)), None)
        self._scatter = ScatterWatch(os.path.dirname(uncached), self.records) if uncached else None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._shards, self._compression, self._cache)

    @property
    def is_compressed(self) -> bool:
        return self._compression != "none"

    @property
    def shard_records(self) -> int:
        """About how many records a shard has."""
        return max(self.records // max(len(self._filled), 1), 1)

    @property
    def downloads(self) -> bool:
        """Whether some shards are read straight from a bucket."""
        return self.is_remote and self._cached < len(self._shards)

    @functools.cached_property
    def is_sequential(self) -> bool:
        """Whether reading out of order is slow."""
        if not self.is_compressed:
            return self.downloads and self.stored_bytes > IN_MEMORY_LIMIT
        if self.stored_bytes > IN_MEMORY_LIMIT:
            return True
        sample = self._shards[: _SAMPLED_SHARDS if self.is_remote else None]
        sizes = self._each(lambda item: int(self._offsets(item.index_path, item.records, 0, _read_range)[0]), sample)
        return sum(sizes) * self.stored_bytes > IN_MEMORY_LIMIT * sum(item.bytes for item in sample)

    def locate(self, number: int) -> tuple[str, int]:
        """Finds a record's file, and its number in that file."""
        shard = int(self._shards_of(np.array(number)))
        return self._shards[shard].path, number - int(self._starts[shard])

    def _shards_of(self, numbers: Integers) -> Integers:
        return np.searchsorted(self._starts, numbers, "right") - 1

    def paths_of(self, numbers: Integers) -> Iterator[str]:
        return (self._shards[shard].path for shard in self._shards_of(numbers).tolist())

    def _places(self, shard: int) -> tuple[str, str]:
        """Gives the paths to read a shard and its index from, which may be those of cached copies."""
        item = self._shards[shard]
        return self._cache.fetch(item) if self._cache and shard < self._cached else (item.path, item.index_path)

    def _offsets(self, path: str, first: int, count: int, read: Callable[[str, int, int], Buffer]) -> Integers:
        """Reads the offsets around some frames. If the index is truncated or gone, they are all zero."""
        try:
            content = read(path, first * _OFFSET, (first + count + 1) * _OFFSET)
        except FileNotFoundError:
            content = b""
        is_whole = len(content) == (count + 1) * _OFFSET
        return np.frombuffer(content, INDEX_DTYPE) if is_whole else np.zeros(count + 1, INDEX_DTYPE)

    def _members_of(self, shard: int) -> Members | None:
        """Finds where a gzip shard can be entered. Without that list, or with a damaged one, it is only slower."""
        item = self._shards[shard]
        if shard not in self._members and item.members_path:
            with contextlib.suppress(DataLossError):
                self._members[shard] = read_members(item.members_path, item.checksum)
        return self._members.setdefault(shard, None)

    def _entry_before(self, shard: int, record: int) -> Inflater | None:
        members = self._members_of(shard) if record else None
        if members is None:
            return None
        index = members.holding(record)
        return Inflater(self._compression, int(members.content_bytes[index]), int(members.stored_bytes[index]))

    def _inflate(self, shard: int, path: str, start: int, end: int, entry: Inflater | None) -> bytes:
        if shard not in self._streams:
            self._streams[shard] = CompressedShard(
                self._compression, max(self.stored_bytes // _MOST_BOOKMARKS, 1 << 18)
            )
        with self._files.borrow(path) as file:
            data, bookmark = self._streams[shard].read(file, start, end, self._recent.get(shard), entry)
        self._recent = {shard: bookmark}
        return data

    def _read(self, shard: int, first: int, count: int, read: Callable[[str, int, int], Buffer]) -> IndexedFrames:
        try:
            path, index_path = self._places(shard)
            offsets = self._offsets(index_path, first, count, read)
            start, end = (max(int(offset), 0) for offset in offsets[[0, -1]])
            if self._compression == "none":
                data = read(path, start, min(end, self._shards[shard].bytes))
            else:
                data = self._inflate(shard, path, start, end, self._entry_before(shard, first))
        except FileNotFoundError:
            return IndexedFrames(b"", np.zeros(count + 1, INDEX_DTYPE))
        return IndexedFrames(data, offsets - start if start else offsets)

    def _scan(self, shard: int, first: int, count: int) -> IndexedFrames | None:
        """Reads uncompressed frames with at most one entry of the index. Returns None if they are damaged."""
        item, (path, index_path) = self._shards[shard], self._places(shard)
        start = int(self._offsets(index_path, first, 0, _read_range)[0]) if first else 0
        if first and not 0 < start < item.bytes:
            return None
        data, offsets = b"", np.zeros(1, INDEX_DTYPE)
        while (missing := count + 1 - len(offsets)) > 0:
            position = start + len(data)
            estimate = max(missing * item.bytes // item.records * 101 // 100, len(data) // 64)
            more = _read_range(path, position, min(position + estimate + FRAME_OVERHEAD, item.bytes))
            data = b"".join([data, more])
            offsets, is_damaged = codec.scan(data)
            if (is_damaged or not len(more)) and len(offsets) <= count:
                return None
        return IndexedFrames(data, offsets[: count + 1])

    def _read_blocks(self, shard: int, first: int, count: int) -> Blocks:
        item, shard_first, frames = self._shards[shard], int(self._starts[shard]), None
        with contextlib.suppress(FileNotFoundError):
            if members := self._members_of(shard):
                rows = slice(members.holding(first), members.holding(first + count - 1) + 2)
                members = Members(*(column[rows] for column in members))
                stored = _read_range(self._places(shard)[0], *members.stored_bytes[[0, -1]].tolist())
                return Blocks.of_members(shard_first, members, stored)
            if not self.is_compressed and (count == item.records or item.bytes < _NARROW_RECORD_BYTES * item.records):
                frames = self._scan(shard, first, count)
        return Blocks.of_frames(shard_first + first, frames or self._read(shard, first, count, _read_range))

    def read_blocks(self, first: int, end: int) -> Blocks:
        """Reads the records from number `first` up to `end`, with two requests at most for each shard, as a rule."""
        lowest, highest = self._shards_of(np.array([first, end - 1])).tolist()
        parts = []
        for shard in range(lowest, highest + 1):
            start, stop = self._starts[shard : shard + 2].tolist()
            if start < stop:
                parts.append(self._read_blocks(shard, max(first - start, 0), min(end, stop) - max(first, start)))
        return Blocks.joined(parts)

    def _open_whole(self, shard: int) -> IndexedFrames:
        """Maps or downloads a shard, once, however many threads want it."""
        with self._opening.setdefault((shard, os.getpid()), threading.Lock()):  # A fork may copy a lock that is held.
            frames = self._opened.get(shard)
            if frames is None:
                frames = self._opened[shard] = self._read(shard, 0, self._shards[shard].records, _read_range)
                if len(self._opened) > _MOST_OPEN_SHARDS:
                    self._opened.popitem(last=False)
            return frames

    def _each(self, function: Callable[..., _Result], *arguments: Iterable[Any]) -> list[_Result]:
        """Maps a function over its arguments, on several threads if the shards are in a bucket."""
        if not self.is_remote:
            return list(map(function, *arguments))
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            return list(pool.map(function, *arguments))

    def _gather_ranges(self, numbers: Integers) -> Spans:
        """Reads each range of nearby frames once. A lone range probably follows the last, so it reads ahead."""
        distinct = np.unique(numbers)
        shards, gap = self._shards_of(distinct), 1 + _GAP_BYTES * self.records // max(self.stored_bytes, 1)
        opens_range = np.append(True, (np.diff(distinct) > gap) | (np.diff(shards) > 0))
        firsts, lasts = distinct[opens_range], distinct[np.append(opens_range[1:], True)]
        if self._scatter:
            self._scatter.note(firsts, lasts, len(distinct), gap)
        owners = shards[opens_range]
        read = self._files.read if len(firsts) == 1 else _read_range
        rows, counts = (firsts - self._starts[owners]).tolist(), (lasts - firsts + 1).tolist()
        ranges = self._each(self._read, owners.tolist(), rows, counts, itertools.repeat(read))
        return codec.gather(ranges, firsts, numbers)

    def gather(self, numbers: Integers) -> Spans:
        """Reads frames by number, without checking them. One that cannot be read is empty."""
        if len(self._opened) == len(self._filled) <= _FEW_SHARDS:
            wanted = self._filled
        elif self.is_sequential:
            return self._gather_ranges(numbers)
        else:
            wanted = np.flatnonzero(np.bincount(self._shards_of(numbers))).tolist()
        opened = list(filter(None, map(self._opened.get, wanted)))
        if len(opened) < len(wanted):
            opened = self._each(self._open_whole, wanted)
        return codec.gather(opened, self._starts[wanted], numbers)

    def damage_error(self, number: int) -> DataLossError:
        path, record = self.locate(number)
        return DataLossError(
            f"{messages.path(path)}, record {record}: the file is damaged, or has changed since it was indexed. "
            "Run `shardmill index` on it again."
        )

    def find_damaged(self, step: int) -> Iterator[Integers]:
        """Reads everything, `step` records at a time, and yields the numbers of the damaged ones."""
        for start in range(0, self.records, step):
            numbers = np.arange(start, min(start + step, self.records))
            yield numbers[~codec.check(self.gather(numbers))]


def _read_range(path: str, start: int, end: int) -> Buffer:
    return storage.read(path, start, max(end - start, 0)) if storage.is_url(path) else map_file(path)[start:end]


def _file_of(version: Version, shard: Shard) -> ShardFile:
    members = version.path(shard.members_path) if version.manifest.compression == "gzip" else None
    paths = version.path(shard.path), version.path(shard.index_path)
    return ShardFile(*paths, shard.records, shard.bytes, shard.xxh3_128, members)


class SplitReader(ShardReader):
    """Reads one split of a version."""

    def __init__(
        self, version: Version, split: str, cache: ShardCache | None = None, files: Sequence[ShardFile] | None = None
    ) -> None:
        """`files` stand in for the manifest's shards, where their indexes are elsewhere."""
        self.version, self.split, self._given = version, split, files
        shards = files or [_file_of(version, shard) for shard in version.split(split).shards]
        super().__init__(shards, version.manifest.compression, cache)
        self._lengths: dict[str, Array | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.version, self.split, self._cache, self._given)

    def check_sizes(self) -> None:
        shards = sum(len(split.shards) for split in self.version.manifest.splits.values())
        if not self.is_remote or shards <= _MOST_LISTED_SHARDS:
            check_sizes(self.version, self.split)

    def lengths(self, feature: str) -> Array | None:
        """Gives the stored length of a list in every record. Returns None unless every shard has them, intact."""
        if feature not in self._lengths:
            self._lengths[feature] = self._read_lengths(feature)
        return self._lengths[feature]

    def _read_lengths(self, feature: str) -> Array | None:
        def of_shard(shard: Shard) -> Array | None:
            stored = read_lengths(self.version.path(shard.lengths_path), shard) or {}
            return stored[feature].copy() if feature in stored else None  # A view would keep the other lists'.

        try:
            parts = self._each(of_shard, [shard for shard in self.version.split(self.split).shards if shard.records])
        except DataLossError as error:
            warnings.warn(f"{error} Until then, the split is read through to measure {feature!r}.", stacklevel=1)
            return None
        found = [part for part in parts if part is not None]
        return np.concatenate([np.empty(0, LENGTH_DTYPE), *found]) if len(found) == len(parts) else None

    def place_of(self, number: int) -> dict[str, Any]:
        """Looks up the `source` and the `line` of a record."""
        if not self.version.manifest.lineage:
            raise self.no_lineage_error()
        index = int(self._shards_of(np.array(number)))
        shard = self.version.split(self.split).shards[index]
        return Lineage(self.version.path(shard.lineage_path), shard).place_of(number - int(self._starts[index]))

    def no_lineage_error(self) -> ConfigError:
        return ConfigError(
            f"{messages.path(self.version.folder)} does not say where its records came from. Add `lineage: true` to "
            "its config, and build again. From the same rows, the shards and positions will be the same."
        )

    def damage_error(self, number: int) -> DataLossError:
        path, record = self.locate(number)
        if not storage.is_file(self.version.path(MANIFEST)):
            place = messages.path(self.version.folder)
            return DataLossError(f"{place} was pruned or deleted while it was being read. {KEEP_IT}")
        problem = "its checksum is wrong, so the file or its index is damaged"
        return DataLossError(
            f"{messages.path(path)}, record {record}: {problem if storage.is_file(path) else 'the file is gone'}. "
            f"{AGAIN} To go on without such records, pass skip_damaged=True."
        )


def are_intact(frames: Spans, checksums: bool) -> Flags:
    """Checks frames by their checksums or, without `checksums`, only for having been read."""
    return codec.check(frames) if checksums else frames.ends - frames.starts >= FRAME_OVERHEAD
