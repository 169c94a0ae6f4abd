"""Cuts runs into a piece for each group of shards, and reads a group's pieces back a range of keys at a time."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Hashes, Integers, Spans, offsets_of
from shardmill.steps.job import Job
from shardmill.steps.layout import Layout, SplitLayout
from shardmill.steps.runs import ENTRY, Run, key_order
from shardmill.steps.stash import InFile, read_together


@dataclass(frozen=True)
class Piece:
    """The part of a run that belongs to one group."""

    run: Run
    position: int | None = None
    """Where source order is kept: the bytes of its split that come before it."""


GroupKey = tuple[str, int]
Group = tuple[GroupKey, Iterable[Piece]]


@functools.lru_cache(maxsize=64)
def _starts(span: int, parts: int, wanted: range) -> Hashes:
    """Where some of so many equal parts of [0, span) start."""
    return np.array([-(-part * span // parts) for part in wanted], np.uint64)


def _cuts(piece: Piece, split: SplitLayout, parts: int, wanted: range) -> Integers:
    """A record and its offset, for the start of each wanted part of a split, and then for the piece's end.

    A part is a range of keys or, in source order, the records that start in a range of bytes.
    """
    entries = piece.run.read_entries()
    offsets = offsets_of(entries["size"])
    if piece.position is None:
        span, positions = 2**64, entries["key"]
    else:
        span, positions = split.bytes, (offsets[:-1] + piece.position).astype(np.uint64)
    records = np.append(np.searchsorted(positions, _starts(span, parts, wanted)), len(entries))
    return np.column_stack([records, offsets[records]])


def _read(runs: Sequence[Run]) -> tuple[Array, Spans]:
    entries = np.frombuffer(read_together([run.entries for run in runs]), ENTRY)
    return entries, Spans.between(read_together([run.frames for run in runs]), offsets_of(entries["size"]))


def _join(runs: Sequence[Run]) -> tuple[Array, bytes]:
    """The entries and frames of one run that has all their records."""
    entries, frames = _read(runs)
    order = key_order(entries["key"])
    return entries[order].view(np.uint8), codec.join(frames.select(order))


class Cutter:
    """Joins small runs before it cuts them, or many small files would shatter into far more pieces."""

    def __init__(self, layout: Layout, job: Job) -> None:
        self._layout, self._job = layout, job
        self._waiting: dict[str, list[Run]] = {}
        self._held = 0

    def _cut(self, run: Run) -> Iterator[tuple[GroupKey, Piece]]:
        split = self._layout.splits[run.split]
        start = None if split.run_offsets is None else split.run_offsets[run.first_row]
        cuts = _cuts(Piece(run, start), split, split.shards, range(0, split.shards, split.group_size)).tolist()
        for group, (first, last) in enumerate(itertools.pairwise(cuts)):
            if first != last:
                yield (run.split, group), Piece(run.part(first, last), None if start is None else start + first[1])

    def add(self, run: Run) -> Iterator[tuple[GroupKey, Piece]]:
        split, tuning = self._layout.splits[run.split], self._job.tuning
        if split.run_offsets is not None or split.groups == 1 or run.frames.size >= split.groups * tuning.piece_bytes:
            yield from self._cut(run)
            return
        self._waiting.setdefault(run.split, []).append(run)
        self._held += run.frames.size
        if self._held >= tuning.block_bytes:
            yield from self.flush()

    def flush(self) -> Iterator[tuple[GroupKey, Piece]]:
        waiting, self._waiting, self._held = self._waiting, {}, 0
        for split, runs in waiting.items():
            yield from self._cut(runs[0] if len(runs) == 1 else Run(split, 0, *self._job.stash.put(*_join(runs))))


def _on_disk(pieces: Iterable[Piece], least: int, spool: BinaryIO, job: Job) -> Iterator[Piece]:
    """Pieces of fewer than `least` bytes are joined, or each range would take a tiny read from each."""
    small: list[Run] = []
    held = 0
    for piece in itertools.chain(pieces, [None]):
        if piece and (piece.position is not None or piece.run.frames.size >= least):
            entries, frames = piece.run.entries.on_disk(spool), piece.run.frames.on_disk(spool)
            yield Piece(dataclasses.replace(piece.run, entries=entries, frames=frames), piece.position)
        elif piece:
            small.append(piece.run)
            held += piece.run.frames.size
        if small and (piece is None or held >= job.tuning.block_bytes):
            yield Piece(Run(small[0].split, 0, *(InFile.append(spool, data) for data in _join(small))))
            small, held = [], 0


def read_ranges(group: Group, layout: Layout, job: Job) -> Generator[tuple[Hashes, Spans], None, None]:
    """The keys and frames of each range of each of a group's shards, unsorted. One is in memory at a time."""
    (name, number), pieces = group
    split = layout.splits[name]
    shards = split.shards_of(number)
    ranges = range(shards.start * split.ranges, shards.stop * split.ranges)
    with tempfile.NamedTemporaryFile(prefix="shardmill-", dir=job.stash.folder) as spool:
        least = (len(ranges) - 1) * job.tuning.piece_bytes // 8
        held = list(_on_disk(pieces, least, cast(BinaryIO, spool), job))
        spool.flush()
        cuts = np.zeros((len(held), len(ranges) + 1, 2), np.int64)
        for row, piece in enumerate(held):
            cuts[row] = _cuts(piece, split, split.shards * split.ranges, ranges)
        for index in range(len(ranges)):
            filled = np.flatnonzero(cuts[:, index, 0] < cuts[:, index + 1, 0]).tolist()
            entries, frames = _read([held[row].run.part(*cuts[row, index : index + 2].tolist()) for row in filled])
            yield np.ascontiguousarray(entries["key"]), frames
