"""The runs that one iterator has downloaded, or is downloading. Nothing here is shared with another process."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.errors import CancelledError
from shardmill.reader.nodes import ENDLESS, RecordRange
from shardmill.reader.threads import ThreadPool
from shardmill.shards.blocks import Blocks

_DOWNLOADS = 24
_FETCHES_IN_FLIGHT = 8
"""Threads fetch a little out of order, so a run is kept for so many fetches after the last that wanted it."""


class Fetch(NamedTuple):
    """What one fetch asks of the buffers."""

    epoch_key: int
    elements: int
    first_row: int
    needed: Sequence[int]
    coming: Sequence[int]
    """The runs that later fetches will need."""


@dataclass
class _Run:
    downloads: list[tuple[object, Future[Blocks]]] = field(default_factory=list)
    """Each with the reader of its split."""
    first_row: int = ENDLESS
    """The row from which it has been asked for."""
    last_fetch: int = 0
    last_element: int = 0


class Buffers:
    """Threads may share it. A slow request holds up only the fetches that need its run, while the others go on."""

    def __init__(self, pool: ThreadPool, tracks: int) -> None:
        self._pool, self._tracks, self._lock = pool, tracks, threading.Lock()
        self._runs: dict[tuple[int, int], _Run] = {}
        self._downloads: weakref.WeakValueDictionary[RecordRange, Future[Blocks]] = weakref.WeakValueDictionary()
        self._waiting: collections.deque[tuple[RecordRange, Future[Blocks]]] = collections.deque()
        self._threads = self._fetches = self._elements = 0

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                (reader, first, end), download = self._waiting.popleft()
            try:
                if self._pool.is_closed:
                    raise CancelledError("The iterator was closed.")
                download.set_result(reader.read_blocks(first, end))
            except BaseException as error:
                download.set_exception(error)

    def _download(self, records: RecordRange) -> Future[Blocks]:
        download = self._downloads.get(records)
        if download is None:
            download = self._downloads[records] = Future()
            self._waiting.append((records, download))
            if self._threads < _DOWNLOADS:
                self._pool.start(self._serve)
                self._threads += 1
        return download

    def take(self, fetch: Fetch, ranges_of: Callable[[int, int, int], Iterable[RecordRange]]) -> dict[object, Blocks]:
        """Waits for the runs that a fetch needs, and starts on those that are coming.

        `ranges_of(run, first_row, end_row)` says which records some rows of a run have.
        """
        with self._lock:
            self._fetches, self._elements = self._fetches + 1, self._elements + fetch.elements
            for number in [*fetch.needed, *fetch.coming]:
                run = self._runs.setdefault((fetch.epoch_key, number), _Run())
                if fetch.first_row < run.first_row:
                    ranges = ranges_of(number, fetch.first_row, run.first_row)
                    run.downloads += [(records.reader, self._download(records)) for records in ranges]
                    run.first_row = fetch.first_row
                run.last_fetch, run.last_element = self._fetches, self._elements
            stale, element = self._fetches - _FETCHES_IN_FLIGHT, self._elements - 2 * self._tracks
            self._runs = {
                key: run for key, run in self._runs.items() if run.last_fetch > stale or run.last_element > element
            }
            awaited = [
                download for number in fetch.needed for download in self._runs[fetch.epoch_key, number].downloads
            ]
        parts = collections.defaultdict(list)
        for reader, download in awaited:
            parts[reader].append(download.result())
        return {reader: Blocks.joined(blocks) for reader, blocks in parts.items()}
