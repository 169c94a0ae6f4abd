"""Finds each row's frame. Among rows that are sorted by key and time, a frame is a range of those that count."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers, offsets_of
from shardmill.spec.frames import Frame, Future
from shardmill.validation.frames import input_name, known_name

_LEAST, _MOST = -(2**63), 2**63 - 1


class Events(NamedTuple):
    """Rows, sorted by their key, then by time, and then by source order."""

    keys: Integers
    """They number the values of `by` from 0."""
    times: Integers
    rows: Integers
    """They give the source order."""
    is_seen: Flags
    """Whether each may be in a frame at all."""
    columns: Mapping[str, pa.Array]
    """The frames' inputs, by `input_name` and `known_name`."""


class Bounds(NamedTuple):
    """The frame of event i is `members[starts[i]:stops[i]]`. Neither `starts` nor `stops` ever falls."""

    members: Integers
    starts: Integers
    stops: Integers

    def only(self, is_wanted: Flags) -> Bounds:
        """Leaves out of every frame the events that are not flagged."""
        kept = is_wanted[self.members]
        if kept.all():
            return self
        before = offsets_of(kept.astype(np.int64))
        return Bounds(self.members[kept], before[self.starts], before[self.stops])


class Timeline:
    """Searches sorted pairs of a key and a time, by making one number of each pair."""

    def __init__(self, keys: Integers, times: Integers, key_count: int) -> None:
        self._low, self._high = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        fits = (self._high - self._low + 3) * (key_count + 1) < _MOST
        self._distinct = None if fits else np.unique(times)
        self._span = self._high - self._low + 3 if fits else len(times) + 2
        self._pairs = keys * self._span + self._step(times, "left")

    def _step(self, times: Integers, side: Literal["left", "right"]) -> Integers:
        if self._distinct is not None:
            return np.searchsorted(self._distinct, times, side)
        inside = times.clip(self._low, self._high) - self._low + (side == "right")
        return np.where(times < self._low, 0, np.where(times > self._high, self._span - 1, inside))

    def find(self, keys: Integers, times: Integers, side: Literal["left", "right"]) -> Integers:
        return np.searchsorted(self._pairs, keys * self._span + self._step(times, side))

    def start_of(self, keys: Integers) -> Integers:
        return np.searchsorted(self._pairs, keys * self._span)


def later_by(times: Integers, width: int) -> Integers:
    return np.minimum(times, _MOST - width) + width


def find_bounds(frame: Frame, width: int | None, events: Events) -> Bounds:
    """Finds the frames. `width` is `within`, in the units of the times.

    >>> from shardmill.spec.frames import Past
    >>> events = Events(np.zeros(4, int), np.array([1, 2, 2, 9]), np.arange(4), np.ones(4, bool), {})
    >>> _, starts, stops = find_bounds(Past(last=2), None, events)
    >>> starts.tolist(), stops.tolist()
    ([0, 0, 0, 1], [0, 1, 1, 3])
    """
    keys, times, counts, seen_at = events.keys, events.times, events.is_seen, events.times
    if frame.where:
        counts = counts & arrow.flags(events.columns[input_name(frame.where)])
    if frame.known:
        known = events.columns[known_name(frame.known)]
        counts, seen_at = counts & arrow.flags(known.is_valid()), arrow.numbers(known)
    members = np.flatnonzero(counts)
    if frame.known:
        members = members[np.lexsort([events.rows[members], seen_at[members], keys[members]])]
    timeline, most = (
        Timeline(keys[members], seen_at[members], int(keys[-1]) + 1),
        min(frame.most_rows or _MOST, len(keys)),
    )
    if isinstance(frame, Future):
        starts = timeline.find(keys, times, "right")
        stops = timeline.start_of(keys + 1) if width is None else timeline.find(keys, later_by(times, width), "right")
        return Bounds(members, starts, np.minimum(stops, starts + most))
    stops = timeline.find(keys, times, "left")
    starts = (
        timeline.start_of(keys)
        if width is None
        else timeline.find(keys, np.maximum(times, _LEAST + width) - width, "left")
    )
    return Bounds(members, np.maximum(starts, stops - most), stops)
