"""Cuts runs at the boundaries of shards, and merges each shard's pieces."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np

from shardmill import codec
from shardmill.codec.data import Flags, Hashes, Integers, Spans, offsets_of
from shardmill.statistics.sample import sample_size
from shardmill.steps.job import Job
from shardmill.steps.layout import Layout, SplitLayout
from shardmill.steps.placement import hash_numbers
from shardmill.steps.runs import ENTRY, Run
from shardmill.steps.stash import Stashed
from shardmill.store.manifest import Shard
from shardmill.store.shards import shard_name, write_shard


@dataclass(frozen=True)
class Piece:
    """The part of a run that belongs to one shard."""

    run: Run
    cuts: Integers
    """A record and its offset, for the start of each of the shard's ranges and for the end of the last."""


@dataclass(frozen=True)
class Written:
    split: str
    shard: Shard
    sample: bytes
    """The frames of its records that are in the split's sample."""


@functools.lru_cache(maxsize=16)
def _starts(span: int, parts: int) -> Hashes:
    """Where each of some equal parts of [0, span) starts."""
    return np.array([-(-part * span // parts) for part in range(parts)], np.uint64)


def cut_run(run: Run, layout: Layout, job: Job) -> Iterator[tuple[tuple[str, int], Piece]]:
    """A shard is a range of keys or, in source order, the records that start in a range of bytes."""
    split, entries = layout.splits[run.split], run.read_entries()
    offsets = offsets_of(entries["size"])
    if split.run_offsets is None:
        span, positions = 2**64, entries["key"]
    else:
        span, positions = split.bytes, (offsets[:-1] + split.run_offsets[run.first_row]).astype(np.uint64)
    records = np.append(np.searchsorted(positions, _starts(span, split.shards * split.ranges)), len(entries))
    cuts = np.column_stack([records, offsets[records]])
    for shard in np.flatnonzero(np.diff(records[:: split.ranges])).tolist():
        own = cuts[shard * split.ranges : (shard + 1) * split.ranges + 1]
        yield (run.split, shard), Piece(run.part(own[0].tolist(), own[-1].tolist()), own - own[0])


def _read_together(parts: Sequence[Stashed]) -> memoryview:
    bounds = list(itertools.accumulate((part.size for part in parts), initial=0))
    buffer = np.empty(bounds[-1], np.uint8).data
    for part, (start, end) in zip(parts, itertools.pairwise(bounds), strict=True):
        if end > start:
            part.read_into(buffer[start:end])
    return buffer


def read_ranges(pieces: Iterable[Piece]) -> Iterator[tuple[Hashes, Spans]]:
    """The keys and frames of each range of a shard, unsorted. Only one range is in memory at a time."""
    with tempfile.NamedTemporaryFile(prefix="shardmill-") as temporary:
        spool, waiting = cast(BinaryIO, temporary), []
        for piece in pieces:
            entries, frames = piece.run.entries.on_disk(spool), piece.run.frames.on_disk(spool)
            waiting.append((dataclasses.replace(piece.run, entries=entries, frames=frames), piece.cuts.tolist()))
        spool.flush()
        for index in range(len(waiting[0][1]) - 1 if waiting else 0):
            parts = [run.part(cuts[index], cuts[index + 1]) for run, cuts in waiting]
            table = np.frombuffer(_read_together([part.entries for part in parts]), ENTRY)
            data = _read_together([part.frames for part in parts])
            yield table["key"], Spans.between(data, offsets_of(table["size"]))


def sort_frames(keys: Hashes, frames: Spans) -> Spans:
    """By key. Different `key` values can share a hash, and then their records' bytes decide."""
    order = np.argsort(keys)
    ordered = keys[order]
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


def merge_shard(group: tuple[tuple[str, int], Iterable[Piece]], layout: Layout, job: Job) -> Written:
    (split, number), pieces = group
    sample = []

    def blocks() -> Iterator[tuple[bytes, Integers]]:
        for keys, frames in read_ranges(pieces):
            sample.append(codec.join(frames.select(_in_sample(keys, layout.splits[split], job))))
            ordered = sort_frames(keys, frames)
            yield codec.join(ordered), offsets_of(ordered.ends - ordered.starts)
            job.monitor.advance("Writing", len(keys))

    name = shard_name(split, number, layout.splits[split].shards, job.config.compression)
    shard = write_shard(job.draft, name, job.config.compression, blocks())
    return Written(split, shard, b"".join(sample))
