"""Reads a group's pieces back, one range of keys at a time, so that memory does not depend on the group's size."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np

from shardmill.codec.data import Hashes, Spans
from shardmill.steps.shuffle.layout import SplitLayout
from shardmill.steps.shuffle.partition import Piece, find_bounds
from shardmill.steps.shuffle.runs import Run, join_runs, read_runs
from shardmill.steps.stash import InFile, Stash
from shardmill.steps.tuning import Tuning

KeyRange = tuple[Hashes, Spans]
"""The keys and the packed rows of the records in one range, unsorted."""


def _joined(runs: list[Run], spool: BinaryIO) -> Piece:
    entries, rows = join_runs(runs)
    return Piece(runs[0].holding(InFile.append(spool, entries), InFile.append(spool, rows)))


@dataclass(frozen=True)
class Merger:
    tuning: Tuning
    stash: Stash

    def _spool(self, pieces: Iterable[Piece], least: int, spool: BinaryIO) -> Iterator[Piece]:
        """Spills pieces to a local disk. Those under `least` bytes are joined first, to avoid many tiny reads."""
        small: list[Run] = []
        held = 0
        for piece in pieces:
            run = piece.run
            if piece.position is not None or run.rows.size >= least:
                on_disk = dataclasses.replace(run, entries=run.entries.on_disk(spool), rows=run.rows.on_disk(spool))
                yield Piece(on_disk, piece.position)
                continue
            small.append(run)
            held += run.rows.size
            if held >= self.tuning.join_bytes:
                yield _joined(small, spool)
                small, held = [], 0
        if small:
            yield _joined(small, spool)

    def read_ranges(self, pieces: Iterable[Piece], split: SplitLayout, group: int) -> Generator[KeyRange, None, None]:
        """Yields each range of each of a group's shards, in order."""
        shards = split.shards_of(group)
        ranges = range(shards.start * split.ranges, shards.stop * split.ranges)
        with tempfile.NamedTemporaryFile(prefix="shardmill-", dir=self.stash.folder) as spool:
            least = (len(ranges) - 1) * self.tuning.piece_bytes // 8
            held = list(self._spool(pieces, least, cast(BinaryIO, spool)))
            spool.flush()
            bounds = np.zeros((len(held), len(ranges) + 1, 2), np.int64)
            for row, piece in enumerate(held):
                bounds[row] = find_bounds(piece, split, split.shards * split.ranges, ranges)
            for index in range(len(ranges)):
                filled = np.flatnonzero(bounds[:, index, 0] < bounds[:, index + 1, 0]).tolist()
                runs = [held[row].run.part(*bounds[row, index : index + 2].tolist()) for row in filled]
                entries, rows = read_runs(runs)
                yield np.ascontiguousarray(entries["key"]), rows
