"""Writes a group's shards, and takes the sample for the statistics on the way."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardmill import codec
from shardmill.codec.data import Flags, Hashes, Integers, Spans, offsets_of
from shardmill.shards.files import shard_name, write_shard
from shardmill.statistics.sample import sample_size
from shardmill.steps.job import Job
from shardmill.steps.layout import Layout, SplitLayout
from shardmill.steps.placement import hash_numbers
from shardmill.steps.runs import key_order
from shardmill.steps.shuffle import Group, read_ranges
from shardmill.versions.manifest import Shard


@dataclass(frozen=True)
class Written:
    split: str
    shard: Shard
    sample: bytes
    """The frames of its records that are in the split's sample."""
    finished: float


def sort_frames(keys: Hashes, frames: Spans) -> Spans:
    """By key. Different `key` values can share a hash, and then their records' bytes decide."""
    order = key_order(keys)
    ordered = keys.take(order)
    for key in np.unique(ordered[1:][ordered[1:] == ordered[:-1]]):
        tied = order[np.searchsorted(ordered, key) : np.searchsorted(ordered, key, "right")]
        tied[:] = [index for _, index in sorted(zip(frames.select(tied).payloads().tolist(), tied, strict=True))]
    return frames.select(order)


def _in_sample(keys: Hashes, split: SplitLayout, job: Job) -> Flags | slice:
    """The head of a shuffled split. In source order the keys are row numbers, so they are hashed first."""
    wanted = sample_size(split.records, split.bytes)
    if wanted == split.records:
        return slice(None)
    return (keys if job.config.shuffle else hash_numbers(keys, 0)) < np.uint64(2**64 * wanted // split.records)


def _write(name: str, number: int, ranges: Iterable[tuple[Hashes, Spans]], split: SplitLayout, job: Job) -> Written:
    sample, compression = [], job.config.compression

    def blocks() -> Iterator[tuple[bytes, Integers]]:
        for keys, frames in ranges:
            sample.append(codec.join(frames.select(_in_sample(keys, split, job))))
            ordered = sort_frames(keys, frames)
            yield codec.join(ordered), offsets_of(ordered.ends - ordered.starts)
            job.monitor.advance("Writing", len(keys))

    shard = write_shard(job.draft.create, shard_name(name, number, split.shards, compression), compression, blocks())
    return Written(name, shard, b"".join(sample), time.time())


def write_shards(group: Group, layout: Layout, job: Job) -> Iterator[Written]:
    (name, number), _ = group
    split = layout.splits[name]
    with contextlib.closing(read_ranges(group, layout, job)) as ranges:
        for shard in split.shards_of(number):
            yield _write(name, shard, itertools.islice(ranges, split.ranges), split, job)
