"""Lays records out as windows. They come as a batch: an array of [windows, length] for each feature."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.codec.data import Array, Flags, Integers, offsets_of
from shardmill.reader.elements.ragged import expand_ranges
from shardmill.reader.ops.pack.packing import IGNORED, LABELS, POSITIONS, SEGMENT_IDS, Packing


class Records(NamedTuple):
    """Some records end to end, each with its `eos`."""

    lists: dict[str, Array]
    """Each feature's values. All are equally long."""
    starts: Integers
    """Where each record starts, and where the last one ends."""

    def select(self, indices: Integers) -> Records:
        starts = offsets_of(self.starts[indices + 1] - self.starts[indices])
        places = expand_ranges(self.starts[indices], starts)
        return Records({name: values[places] for name, values in self.lists.items()}, starts)

    def first_tokens(self) -> Flags:
        """Marks each token that starts a record."""
        marks = np.zeros(self.starts[-1] + 1, np.bool_)
        marks[self.starts] = True
        return marks[:-1]


def _segments(first_tokens: Flags) -> dict[str, Array]:
    """Numbers each window's segments, and each segment's tokens. The rest of a record that was cut is a segment too."""
    columns = np.arange(first_tokens.shape[1])
    opens_segment = first_tokens | (columns == 0)
    segment_starts = np.maximum.accumulate(opens_segment * columns, axis=1)
    return {SEGMENT_IDS: opens_segment.cumsum(axis=1), POSITIONS: columns - segment_starts}


def _lay_out(records: Records, arrange: Callable[[Array], Array], packing: Packing) -> dict[str, Array]:
    windows = {name: arrange(values) for name, values in records.lists.items()}
    if packing.segments:
        windows |= _segments(arrange(records.first_tokens()))
    if packing.labels:  # A record's first token is no target, since what comes before it is another record.
        is_target = ~records.first_tokens() & (records.lists[packing.mask] != 0 if packing.mask else True)
        windows[LABELS] = np.where(arrange(is_target), windows[packing.tokens].astype(np.int64), IGNORED)
    return windows


def consecutive_windows(records: Records, count: int, packing: Packing) -> dict[str, Array]:
    """Cuts the first `count` windows from the tokens."""
    return _lay_out(records, lambda values: values[: count * packing.length].reshape(count, -1), packing)


def windows_at(records: Records, offsets: Integers, packing: Packing) -> dict[str, Array]:
    """Makes a window of the tokens that follow each offset."""
    return _lay_out(records, lambda values: sliding_window_view(values, packing.length)[offsets], packing)


def padded_windows(records: Records, bounds: Integers, packing: Packing) -> dict[str, Array]:
    """Makes a window of the whole records from each bound to the next, and pads it with 0."""
    is_token = np.arange(packing.length) < np.diff(records.starts[bounds])[:, None]

    def pad(values: Array) -> Array:
        padded = np.zeros(is_token.shape, values.dtype)
        padded[is_token] = values
        return padded

    windows = _lay_out(records, pad, packing)
    if packing.segments:
        windows[SEGMENT_IDS] *= is_token
        windows[POSITIONS] *= is_token
    return windows
