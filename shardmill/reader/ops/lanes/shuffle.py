"""The node of a shuffle with lanes: it sizes the runs, and has them downloaded before they are needed."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from shardmill.codec.data import Integers, offsets_of
from shardmill.errors import ConfigError
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.elements.ragged import expand_ranges
from shardmill.reader.elements.selections import Selection
from shardmill.reader.nodes import IndexedNode, IndexedView, RecordRange
from shardmill.reader.ops.lanes.buffers import Buffers, Fetch
from shardmill.reader.ops.lanes.deal import Deal
from shardmill.shards.access import ShardReader
from shardmill.shards.blocks import Blocks

MOST_LANES = 65_536

# These decide the order that saved states count.
_RUN_BYTES = 2_500_000
_WIDE_RECORD_BYTES = 256
"""Compressed records that are wider get runs twice as long, so that the members at a run's ends add little to it."""
_MOST_SHARDS_IN_A_RUN = 4
_RUNS_OF_SMALL_DATA = 4096
_LEAST_TRACKS = 32
_LEAST_RUNS = 2
"""A lane is divided into tracks only as far as each still has so many runs."""
_MOST_WINDOW = 512

_AHEAD_BYTES = 32 << 20
_MOST_RUNS_AHEAD = 64
_MOST_SPREAD = 64
"""A fetch whose positions are spread over so many times their number is not part of a pass in order."""
_MOST_RANGE_BYTES = 64 << 20
"""A run that spans more, and far more than others do, has a gap that a view leaves out. It is not held."""


def _run_length(parent: IndexedNode, ranges: list[RecordRange]) -> int:
    """Chooses how many elements a run has. Only the manifest decides, so it is the same on a disk and in a bucket."""
    stored, size = sum(found.stored_bytes for found in ranges), parent.limit
    if stored <= _RUN_BYTES:
        return max(size // _RUNS_OF_SMALL_DATA, 1)
    readers = [found.reader for found in ranges]
    is_wide = any(item.is_compressed and item.stored_bytes >= _WIDE_RECORD_BYTES * item.records for item in readers)
    shards = sum((found.end - found.first) / found.reader.shard_records for found in ranges)
    runs = max(stored / (2 * _RUN_BYTES if is_wide else _RUN_BYTES), shards / _MOST_SHARDS_IN_A_RUN)
    return max(int(size / runs), parent.least_run)


class Lanes(IndexedView):
    """Position `p` is in lane `p % lanes`. In each epoch a lane gets other runs, and shuffles windows of them."""

    name = "shuffle"
    keeps_order = False
    randomness: Randomness

    def __init__(
        self, parent: IndexedNode, lanes: int, buffer_size: int | None, run_length: int | None, randomness: Randomness
    ) -> None:
        if parent.size == math.inf:
            raise ConfigError("shuffle with lanes needs a dataset that ends. Shuffle before repeat or mix.")
        if lanes > MOST_LANES:
            raise ConfigError(f"lanes is at most {MOST_LANES:,}, not {lanes:,}. Use the most ranks that you will have.")
        self._lanes, self._buffer_size, self._given_run_length = lanes, buffer_size, run_length
        self.randomness = randomness
        super().__init__(parent.for_lanes())

    def measure(self) -> int:
        """Sizes the runs, the tracks and the windows, and counts the elements."""
        size = self.parent.limit
        ranges = self.parent.record_ranges(0, size) if size else []
        self._readers = [found.reader for found in ranges]
        self._stored_bytes = sum(found.stored_bytes for found in ranges)
        self._run = self._given_run_length or _run_length(self.parent, ranges)
        in_a_lane = min(math.ceil(_LEAST_TRACKS / self._lanes), max(size // (self._lanes * self._run * _LEAST_RUNS), 1))
        self._tracks = self._lanes * in_a_lane
        window = self._buffer_size // self._tracks if self._buffer_size else min(self._run // 4, _MOST_WINDOW)
        self._window = max(window, 1)
        return size

    def arguments(self) -> str:
        return f"{self._buffer_size}, {self.randomness.describe()}, run_length={self._run}, lanes={self._lanes}"

    @property
    def lanes(self) -> int:
        return self._lanes

    @property
    def is_sequential(self) -> bool:
        return any(reader.is_sequential for reader in self._readers)

    def _deal(self, context: ReadContext) -> Deal:
        """Makes the epoch's deal, unless it is the one that this iterator used last."""
        key, deal = context.memo.get((self, Deal), (None, None))
        if key != self.randomness.key(context):
            deal = Deal(
                self.limit, self._tracks, self._run, self._window, lambda why: self.randomness.key(context, why)
            )
            context.memo[self, Deal] = self.randomness.key(context), deal
        return deal

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        return self._deal(context).elements_at(positions)

    def _ranges_of(self, deal: Deal, run: int, first_row: int, end_row: int) -> list[RecordRange]:
        """Finds what to download for a run. What is on a disk and can be read in any order needs no buffer."""
        stretches = deal.stretches(run, first_row, end_row)
        ranges = [found for start, end in stretches for found in self.parent.record_ranges(start, end)]
        most = max(_MOST_RANGE_BYTES, 8 * self._run * self._stored_bytes / self.limit)
        return [found for found in ranges if _needs_buffers(found.reader) and found.stored_bytes <= most]

    def _coming_runs(self, deal: Deal, tracks: Integers, row: int) -> Integers:
        """Lists the runs of some tracks from the window that `row` is in, to as far ahead as is worth downloading."""
        ahead = _AHEAD_BYTES * self.limit / self._stored_bytes
        rows_ahead = int(min(ahead, _MOST_RUNS_AHEAD * self._run) / len(tracks))
        tracks = tracks[deal.track_rows[tracks] > row]
        start = row - row % self._window
        firsts = deal.runs_at(tracks, np.full(len(tracks), start))
        lasts = deal.runs_at(tracks, np.minimum(start + self._window + rows_ahead, deal.track_rows[tracks]) - 1)
        counts = (lasts - firsts) // deal.tracks + 1
        turns = expand_ranges(firsts // deal.tracks, offsets_of(counts))
        return np.sort(turns * deal.tracks + np.repeat(tracks, counts))

    def _download(self, positions: Integers, context: ReadContext) -> dict[object, Blocks]:
        deal = self._deal(context)
        rows, tracks = np.divmod(positions, deal.tracks)
        own = np.flatnonzero(np.bincount(tracks))
        if np.ptp(rows) * len(own) > _MOST_SPREAD * len(positions):
            return {}
        needed = np.unique(deal.runs_at(tracks, deal.mixed_rows(rows))).tolist()
        coming = self._coming_runs(deal, own, int(rows.max())).tolist()
        buffers = context.memo.get(self) or context.memo.setdefault(self, Buffers(context.pool, deal.tracks))
        first_row = int(rows.min()) if context.is_resumed else 0
        fetch = Fetch(
            self.randomness.key(context), len(positions), first_row - first_row % self._window, needed, coming
        )
        return buffers.take(fetch, functools.partial(self._ranges_of, deal))

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        if context.reads_on and self._stored_bytes > _RUN_BYTES and any(map(_needs_buffers, self._readers)):
            blocks = context.stopwatch(self).call(self._download, positions, context)
            context = dataclasses.replace(context, blocks=blocks)
        return super().fetch(positions, context)


def _needs_buffers(reader: ShardReader) -> bool:
    return reader.downloads or reader.is_sequential
