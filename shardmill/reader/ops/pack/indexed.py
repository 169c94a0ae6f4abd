"""pack on indexed data. The records' lengths alone decide the windows, so any window can be made by itself."""

from __future__ import annotations

import abc
import copy
import itertools
import math
from typing import NamedTuple, Self

import numpy as np

from shardmill.codec.data import Integers, offsets_of
from shardmill.errors import ConfigError, DataError
from shardmill.reader.context import ReadContext
from shardmill.reader.elements.lists import stack_lists
from shardmill.reader.elements.ragged import Ragged, expand_ranges
from shardmill.reader.elements.selections import Selection, Slices, route
from shardmill.reader.nodes import IndexedNode, RecordRange
from shardmill.reader.ops.pack.best_fit import best_fit
from shardmill.reader.ops.pack.packing import Packing
from shardmill.reader.ops.pack.windows import Records, padded_windows, windows_at

_TOKENS_PER_FETCH = 1 << 18
_LENGTHS_AT_ONCE = 1 << 20

# These decide the windows that saved states count.
_STRETCH_TOKENS = 1 << 23
_LEAST_STRETCH_WINDOWS = 256
_SHORT_STRETCH_TOKENS = 1 << 16
_LEAST_SHORT_STRETCH_WINDOWS = 32
_STRETCHES_IN_A_RUN = 16


class _Pack(IndexedNode):
    """What the two indexed nodes share. Making one looks up the length of every record."""

    name = "pack"
    keeps_columnar = True

    def __init__(self, parent: IndexedNode, packing: Packing) -> None:
        if parent.size == math.inf or parent.epoch_counters():
            raise ConfigError(
                "pack needs the same records in every epoch. Put shuffle, repeat and random maps after it."
            )
        with ReadContext(epoch=0) as context:
            if parent.size:
                packing = _check_first(parent, packing, context)
            self._packing = packing
            self._starts = _count_tokens(parent, packing, context)
        self._plan()
        super().__init__(parent)

    def _plan(self) -> None:
        """Works out whatever the windows need, beyond where each record starts."""

    @property
    def fetch_size(self) -> int:
        return max(_TOKENS_PER_FETCH // self._packing.length, 1)

    def arguments(self) -> str:
        return self._packing.describe()

    @abc.abstractmethod
    def _windows_at(self, positions: Integers, context: ReadContext) -> Selection:
        """Reads the records of some windows, and joins them."""

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        return context.stopwatch(self).call(self._windows_at, positions, context)

    def _fetch_records(self, positions: Integers, context: ReadContext) -> Records:
        """Reads some of the parent's elements, and checks that they are as long as was planned."""
        records = _read_records(self.parent, positions, self._packing, context)
        differs = np.diff(records.starts) != self._starts[positions + 1] - self._starts[positions]
        if differs.any():
            raise DataError(
                f"The length of {self._packing.tokens!r} in element {positions[differs.argmax()]:,} has changed since "
                "pack counted it. Put any map that is random after pack, or check the data with `shardmill verify`."
            )
        return records


class CutPack(_Pack):
    """Window `i` is tokens [i * length, (i + 1) * length)."""

    def measure(self) -> int:
        return int(self._starts[-1]) // self._packing.length

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        length = self._packing.length
        first, last = (np.searchsorted(self._starts, [start * length, end * length - 1], "right") - 1).tolist()
        return self.parent.record_ranges(first, last + 1)

    def _windows_at(self, positions: Integers, context: ReadContext) -> Selection:
        length = self._packing.length
        begins = positions * length
        first = np.searchsorted(self._starts, begins, "right") - 1
        last = np.searchsorted(self._starts, begins + length - 1, "right") - 1
        needed = np.unique(expand_ranges(first, offsets_of(last - first + 1)))
        records = self._fetch_records(needed, context)
        offsets = records.starts[np.searchsorted(needed, first)] + begins - self._starts[first]
        return Slices(windows_at(records, offsets, self._packing), np.arange(len(positions)))


class _Stretch(NamedTuple):
    """Consecutive records, fetched in one piece."""

    number: int
    records: Records


class WholePack(_Pack):
    """Each window holds whole records, from one stretch of consecutive ones.

    Planning a stretch at a time bounds the memory that it takes, and lets data that is slow to read out of order
    be read through once.
    """

    _stretch_tokens: int | None = None
    """The length of a stretch, where it has been shortened for lanes."""

    def _plan(self) -> None:
        starts, length = self._starts, self._packing.length
        step = self._stretch_tokens or max(_STRETCH_TOKENS, _LEAST_STRETCH_WINDOWS * length)
        self._stretches = np.append(np.searchsorted(starts, np.arange(0, starts[-1], step)), len(starts) - 1)
        members, counts = np.empty(len(starts) - 1, np.min_scalar_type(len(starts))), [np.empty(0, np.int64)]
        placed = 0
        for first, end in itertools.pairwise(self._stretches.tolist()):
            sizes = np.diff(starts[first : end + 1])
            if (sizes > length).any():
                raise self._packing.too_long_error(first + int(sizes.argmax()), int(sizes.max()))
            windows = best_fit(sizes, length)
            members[placed : placed + len(windows.values)] = first + windows.values
            placed += len(windows.values)
            counts.append(windows.row_lengths())
        self._windows = Ragged(members[:placed], offsets_of(np.concatenate(counts)))

    def measure(self) -> int:
        return len(self._windows)

    def for_lanes(self) -> Self:
        """A run's windows need every stretch that they touch, so it plans again with far shorter stretches."""
        clone = copy.copy(self)
        if self._starts[-1] > _STRETCH_TOKENS:
            clone._stretch_tokens = max(_SHORT_STRETCH_TOKENS, _LEAST_SHORT_STRETCH_WINDOWS * self._packing.length)
            clone._plan()
        return clone.with_parents(self.parent.for_lanes())

    @property
    def least_run(self) -> int:
        return max(_STRETCHES_IN_A_RUN * (self._stretch_tokens or 0) // self._packing.length, 1)

    def _stretches_of(self, positions: Integers) -> Integers:
        return np.searchsorted(self._stretches, self._windows.values[self._windows.row_splits[positions]], "right") - 1

    def record_ranges(self, start: int, end: int) -> list[RecordRange]:
        first, last = self._stretches_of(np.array([start, end - 1]))
        return self.parent.record_ranges(int(self._stretches[first]), int(self._stretches[last + 1]))

    def _members(self, positions: Integers) -> Ragged:
        """Lists the records of some windows."""
        splits = self._windows.row_splits
        bounds = offsets_of(splits[positions + 1] - splits[positions])
        return Ragged(self._windows.values[expand_ranges(splits[positions], bounds)].astype(np.int64), bounds)

    def _selection(self, records: Records, members: Ragged) -> Selection:
        return Slices(padded_windows(records, members.row_splits, self._packing), np.arange(len(members)))

    def _windows_at(self, positions: Integers, context: ReadContext) -> Selection:
        members = self._members(positions)
        if not self.parent.is_sequential:
            return self._selection(self._fetch_records(members.values, context), members)

        def from_stretch(number: int, wanted: Integers) -> Selection:
            members = self._members(wanted)
            records = self._load_stretch(number, context).select(members.values - self._stretches[number])
            return self._selection(records, members)

        return route(self._stretches_of(positions), positions, from_stretch)

    def _load_stretch(self, number: int, context: ReadContext) -> Records:
        """Fetches a whole stretch in order, unless it is the one that was fetched last."""
        held = context.memo.get(self)
        if held is None or held.number != number:
            held = context.memo[self] = None  # One stretch in memory at a time.
            positions = np.arange(self._stretches[number], self._stretches[number + 1])
            held = context.memo[self] = _Stretch(number, self._fetch_records(positions, context))
        return held.records


def _read_records(node: IndexedNode, positions: Integers, packing: Packing, context: ReadContext) -> Records:
    """Joins the lists of some elements, each with its `eos`."""
    rows = stack_lists(node.fetch(positions, context), packing.features, node.is_columnar)
    lengths, lists = rows[packing.tokens].row_lengths(), {}
    for name, row in rows.items():
        packing.check_values(name, row.values)
        differs = row.row_lengths() != lengths
        if differs.any():
            index = differs.argmax()
            raise packing.unequal_error(positions[index], name, row.row_lengths()[index], lengths[index])
        end = packing.end_of(name)
        lists[name] = row.values if end is None else np.insert(row.values, row.row_splits[1:], end)
    return Records(lists, offsets_of(packing.sizes_of(lengths)))


def _check_first(node: IndexedNode, packing: Packing, context: ReadContext) -> Packing:
    """Tries the first element, so that most mistakes show now. Returns the packing, with any loss mask that it has."""
    first = np.zeros(1, np.int64)
    [element] = node.fetch(first, context).elements()
    packing = packing.with_mask_of(element)
    packing.check_first(element)
    _read_records(node, first, packing, context)
    return packing


def _count_tokens(node: IndexedNode, packing: Packing, context: ReadContext) -> Integers:
    """Finds where each element's tokens would start if all were joined, followed by their total."""
    starts = np.zeros(node.limit + 1, np.int64)
    for first in range(0, node.limit, _LENGTHS_AT_ONCE):
        positions = np.arange(first, min(first + _LENGTHS_AT_ONCE, node.limit))
        sizes = packing.sizes_of(node.lengths(packing.tokens, positions, context))
        starts[positions + 1] = starts[first] + np.cumsum(sizes)
    return starts
