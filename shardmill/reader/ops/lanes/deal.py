"""Deals runs of consecutive elements out to tracks. It is arithmetic on positions, and takes no memory for each run.

A lane is one track, or several where there are few lanes, so that a batch always draws on many parts of the split.
With 3 tracks, position 7 is in row 2 of track 1. A track reads one run after another:

    track 0:  head.. | run...... | run...... | tail.........
    track 1:  head........ | run...... | run...... | tail...
    track 2:  head..... | run...... | run...... | tail......

Heads differ in length, so that the tracks do not all need their next download at the same moment.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Integers, offsets_of

_DRAWS = 1 << 40


class Runs(NamedTuple):
    """Some runs, each by the row of its track at which it starts, its length, and its first element."""

    rows: Integers
    lengths: Integers
    starts: Integers
    """A run that passes the last element goes on from the first."""
    entries: Integers
    """Where in the run reading starts, to wrap around. Otherwise, elements a run apart would often share a row."""


def _wrapped(start: int, length: int, size: int) -> list[tuple[int, int]]:
    """Lays a stretch on a ring: with a size of 10, 5 from 8 on are [(8, 10), (0, 3)]."""
    start %= max(size, 1)
    return [(low, high) for low, high in [(start, min(start + length, size)), (0, start + length - size)] if low < high]


class Deal:
    """One epoch's runs. `key` gives random bits for a purpose, which differ from one epoch to the next."""

    def __init__(self, size: int, tracks: int, run_length: int, window: int, key: Callable[[str], int]) -> None:
        rows = size // tracks
        run_length = max(rows // max(rows // run_length, 1), 1)  # Stretched, so that a track has whole runs.
        self.size, self.tracks, self.run_length, self.window = size, tracks, run_length, window
        self._keys = {purpose: key(purpose) for purpose in ("heads", "ends", "runs", "start", "entry", "rows")}
        numbers = np.arange(tracks)
        self.track_rows = (size - numbers + tracks - 1) // tracks
        runs = max(rows // run_length, 1)
        self._whole_runs = max(runs - 2, 0)
        """How many each track has between its head and its tail."""
        rest = self.track_rows - self._whole_runs * run_length
        self._heads = rest if runs == 1 else rest // 4 + self._draw(numbers, "heads") % (rest // 2 + 1)
        self._end_lengths = np.concatenate([self._heads, rest - self._heads])

        # The heads and tails lie at even distances among the whole runs, in a random order.
        order = self._permute(np.arange(2 * tracks), 2 * tracks, "ends")
        self._runs_before = np.arange(2 * tracks) * self._whole_runs // 2
        self._ends_before = offsets_of(self._end_lengths[order])
        self._end_starts = (self._runs_before * run_length + self._ends_before[:-1])[np.argsort(order)]

    def _permute(self, numbers: Integers, count: int, purpose: str) -> Integers:
        return codec.permute(numbers, count, max(count, 1), self._keys[purpose])

    def _draw(self, numbers: Integers, purpose: str) -> Integers:
        return self._permute(numbers, _DRAWS, purpose)

    def mixed_rows(self, rows: Integers) -> Integers:
        """Permutes each window of rows. A last row that only some tracks have stays last."""
        full = self.size // self.tracks
        mixed, is_full = rows.copy(), rows < full
        mixed[is_full] = codec.permute(rows[is_full], full, self.window, self._keys["rows"])
        return mixed

    def runs_at(self, tracks: Integers, rows: Integers) -> Integers:
        """Numbers the run that each track is in at a row. The next run of a track has a number `self.tracks` higher."""
        turns = ((rows - self._heads[tracks]) // self.run_length + 1).clip(0, self._whole_runs + 1)
        return turns * self.tracks + tracks

    def locate(self, runs: Integers) -> Runs:
        turns, tracks = np.divmod(runs, self.tracks)
        ends = tracks + self.tracks * (turns > 0)
        lengths, starts = self._end_lengths[ends], self._end_starts[ends]
        is_whole = (turns > 0) & (turns <= self._whole_runs)
        places = self._permute(runs[is_whole] - self.tracks, self._whole_runs * self.tracks, "runs")
        lengths[is_whole] = self.run_length
        starts[is_whole] = (
            places * self.run_length + self._ends_before[np.searchsorted(self._runs_before, places, "right")]
        )
        rows = np.where(turns > 0, self._heads[tracks] + (turns - 1) * self.run_length, 0)
        starts = (starts + self._keys["start"] % self.size) % self.size
        return Runs(rows, lengths, starts, self._draw(runs, "entry") % lengths.clip(1))

    def stretches(self, run: int, first_row: int, end_row: int) -> list[tuple[int, int]]:
        """Finds where in storage a run has those of its rows that are from `first_row` up to `end_row`."""
        [row], [length], [start], [entry] = (column.tolist() for column in self.locate(np.array([run])))
        first, end = max(first_row - row, 0), min(end_row - row, length)
        within = [(0, length)] if end - first == length else _wrapped(entry + first, end - first, length)
        return [part for low, high in within for part in _wrapped(start + low, high - low, self.size)]

    def elements_at(self, positions: Integers) -> Integers:
        """Maps positions in the epoch to positions in storage."""
        rows, tracks = np.divmod(positions, self.tracks)
        rows = self.mixed_rows(rows)
        numbers, which = np.unique(self.runs_at(tracks, rows), return_inverse=True)
        runs = self.locate(numbers)
        within = (rows + (runs.entries - runs.rows)[which]) % runs.lengths[which]
        return (runs.starts[which] + within) % self.size
