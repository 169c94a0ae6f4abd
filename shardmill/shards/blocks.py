"""Ranges of records that have been downloaded, and are held in memory as they are stored."""

from __future__ import annotations

import functools
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Buffer, IndexedFrames, Integers, Spans
from shardmill.codec.members import decompress_member
from shardmill.shards.members import Members

_OPEN_MEMBERS = 4


class Blocks(NamedTuple):
    """Block `i` is the records from `firsts[i]` up to `ends[i]`, and `frames[i]()` gives them. Blocks may overlap."""

    firsts: Integers
    ends: Integers
    frames: list[Callable[[], IndexedFrames]]

    @classmethod
    def of_frames(cls, first: int, frames: IndexedFrames) -> Blocks:
        return cls(np.array([first]), np.array([first + len(frames.offsets) - 1]), [lambda: frames])

    @classmethod
    def of_members(cls, shard_first: int, members: Members, stored: Buffer) -> Blocks:
        """Makes a block of each of some consecutive members. Only the few that were used last stay decompressed."""
        bounds, lock = (members.stored_bytes - members.stored_bytes[0]).tolist(), threading.Lock()
        counts, sizes = np.diff(members.records).tolist(), np.diff(members.content_bytes).tolist()

        @functools.lru_cache(_OPEN_MEMBERS)
        def decompress(index: int) -> IndexedFrames:
            try:
                content = decompress_member(memoryview(stored)[bounds[index] : bounds[index + 1]], sizes[index])
            except zlib.error:
                content = b""
            offsets = codec.scan(content)[0][: counts[index] + 1]
            return IndexedFrames(content, np.append(offsets, np.full(counts[index] + 1 - len(offsets), offsets[-1])))

        def frames(index: int) -> IndexedFrames:
            with lock:  # Threads that want the same member decompress it once.
                return decompress(index)

        numbers = shard_first + members.records
        return cls(numbers[:-1], numbers[1:], [functools.partial(frames, index) for index in range(len(counts))])

    @classmethod
    def joined(cls, parts: Sequence[Blocks]) -> Blocks:
        firsts, ends, frames = zip(*parts, strict=True)
        return cls(np.concatenate(firsts), np.concatenate(ends), [block for part in frames for block in part])

    def gather(self, numbers: Integers, read_others: Callable[[Integers], Spans]) -> Spans:
        """Copies frames by number. `read_others` is asked for any that are in no block."""
        order = np.lexsort((-self.ends, self.firsts))
        order = order[np.diff(np.maximum.accumulate(self.ends[order]), prepend=0) > 0]  # Less any inside another.
        which = np.searchsorted(self.firsts[order], numbers, "right") - 1
        is_held = (which >= 0) & (numbers < self.ends[order][which])
        if is_held.all():
            used = order[np.flatnonzero(np.bincount(which))]
            return codec.gather([self.frames[block]() for block in used.tolist()], self.firsts[used], numbers)
        if not is_held.any():
            return read_others(numbers)
        frames = self.gather(numbers[is_held], read_others).tolist() + read_others(numbers[~is_held]).tolist()
        return Spans.of(frames).select(np.argsort(np.argsort(~is_held, kind="stable")))
