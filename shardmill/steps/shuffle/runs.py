"""Runs: packed rows of one split, sorted by shuffle key. They are what passes through the shuffle."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec.data import Array, Column, Hashes, Integers, Spans, offsets_of
from shardmill.steps.shuffle.lineage import attach_places
from shardmill.steps.stash import Stash, Stashed, read_together

ENTRY = np.dtype([("key", "<u8"), ("size", "<u4")])


def offsets_in(entries: Array) -> Integers:
    return offsets_of(entries["size"].astype(np.int64))


class RunSize(NamedTuple):
    split: str
    first_row: int
    """The first of the rows that the run was made from. It orders runs, and tells them apart."""
    records: int
    bytes: int
    """What its records will take in a shard."""
    stashed_bytes: int


@dataclass(frozen=True)
class Run:
    split: str
    first_row: int
    entries: Stashed
    """An ENTRY for each record."""
    rows: Stashed
    shard_bytes: int = dataclasses.field(default=0, kw_only=True)
    """What its rows will take in a shard. A part of a run, or several that were joined, no longer knows."""

    @property
    def size(self) -> RunSize:
        records, stashed = self.entries.size // ENTRY.itemsize, self.entries.size + self.rows.size
        return RunSize(self.split, self.first_row, records, self.shard_bytes, stashed)

    def shard_offsets(self, entries: Array) -> Integers:
        """Gives the offsets between its records as a shard would hold them."""
        return offsets_of(codec.frame_sizes(Spans.between(self.rows.view(), offsets_in(entries))))

    def holding(self, entries: Stashed, rows: Stashed) -> Run:
        """Makes a run of the same split, for the result of `join_runs`."""
        return Run(self.split, 0, entries, rows)

    def read_entries(self) -> Array:
        return np.frombuffer(self.entries.read(), ENTRY)

    def part(self, start: Sequence[int], end: Sequence[int]) -> Run:
        """Takes the records between two bounds, each of which is a record's index and its offset."""
        entries = self.entries.part(start[0] * ENTRY.itemsize, end[0] * ENTRY.itemsize)
        return Run(self.split, self.first_row, entries, self.rows.part(start[1], end[1]))


def _sorted_rows(keys: Hashes, rows: Integers) -> Integers:
    return codec.key_order(keys) if len(rows) == len(keys) else rows[codec.key_order(keys[rows])]


def make_runs(
    columns: Sequence[Column],
    keys: Hashes,
    splits: Mapping[str, Integers],
    first_row: int,
    stash: Stash,
    places: pa.Array | None = None,
) -> Iterator[Run]:
    """Packs the rows that `splits` names, as a run for each split that has any. Each is followed by its place."""
    packed = codec.pack(columns, len(keys))
    sizes = codec.frame_sizes(packed)
    if places is not None:
        packed = attach_places(packed, places)
    for name, members in splits.items():
        if len(members):
            ordered = packed.select(order := _sorted_rows(keys, members))
            entries = np.empty(len(order), ENTRY)
            entries["key"], entries["size"] = keys.take(order), ordered.ends - ordered.starts
            stashed_entries, stashed_rows = stash.put(entries.view(np.uint8), codec.join(ordered))
            yield Run(name, first_row, stashed_entries, stashed_rows, shard_bytes=int(sizes[members].sum()))


def read_runs(runs: Sequence[Run]) -> tuple[Array, Spans]:
    """Reads the entries and the rows of some runs, end to end."""
    entries = np.frombuffer(read_together([run.entries for run in runs]), ENTRY)
    return entries, Spans.between(read_together([run.rows for run in runs]), offsets_in(entries))


def join_runs(runs: Sequence[Run]) -> tuple[Array, bytes]:
    """Sorts the records of some runs together, and gives the entries and the rows of one run that has them all."""
    entries, rows = read_runs(runs)
    order = codec.key_order(entries["key"])
    return entries[order].view(np.uint8), codec.join(rows.select(order))
