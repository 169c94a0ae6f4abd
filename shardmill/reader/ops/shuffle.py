"""shuffle: a permutation of positions for an indexed node, and a buffer for a stream."""

from __future__ import annotations

import collections
import math
from typing import Any, NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.cursors import END, Cursor, Place, TimedCursor, pass_over
from shardmill.reader.elements.selections import Selection, route
from shardmill.reader.nodes import IndexedNode, Node, StreamNode, why_not_indexed
from shardmill.reader.ops.draws import Draws

_DRAWS_AT_ONCE = 1024
_LEAST_BETWEEN_BOOKMARKS = 32


def _check_run_length(window: int | None, run_length: int | None) -> None:
    if run_length and (window is None or window < run_length):
        raise ConfigError(f"run_length needs a buffer_size that holds many runs, such as {64 * run_length}.")


def _name_for_errors(run_length: int | None) -> str:
    return "shuffle with a run_length" if run_length else "shuffle with no buffer_size"


class _Window(NamedTuple):
    """Consecutive elements, fetched in one piece."""

    epoch: int
    start: int
    elements: Selection


class Shuffle(IndexedNode):
    """Permutes each window of positions. With a `run_length`, it first reorders stretches of that many."""

    name = "shuffle"
    keeps_batches = True
    lanes = 1
    randomness: Randomness

    def __init__(self, parent: IndexedNode, window: int | None, run_length: int | None, randomness: Randomness) -> None:
        _check_run_length(window, run_length)
        if (window is None or run_length) and parent.size == math.inf:
            raise ConfigError(f"{_name_for_errors(run_length)} needs a dataset that ends. Shuffle before repeat.")
        if window is None and parent.is_sequential:
            raise ConfigError(
                "A full shuffle of large shards that are compressed, or in a bucket, would read them again for each "
                "batch. Use shuffle(seed=0, lanes=64), or build with `compression: none` and, for a bucket, give load "
                "a cache_dir that can hold the split."
            )
        self._window = window
        self._run_length = run_length
        self.randomness = randomness
        super().__init__(parent)

    def arguments(self) -> str:
        arguments = f"{self._window}, {self.randomness.describe()}"
        if self._run_length:
            arguments += f", run_length={self._run_length}"
        return arguments

    @property
    def holds_windows(self) -> bool:
        """Whether it fetches a whole window at a time, which only one thread can do."""
        return bool(self._run_length) or self.parent.is_sequential

    @property
    def is_columnar(self) -> bool:
        return not self._run_length and self.parent.is_columnar

    def _windows(self, context: ReadContext) -> tuple[int, int]:
        """Sizes this epoch's windows: a first one that may be empty, and all the others."""
        size = self.limit
        window = min(self._window or size, size)
        # The first window is shorter by another amount each epoch, so that elements get new neighbours.
        lead = 0
        if window < size and not self._run_length:
            lead = self.randomness.key(context, "lead") % window
        return lead, window

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        lead, window = self._windows(context)
        mixed = self._permute_windows(positions, lead, window, context)
        return self.parent.lengths(feature, self._reorder_stretches(mixed, context), context)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        lead, window = self._windows(context)
        mixed = context.stopwatch(self).call(self._permute_windows, positions, lead, window, context)
        if not self._run_length and not self.parent.is_sequential:
            return self.parent.fetch(mixed, context)

        def from_window(number: int, wanted: Integers) -> Selection:
            start = max(lead + number * window, 0)
            end = min(lead + (number + 1) * window, self.limit)
            return self._load_window(start, end, context).select(wanted - start)

        return route((mixed - lead) // window, mixed, from_window)

    def _permute_windows(self, positions: Integers, lead: int, window: int, context: ReadContext) -> Integers:
        """Moves each position within its window. The first window has `lead` positions, and the rest `window`."""
        rest, key = self.limit - lead, self.randomness.key(context)
        if not lead:
            return codec.permute(positions, rest, window, key)
        mixed = lead + codec.permute((positions - lead).clip(0), rest, window, key)
        early = positions < lead
        if early.any():
            mixed[early] = codec.permute(positions[early], lead, lead, self.randomness.key(context, "first"))
        return mixed

    def _load_window(self, start: int, end: int, context: ReadContext) -> Selection:
        """Fetches a whole window in the parent's order, unless it is the one that was fetched last."""
        held = context.memo.get(self)
        if held is not None and (held.epoch, held.start) == (context.epoch, start):
            return held.elements
        held = context.memo[self] = None  # One window in memory at a time.
        elements = self.parent.fetch(self._reorder_stretches(np.arange(start, end), context), context)
        context.memo[self] = _Window(context.epoch, start, elements)
        return elements

    def _reorder_stretches(self, positions: Integers, context: ReadContext) -> Integers:
        if not self._run_length:
            return positions
        size = self.limit
        stretches, within = np.divmod(positions, self._run_length)
        whole = size // self._run_length
        moved = stretches < whole
        stretches[moved] = codec.permute(stretches[moved], whole, max(whole, 1), self.randomness.key(context, "runs"))
        # Stretches start somewhere else each epoch, so the short one at the end is not always the same elements.
        offset = self.randomness.key(context, "start") % size
        return (stretches * self._run_length + within + offset) % size


class StreamShuffle(StreamNode):
    """Shuffles as tf.data does: each element takes the place of a random one in a buffer."""

    name = "shuffle"
    keeps_batches = True
    randomness: Randomness

    def __init__(self, parent: Node, window: int | None, run_length: int | None, randomness: Randomness) -> None:
        _check_run_length(window, run_length)
        if window is None or run_length:
            raise ConfigError(
                f"{_name_for_errors(run_length)} works on positions, but {why_not_indexed(parent)} "
                "Or give a buffer_size alone."
            )
        super().__init__(parent)
        self._window = window
        self.randomness = randomness

    def arguments(self) -> str:
        return f"{self._window}, {self.randomness.describe()}"

    def cursor(self, context: ReadContext) -> Cursor:
        cursor = _ShuffleCursor(self.parent.cursor(context), self._window, Draws(self.randomness.key(context)))
        return TimedCursor(cursor, context.stopwatch(self))


class _Bookmark(NamedTuple):
    """The places of a shuffle's draws and source, when it had given so many elements."""

    given: int
    draws: Place
    source: Place


class _ShuffleCursor(Cursor):
    """Its place is a bookmark from before any element in the buffer arrived, and the count of elements given.

    Shuffling again from that bookmark replaces the whole buffer, so it does not matter what the buffer held there.
    For a window of W, the bookmark is about W ln W elements back.
    """

    def __init__(self, source: Cursor, window: int, draws: Draws) -> None:
        self._source = source
        self._window = window
        self._draws = draws
        self._buffer: list[Any] = []
        self._arrivals: list[int] = []
        """For each element in the buffer, how many had been given when it arrived."""
        self._given = 0
        self._is_draining = False
        self._bookmarks = collections.deque([self._bookmark()])
        self._interval = max(window, _LEAST_BETWEEN_BOOKMARKS)

    def __next__(self) -> Any:
        if not self._is_draining:
            if not self._buffer:
                self._buffer = self._source.read(self._window)
                self._arrivals = [0] * len(self._buffer)
            self._update_bookmarks()
            element = next(self._source, END)
            if element is not END:
                return self._exchange(element)
            self._start_draining()
        if not self._buffer:
            raise StopIteration
        self._given += 1
        return self._buffer.pop()

    def read(self, count: int) -> list[Any]:
        if self._is_draining or not self._buffer:
            return super().read(count)
        self._update_bookmarks()
        elements = [self._exchange(element) for element in self._source.read(count)]
        return elements + super().read(count - len(elements))

    def _draw(self, random: np.random.Generator) -> Integers:
        return random.integers(self._window, size=_DRAWS_AT_ONCE)

    def _exchange(self, element: Any) -> Any:
        """Puts an element in a random slot of the buffer, and returns the one that was there."""
        draws = self._draws
        if not draws.unused:
            draws.refill(self._draw)
        slot = draws.unused.pop()
        leaving = self._buffer[slot]
        self._buffer[slot] = element
        self._arrivals[slot] = self._given
        self._given += 1
        return leaving

    def _start_draining(self) -> None:
        """Puts what is left in a random order, with the next element last."""
        order = self._draws.random.permutation(len(self._buffer)).tolist()
        self._buffer = [self._buffer[slot] for slot in reversed(order)]
        self._is_draining = True

    def _bookmark(self) -> _Bookmark:
        return _Bookmark(self._given, self._draws.place(), self._source.place())

    def _update_bookmarks(self) -> None:
        """Adds a bookmark if one is due, and drops those that are further back than the buffer needs."""
        bookmarks = self._bookmarks
        if self._given - bookmarks[-1].given < self._interval:
            return
        bookmarks.append(self._bookmark())
        oldest = min(self._arrivals)
        while bookmarks[1].given <= oldest:
            bookmarks.popleft()

    def place(self) -> Place:
        return self._given, self._bookmarks[0]

    def restore(self, place: Place) -> None:
        given, bookmark = place[0], _Bookmark(*place[1])
        if bookmark.given:
            self._source.restore(bookmark.source)
            self._draws.restore(bookmark.draws, self._draw)
            self._given, self._bookmarks[0] = bookmark.given, bookmark
            self._buffer, self._arrivals = [None] * self._window, [bookmark.given] * self._window
        pass_over(self, given - bookmark.given)
