"""Writes a group's shards, and takes the sample for the statistics on the way."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from shardmill import codec
from shardmill.codec.data import Hashes, Integers, Spans
from shardmill.shards.files import ShardPart, shard_name, write_shard
from shardmill.shards.lengths import lists_in
from shardmill.spec.config import Config
from shardmill.spec.features import in_records, record_keys
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.shuffle.layout import Layout, SplitLayout
from shardmill.steps.shuffle.lineage import read_places
from shardmill.steps.shuffle.merge import KeyRange, Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.shuffle.runs import Run
from shardmill.steps.shuffle.sample import take_sample
from shardmill.versions.draft import Draft
from shardmill.versions.manifest import Shard


@dataclass(frozen=True)
class WrittenShard:
    split: str
    shard: Shard
    sample: list[Run]
    """Its records that are in the split's sample."""
    finished: float


def record_order(keys: Hashes, rows: Spans, names: Sequence[bytes]) -> Integers:
    """Orders packed rows by key. Different `key` values can share a hash, and then their records' bytes decide."""
    order = codec.key_order(keys)
    ordered = keys.take(order)
    for key in np.unique(ordered[1:][ordered[1:] == ordered[:-1]]):
        tied = order[np.searchsorted(ordered, key) : np.searchsorted(ordered, key, "right")]
        records = Spans.between(*codec.expand(rows.select(tied), names)[:2]).payloads().tolist()
        tied[:] = [index for _, index in sorted(zip(records, tied, strict=True))]
    return order


def _one_ahead(parts: Iterator[ShardPart]) -> Generator[ShardPart, None, None]:
    """Makes the next range in a thread while this one is written, so that the disk and a core work at once."""
    with ThreadPoolExecutor(1, "shardmill-sort") as thread:
        coming = thread.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = thread.submit(next, parts, None)
            yield part


@dataclass(frozen=True)
class ShardWriter:
    config: Config
    merger: Merger
    draft: Draft
    monitor: Monitor

    def _write_shard(self, name: str, number: int, ranges: Iterable[KeyRange], split: SplitLayout) -> WrittenShard:
        sample, compression = [], self.config.compression
        names = [name.encode() for name in record_keys(self.config.record_features)]

        def sorted_ranges() -> Generator[ShardPart, None, None]:
            for keys, rows in ranges:
                ordered = rows.select(order := record_order(keys, rows, names))
                data, offsets, ends = codec.expand(ordered, names)
                frames = Spans.between(data, offsets)
                if taken := take_sample(keys.take(order), frames, split, self.config.shuffle, self.merger.stash):
                    sample.append(taken)
                yield ShardPart(
                    data, offsets, read_places(ordered._replace(starts=ends)) if self.config.lineage else None
                )
                self.monitor.advance(Phase.WRITE, len(keys))

        file_name = shard_name(name, number, split.shards, compression)
        lists = lists_in(in_records(self.config.record_features))
        with contextlib.closing(_one_ahead(sorted_ranges()) if split.ranges > 1 else sorted_ranges()) as parts:
            shard = write_shard(self.draft.create, file_name, compression, parts, lists, self.config.lineage)
        return WrittenShard(name, shard, sample, time.time())

    def write_group(self, group: Group, layout: Layout) -> Iterator[WrittenShard]:
        (name, number), pieces = group
        split = layout.splits[name]
        with contextlib.closing(self.merger.read_ranges(pieces, split, number)) as ranges:
            for shard in split.shards_of(number):
                yield self._write_shard(name, shard, itertools.islice(ranges, split.ranges), split)

    def write_empty_groups(self, written: Sequence[WrittenShard], layout: Layout) -> Iterator[WrittenShard]:
        """Writes the groups that no record fell in, which Beam's grouping never sees."""
        names = {item.shard.path for item in written}
        for name, split in layout.splits.items():
            for group in range(split.groups):
                if shard_name(name, split.shards_of(group).start, split.shards, self.config.compression) not in names:
                    yield from self.write_group(((name, group), []), layout)
