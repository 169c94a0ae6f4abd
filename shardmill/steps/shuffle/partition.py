"""Partitions each run into a piece for each group of shards. Beam then brings a group's pieces together."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.codec.data import Hashes, Integers
from shardmill.steps.shuffle.layout import Layout, SplitLayout
from shardmill.steps.shuffle.runs import Run, join_runs, offsets_in
from shardmill.steps.stash import Stash
from shardmill.steps.tuning import Tuning


@dataclass(frozen=True)
class Piece:
    """The part of a run that belongs to one group."""

    run: Run
    position: int | None = None
    """Where source order is kept: the bytes of its split that come before it."""


GroupKey = tuple[str, int]
"""A split, and the number of one of its groups."""
Group = tuple[GroupKey, Iterable[Piece]]


@functools.lru_cache(maxsize=64)
def _starts(span: int, parts: int, wanted: range) -> Hashes:
    """Divides [0, span) into equal parts, and gives the starts of the wanted ones.

    >>> _starts(100, 4, range(1, 3)).tolist()
    [25, 50]
    """
    return np.array([-(-part * span // parts) for part in wanted], np.uint64)


def find_bounds(piece: Piece, split: SplitLayout, parts: int, wanted: range) -> Integers:
    """Finds where each wanted part of a split starts in a piece, and then where the piece ends.

    A part is a range of keys or, in source order, the records that start in a range of bytes. Each bound
    is a record's index and its offset.
    """
    entries = piece.run.read_entries()
    offsets = offsets_in(entries)
    if piece.position is None:
        span, positions = 2**64, entries["key"]
    else:
        span, positions = split.bytes, (piece.run.shard_offsets(entries)[:-1] + piece.position).astype(np.uint64)
    records = np.append(np.searchsorted(positions, _starts(span, parts, wanted)), len(entries))
    return np.column_stack([records, offsets[records]])


def partition(run: Run, split: SplitLayout) -> Iterator[tuple[GroupKey, Piece]]:
    start = None if split.run_offsets is None else split.run_offsets[run.first_row]
    first_shards = range(0, split.shards, split.group_size)
    bounds = find_bounds(Piece(run, start), split, split.shards, first_shards).tolist()
    in_shard = None if start is None else run.shard_offsets(run.read_entries()) + start
    for group, (first, last) in enumerate(itertools.pairwise(bounds)):
        if first != last:
            yield (
                (run.split, group),
                Piece(run.part(first, last), None if in_shard is None else int(in_shard[first[0]])),
            )


class Partitioner:
    """Partitions runs by group of shards. It first joins small runs, which would otherwise give many tiny pieces."""

    def __init__(self, layout: Layout, tuning: Tuning, stash: Stash) -> None:
        self._layout, self._tuning, self._stash = layout, tuning, stash
        self._waiting: dict[str, list[Run]] = {}
        self._held = 0

    def add(self, run: Run) -> Iterator[tuple[GroupKey, Piece]]:
        split = self._layout.splits[run.split]
        is_large = run.rows.size >= split.groups * self._tuning.piece_bytes
        if is_large or split.groups == 1 or split.run_offsets is not None:
            yield from partition(run, split)
            return
        self._waiting.setdefault(run.split, []).append(run)
        self._held += run.rows.size
        if self._held >= self._tuning.join_bytes:
            yield from self.flush()

    def flush(self) -> Iterator[tuple[GroupKey, Piece]]:
        waiting, self._waiting, self._held = self._waiting, {}, 0
        for name, runs in waiting.items():
            joined = runs[0] if len(runs) == 1 else runs[0].holding(*self._stash.put(*join_runs(runs)))
            yield from partition(joined, self._layout.splits[name])
